"""Asks LiteRT's own kernels what an operation gives, and whether they survive a step."""

from __future__ import annotations

import atexit
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from partitioner.errors import InvalidModel, NotRunnable
from partitioner.formats.tflite.native import can_cross, record_of
from partitioner.formats.tflite.tflite_writer import TfliteFile, runnable_file
from partitioner.formats.tflite.workloads import work
from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import nested_operations
from partitioner.isolation import CallFailed, ChildDied, ChildKilled, IsolatedScript
from partitioner.lru import LruCache

Shapes = list[tuple[int, ...] | None]
_TIMEOUT_S = 60.0
# Past these, a second copy or a second run would cost the user too much.
_MOST_REHEARSED_BYTES, _MOST_REHEARSED_FLOPS = 256 << 20, 10**10
_litert = IsolatedScript(Path(__file__).with_name("trial_script.py"))
atexit.register(_litert.close)
_remembered: LruCache[Shapes] = LruCache(4096)
_rehearsed: LruCache[bool] = LruCache(4096)


def output_shapes(op: Operation, operands: Mapping[str, Operand]) -> Shapes:
    """At the inputs' estimated shapes, and None where values decide. Raises CallFailed."""
    outputs = [operands[name] for name in op.writes if not record_of(operands[name]).is_token]
    are_arrays = [can_cross(each) and each.dtype != "string" for each in outputs]

    def tried(in_full: bool) -> Shapes:
        file = _alone(op, operands, with_weights=in_full)
        return _remembered.get(key := (file.digest, in_full)) or _remembered.put(
            key,
            _litert.call(
                "output_shapes", file.content(), in_full, are_arrays, timeout_s=_TIMEOUT_S
            ),
        )

    try:
        shapes = tried(in_full=False)
    except ChildDied:
        raise
    except CallFailed:  # some kernels want their weights constant, and some are XNNPACK's alone
        if sum(operands[name].estimated_bytes for name in op.writes) > _MOST_REHEARSED_BYTES:
            raise
        shapes = tried(in_full=True)
    # Text is always sized as it is written.
    return [None if o.dtype == "string" else s for o, s in zip(outputs, shapes, strict=True)]


def output_values(op: Operation, operands: Mapping[str, Operand]) -> list[Array]:
    """Of an operation that reads only constants. Raises CallFailed."""
    content = _alone(op, operands, with_weights=True).content()
    values: list[Array] = _litert.call("output_values", content, timeout_s=_TIMEOUT_S)
    return values


def rehearse(sub_model: Graph, file: TfliteFile, with_xnnpack: bool) -> None:
    """Raises a UserError if LiteRT crashes on the step or refuses it, in a child process.

    Operations that pass one by one may not together, and some kernels check little until they run.
    """
    key = (file.digest, with_xnnpack)
    if sub_model.constant_bytes > _MOST_REHEARSED_BYTES or _rehearsed.get(key):
        return
    operations = list(nested_operations(sub_model))
    flops = sum(work(op, sub_model).flops for op in sub_model.operations)
    # A loop may not end on made-up inputs.
    invoke = flops < _MOST_REHEARSED_FLOPS and not any("cond" in op.bodies for op in operations)
    try:
        _litert.call("rehearse", file.content(), with_xnnpack, invoke, timeout_s=_TIMEOUT_S)
    except ChildKilled:  # it is large, and not shown to be wrong
        pass
    except ChildDied as error:
        first = sub_model.operations[0].name
        raise InvalidModel(
            f"the model is inconsistent: when LiteRT tried the step from {first!r}, {error}"
        ) from error
    except CallFailed as error:
        if has_static_inputs(sub_model):  # or else the assumed sizes may be at fault
            raise NotRunnable(f"LiteRT: {in_short(error)}") from error
    _rehearsed.put(key, True)


def has_static_inputs(graph: Graph) -> bool:
    return all(graph.operands[name].static_shape is not None for name in graph.inputs)


def in_short(error: Exception) -> str:
    """LiteRT's message, without its source files and its own numbering."""
    text = re.sub(r"\S+\.(cc|h):\d+ |Node number \d+ \(\S+\) failed to \w+\.", "", str(error))
    return text.strip()[:300]


def _alone(op: Operation, operands: Mapping[str, Operand], with_weights: bool) -> TfliteFile:
    own = {}
    for operand in map(operands.__getitem__, op.reads):
        record = record_of(operand)
        is_plain = record.encoded is None and not record.quantisation
        is_heavy = record.recipe or (is_plain and operand.estimated_bytes >= LARGE_BYTES)
        if not operand.constant or (is_heavy and not with_weights):
            plain = replace(record, recipe=None)
            operand = Operand(operand.name, operand.dtype, operand.estimated_shape, native=plain)
        own[operand.name] = operand
    inputs = tuple(name for name, operand in own.items() if not operand.constant)
    for operand in map(operands.__getitem__, op.writes):
        # Some kernels believe a shape that is declared in full. And one that had no bytes to begin
        # with could not be told from one that was given none.
        likely = tuple(dim or 1 for dim in operand.estimated_shape)
        open_shape = (None,) * len(likely) or None
        own[operand.name] = replace(operand, shape=open_shape, assumed_shape=likely)
    outputs = tuple(name for name in op.writes if not record_of(own[name]).is_token)
    return runnable_file(Graph("", own, (op,), inputs, outputs))[0]
