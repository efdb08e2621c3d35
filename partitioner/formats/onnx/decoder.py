"""Recognises a decoder as onnxruntime-genai's builder or Optimum exports it."""

from __future__ import annotations

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.caches import GROUP_QUERY_ATTENTION, TOTAL_LENGTH, overwrites
from partitioner.formats.onnx.passes.all_passes import run_passes
from partitioner.formats.protocol import DecoderLayout
from partitioner.formats.recorded import Recorded
from partitioner.formats.state import cache_pairs
from partitioner.graph import Graph, format_shape

_TOKENS, _MASK, _POSITIONS, _LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
_HAND_ON = ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def decoder_layout(graph: Graph, limits: ModelLimits) -> DecoderLayout:
    pairs = cache_pairs(graph)
    if reason := _obstacle(graph, pairs):
        raise InvalidModel(f"{graph.name} cannot generate tokens: {reason}")
    writers = {name: graph.producers.get(output) for name, output in pairs.items()}
    is_fixed = all(
        op and op.type == GROUP_QUERY_ATTENTION and overwrites(op, name, pairs[name])
        for name, op in writers.items()
    )
    caches = {name: [1, *(graph.operands[name].shape or ())[1:]] for name in pairs}
    # The builder leaves the size of a head free, and attention's output tells it.
    if unsized := [name for name in pairs if is_fixed and not isinstance(caches[name][-1], int)]:
        inferred = run_passes(graph, {}, limits, Recorded()).operands
        for name in unsized:
            op = graph.producers[pairs[name]]
            width = (inferred[op.outputs[0]].shape or (None,))[-1]
            caches[name][-1] = (
                width // op.attributes["num_heads"] if isinstance(width, int) else None
            )
    for name, dims in caches.items():
        if graph.operands[name].shape is None or sum(not isinstance(d, int) for d in dims) > 1:
            shape = format_shape(graph.operands[name].shape)
            raise InvalidModel(
                f"{graph.name} cannot generate tokens: its cache {name!r} is {shape}, and only "
                "the batch and the length may be free"
            )
    return DecoderLayout(
        tokens=_TOKENS,
        mask=_MASK if _MASK in graph.inputs else None,
        positions=_POSITIONS if _POSITIONS in graph.inputs else None,
        logits=_LOGITS,
        caches={
            n: tuple(d if isinstance(d, int) else None for d in dims) for n, dims in caches.items()
        },
        has_fixed_cache=is_fixed,
        ignores_mask_length=is_fixed and _only_counted(graph),
    )


def _obstacle(graph: Graph, pairs: dict[str, str]) -> str | None:
    if _TOKENS not in graph.inputs or _LOGITS not in graph.outputs:
        return f"a decoder takes {_TOKENS!r} and gives {_LOGITS!r}"
    if not pairs:
        return (
            "it has no cache, past_key_values.* and present.*; with Optimum, export it for the "
            "task text-generation-with-past"
        )
    for name in graph.inputs:
        if name in (_TOKENS, _MASK, _POSITIONS):
            if len(graph.operands[name].shape or (1, 1)) != 2:
                return (
                    f"{name!r} is {format_shape(graph.operands[name].shape)}, not [batch, tokens]"
                )
        elif name not in pairs:
            return f"what to give its input {name!r} is not known"
    return None


def _only_counted(graph: Graph) -> bool:
    """Whether the mask is only summed, and its length serves only as attention's room.

    A model that picks its rotary table by that length, for one, would compute something else.
    """
    readers = graph.consumers.get(_MASK, ())
    if any(op.type not in ("ReduceSum", "Shape") for op in readers):
        return False
    lengths = [name for op in readers if op.type == "Shape" for name in op.writes]
    while lengths:
        name = lengths.pop()
        for op in graph.consumers.get(name, ()):
            if op.type in _HAND_ON:
                lengths += op.writes
            elif op.type != GROUP_QUERY_ATTENTION or op.inputs.index(name) != TOTAL_LENGTH:
                return False
    return True
