"""Where ONNX's shape inference and ONNX Runtime's kernels are known to disagree, ask the kernel.

Resizing 10 by 0.7 gives 6 by inference and 7 by the kernel, for one. Folding would turn such a
shape into wrong numbers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.formats.evaluation import evaluate_on_ones
from partitioner.graph import Dim, Graph, Operand, Operation

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_MAX_TRIAL_BYTES = 128 << 20
_STAND_IN_SIZE = 16


def has_doubtful_shape(op: Operation, known: Mapping[str, Operand]) -> bool:
    def constant(position: int) -> list[float] | None:
        name = op.inputs[position] if position < len(op.inputs) else ""
        data = known[name].data if name else None
        return data.array().reshape(-1).tolist() if data else None

    pads_itself = str(op.attributes.get("auto_pad")).startswith("SAME")
    if op.type in _POOLS:
        return bool(op.attributes.get("ceil_mode")) or (
            pads_itself and "dilations" in op.attributes
        )
    if op.type == "ConvTranspose":
        return pads_itself
    if op.type in ("Resize", "Upsample"):
        scales = op.attributes.get("scales") or constant(min(2, len(op.inputs) - 1)) or ()
        # Products with these few binary digits are exact at any precision.
        return any(scale * 16 % 1 for scale in scales)
    if op.type == "Slice":
        return any(step < 0 for step in constant(4) or ())
    if op.type == "Squeeze":
        return constant(1) == [] or op.attributes.get("axes") == []
    return op.type == "Einsum" and _broadcasts_a_label(op, known)


def as_the_kernel_has_them(
    op: Operation, inferred: list[Operand], known: Mapping[str, Operand], graph: Graph
) -> list[Operand]:
    inputs = {name: known[name] for name in op.reads}
    if any(operand.shape is None for operand in [*inputs.values(), *inferred]):
        return inferred
    # Only the spatial sizes are in doubt here, so one item of the batch tells all.
    skipped = int(op.type in (*_POOLS, "ConvTranspose"))
    certain = True
    for name, operand in inputs.items():
        dims = list(operand.shape or ())
        if skipped and name == op.inputs[0] and dims and not operand.constant:
            dims[0] = 1
        certain &= all(isinstance(dim, int) for dim in dims)
        sizes = tuple(dim if isinstance(dim, int) else _STAND_IN_SIZE for dim in dims)
        inputs[name] = replace(operand, shape=sizes)
    largest = max(operand.estimated_bytes for operand in inputs.values())
    if largest > _MAX_TRIAL_BYTES or (
        not skipped and inferred[0].estimated_bytes > 8 * _MAX_TRIAL_BYTES
    ):
        return [replace(o, shape=(None,) * len(o.shape or ())) for o in inferred]
    values = evaluate_on_ones(op, inputs, graph)
    if values is None:  # no kernel here, so nothing to disagree with
        return inferred
    return [
        replace(operand, shape=_corrected(operand.shape or (), value.shape, skipped, certain))
        for operand, value in zip(inferred, values, strict=True)
    ]


def _corrected(
    inferred: Sequence[Dim], actual: tuple[int, ...], skipped: int, certain: bool
) -> tuple[Dim, ...] | None:
    """`certain` is false if the trial ran on stand-ins for unknown sizes."""
    if len(inferred) != len(actual):
        return actual if certain else None
    return tuple(
        dim
        if axis < skipped or not isinstance(dim, int) or dim == size
        else size
        if certain
        else None
        for axis, (dim, size) in enumerate(zip(inferred, actual, strict=True))
    )


def _broadcasts_a_label(op: Operation, known: Mapping[str, Operand]) -> bool:
    terms = str(op.attributes.get("equation")).replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, set[Dim]] = {}
    for term, name in zip(terms, op.inputs, strict=False):
        shape = known[name].shape or ()
        leading, _, trailing = term.partition("...")
        pairs = [
            *zip(leading, shape, strict=False),
            *zip(trailing[::-1], shape[::-1], strict=False),
        ]
        for label, dim in pairs:
            sizes.setdefault(label, set()).add(dim)
    return any(1 in dims and len(dims) > 1 for dims in sizes.values())
