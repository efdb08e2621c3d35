"""Which operations OpenVINO computes faithfully.

Without a word, it narrows float64 to float32 and int64 to int32, saturates 8-bit sums where ONNX
wraps them, and computes integer quotients and reductions in float32. So it may move integers of up
to 32 bits, but compute with them only where they are known to be small, as sizes and indices are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import numpy_dtype

_FLOATS = {"float32", "float16", "bool"}
_NARROW_INTEGERS = {"int8", "uint8", "int16", "uint16", "int32"}
_INTEGERS = {*_NARROW_INTEGERS, "int64"}
# float32 holds every integer up to here.
EXACT_UP_TO = 2**24
_ASSUMED_LARGEST_DIMENSION = 2**20

# Their inputs after the first are sizes, axes or indices, which fit in 32 bits if they are valid.
_MOVES_FIRST_INPUT = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "Trilu"),
    *("DepthToSpace", "SpaceToDepth"),
}
_COMPUTES_FIRST_INPUT = {"TopK", "CumSum", "Resize", "LSTM", "GRU", "RNN"}
_MOVES = {*_MOVES_FIRST_INPUT, "Concat", "Where", "Pad"}
_SCATTERS = {"ScatterND", "ScatterElements"}
_GIVES_INDICES = {"NonZero", "ArgMax", "ArgMin"}
_NEVER_LARGER = {"Cast", "Abs", "Neg", "Min", "Max", "Div", "Mod", "Clip", "Range", "TopK"}
_QUANTISED = {
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"),
    *("QLinearMatMul", "MatMulInteger", "ConvInteger", "com.microsoft:MatMulNBits"),
}


def dtype_refusals(graph: Graph, int64_fits: bool) -> dict[str, str]:
    """By operation: why its result could be wrong. `int64_fits` vouches for 32 bits."""
    magnitudes: dict[str, float] = {}
    reasons = {}
    for op in graph.operations:
        data = [graph.operands[name] for name in _data_inputs(op)]
        sizes = [_magnitude(operand, magnitudes) for operand in data]
        for position, name in enumerate(op.outputs):
            magnitudes[name] = _output_magnitude(op, position, sizes, graph)
        if reason := next(_faults(op, data, graph, magnitudes, int64_fits), None):
            reasons[op.name] = reason
    return reasons


def _faults(
    op: Operation,
    data: list[Operand],
    graph: Graph,
    magnitudes: Mapping[str, float],
    int64_fits: bool,
) -> Iterator[str]:
    for operand in map(graph.operands.__getitem__, op.reads + op.writes):
        if operand.kind != "tensor":
            yield f"takes tensors only, and {operand.name!r} is of the kind {operand.kind}"
        packed_weight = operand.constant and operand.dtype in ("int4", "uint4")
        if operand.dtype not in _FLOATS | _INTEGERS and not packed_weight:
            yield f"does not compute {operand.dtype} faithfully ({operand.name!r})"
        if operand.shape is None:
            yield f"needs to know the rank of {operand.name!r}"
    for body in op.bodies.values():
        yield from dtype_refusals(body, int64_fits).values()
    if op.bodies or op.type in _QUANTISED:
        return
    # These may validly lie far beyond the tensor, and only a constant is narrowed with care.
    for name in op.inputs[1:] if op.type in ("Slice", "Trilu") else ():
        if name and not graph.operands[name].constant and not int64_fits:
            data = [*data, graph.operands[name]]
    results = [graph.operands[name] for name in op.writes]
    to_float = op.type == "Cast" and results[0].dtype in _FLOATS
    movable = _INTEGERS if int64_fits else _NARROW_INTEGERS
    for operand in data + results:
        dtype = str(operand.dtype)
        if dtype not in _INTEGERS or (dtype in movable and (op.type in _MOVES or to_float)):
            continue
        limits = np.iinfo(numpy_dtype(dtype))
        # A magnitude says nothing of the sign, which an unsigned result cannot hold.
        if not limits.min or _magnitude(operand, magnitudes) > min(limits.max, EXACT_UP_TO):
            yield f"computes {dtype} faithfully only when small, and {operand.name!r} may not be"


def _data_inputs(op: Operation) -> list[str]:
    """The inputs whose values flow into the result, rather than say where to look."""
    inputs = op.inputs
    if op.type in ("Shape", "Size", "ConstantOfShape"):
        inputs = ()
    elif op.type in _SCATTERS or op.type == "Pad":
        inputs = inputs[0:3:2]
    elif op.type in _MOVES_FIRST_INPUT | _COMPUTES_FIRST_INPUT or op.type.startswith("Reduce"):
        inputs = inputs[:1]
    return list(filter(None, inputs))


def _magnitude(operand: Operand, known: Mapping[str, float]) -> float:
    if operand.dtype == "bool":
        return 1
    if operand.dtype in _INTEGERS and operand.data and operand.estimated_bytes < LARGE_BYTES:
        return float(np.abs(operand.data.array().astype(np.float64)).max(initial=0))
    return known.get(operand.name, math.inf) if operand.dtype in _INTEGERS else math.inf


def _output_magnitude(op: Operation, position: int, sizes: list[float], graph: Graph) -> float:
    shape = graph.operands[op.leading_operand].shape or ()
    dimensions = [dim if isinstance(dim, int) else _ASSUMED_LARGEST_DIMENSION for dim in shape]
    if op.type == "Shape" or op.type in _GIVES_INDICES or (op.type, position) == ("TopK", 1):
        return max(dimensions, default=1)
    if op.type == "Size":
        return math.prod(dimensions)
    if op.type in _MOVES | _NEVER_LARGER or op.type in ("ReduceMax", "ReduceMin"):
        return max(sizes)
    if op.type in ("Add", "Sub"):
        return sum(sizes)
    return math.prod(max(1, size) for size in sizes) if op.type == "Mul" else math.inf
