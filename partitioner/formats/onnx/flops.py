"""Counts an operation's arithmetic, and the bytes that it moves."""

from __future__ import annotations

import math

from partitioner.formats.onnx.caches import GROUP_QUERY_ATTENTION, updated_caches
from partitioner.formats.protocol import WorkKind, Workload
from partitioner.graph import Graph, Operation

_MOVE_NO_DATA = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"}
_READ_ONLY_WHAT_THEY_WRITE = {
    *("Gather", "GatherElements", "GatherND", "Slice"),
    "com.microsoft:GatherBlockQuantized",
}
_WEIGHT_POSITION = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
_MATRIX_PRODUCTS = {
    *("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits"),
    *("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "Gemm", "FusedGemm", "QGemm"),
}
_BUILT_OF_PRODUCTS = {"LSTM", "GRU", "RNN", "Attention", "GroupQueryAttention", "Einsum"}
_REORDER = {
    *_READ_ONLY_WHAT_THEY_WRITE,
    *("Transpose", "Pad", "Expand", "Tile", "Split", "DepthToSpace", "SpaceToDepth"),
    *("ScatterND", "ScatterElements", "GridSample"),
}
# Between channels first and last, which a compiler mostly cancels against its own layout.
_LAYOUT_CHANGES = ((0, 2, 3, 1), (0, 3, 1, 2))
_CLAMPS = ("Relu", "Clip")
_SCALES_AND_SHIFTS = ("BatchNormalization", "Add", "Mul")
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_LONGEST_FUSED_CHAIN = 6
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(("Exp", "Log", "Sigmoid", "Tanh", "Sin", "Cos", "Softplus", "Elu", "Pow"), 20),
    **dict.fromkeys(("Erf", "Gelu", "Mish", "Softmax", "LogSoftmax", "LRN"), 30),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), 8),
    **dict.fromkeys(("Resize", "GridSample"), 8),
}


def work(op: Operation, graph: Graph) -> Workload:
    kind = _kind(op)
    width = _group_width(op, graph) if kind == "depthwise" else 1
    return Workload(_flops(op, graph), _bytes_moved(op, graph), kind, _reorders(op), width)


def _group_width(op: Operation, graph: Graph) -> int:
    channels = math.prod(graph.operands[op.inputs[0]].estimated_shape[1:2])
    groups = op.attributes["group"]
    return max(1, channels // groups) if isinstance(groups, int) and groups > 0 else 1


def _reorders(op: Operation) -> bool:
    return op.type in _REORDER and tuple(op.attributes.get("perm", ())) not in _LAYOUT_CHANGES


def is_fused(op: Operation, graph: Graph) -> bool:
    if op.type not in _CLAMPS + _SCALES_AND_SHIFTS:
        return _rescales(op, graph)
    for _ in range(_LONGEST_FUSED_CHAIN):
        before = _only_feeder(op, graph)
        if before is None:
            return False
        if _kind(before) != "other" or (op.type in _CLAMPS and before.type in ("Add", "Sum")):
            return True
        if before.type not in _SCALES_AND_SHIFTS:
            return _rescales(before, graph)
        op = before
    return False


def _rescales(op: Operation, graph: Graph) -> bool:
    """Whether it is the Cast with which a dynamically quantised product returns to floats."""
    before = _only_feeder(op, graph) if op.type == "Cast" else None
    return before is not None and before.type in _INTEGER_PRODUCTS


def _only_feeder(op: Operation, graph: Graph) -> Operation | None:
    """The operation whose result this one alone reads, and which is all that varies in it."""
    varying = [name for name in op.reads if not _is_weight(name, graph)]
    # A scale that is computed is as good as a constant one.
    varying = [n for n in varying if len(graph.operands[n].estimated_shape) > 1] or varying
    if len(varying) != 1 or len(graph.consumers[varying[0]]) > 1 or varying[0] in graph.outputs:
        return None
    before = graph.producers.get(varying[0])
    requantises = before and before.in_quantised_group and before.type.endswith("uantizeLinear")
    return _only_feeder(before, graph) if before and requantises else before


def _is_weight(name: str, graph: Graph) -> bool:
    source = graph.producers.get(name)
    if source and source.type.endswith("DequantizeLinear"):
        name = source.inputs[0]
    return graph.operands[name].constant


def _kind(op: Operation) -> WorkKind:
    name = op.type.rpartition(":")[2]
    if name in _WEIGHT_POSITION or name == "ConvTranspose":
        return "convolution" if op.attributes.get("group", 1) == 1 else "depthwise"
    return "matmul" if name in _MATRIX_PRODUCTS or name in _BUILT_OF_PRODUCTS else "other"


def _flops(op: Operation, graph: Graph) -> int:
    kind = op.type.rpartition(":")[2]
    if kind in _MOVE_NO_DATA:
        return 0

    def shape(position: int) -> tuple[int, ...]:
        name = op.inputs[position] if position < len(op.inputs) else ""
        return graph.operands[name].estimated_shape if name else ()

    produced = math.prod(graph.operands[op.writes[0]].estimated_shape)
    if kind in _WEIGHT_POSITION:
        return 2 * produced * math.prod(shape(_WEIGHT_POSITION[kind])[1:])
    if kind == "ConvTranspose":
        return 2 * math.prod(shape(0)) * math.prod(shape(1)[1:])
    if kind in _MATRIX_PRODUCTS:
        depth = shape(0)[-2:-1] if op.attributes.get("transA") else shape(0)[-1:]
        return 2 * produced * math.prod(depth)
    if kind in ("LSTM", "GRU", "RNN"):
        return 2 * math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))
    if kind == "Attention":
        return 4 * produced * math.prod(shape(1)[-2:-1])
    if op.type == GROUP_QUERY_ATTENTION and (caches := updated_caches(op)):
        return 4 * produced * math.prod(graph.operands[next(iter(caches))].estimated_shape[2:3])
    if kind == "Einsum":
        # Exact for a product of two matrices: (mk · kn · mn)^½ = mkn.
        sizes = [math.prod(shape(position)) for position in range(len(op.inputs))]
        return max(produced, 2 * math.isqrt(math.prod(sizes[:2]) * produced))
    if kind in ("MaxPool", "AveragePool", "LpPool"):
        return produced * int(math.prod(op.attributes.get("kernel_shape", ())))
    if op.type in _READ_ONLY_WHAT_THEY_WRITE:
        return produced
    return max(produced, math.prod(shape(0))) * _FLOPS_PER_ELEMENT.get(kind, 1)


def _bytes_moved(op: Operation, graph: Graph) -> int:
    if op.type in _MOVE_NO_DATA:
        return 0
    in_place = {n for n in op.writes if n in graph.resident and graph.resident[n].in_place}
    written = sum(graph.operands[n].estimated_bytes for n in op.writes if n not in in_place)
    if op.type in _READ_ONLY_WHAT_THEY_WRITE:
        return 2 * written
    read = list(map(graph.operands.__getitem__, op.reads))
    if op.type == GROUP_QUERY_ATTENTION:  # its constants are tables, of which it takes a row
        read = [operand for operand in read if not operand.constant]
    elif in_place:
        return 2 * sum(o.estimated_bytes for o in read if o.name not in graph.resident)
    return written + sum(operand.estimated_bytes for operand in read)
