"""Counts a TFLite operation's arithmetic, and the bytes that it moves."""

from __future__ import annotations

import math

from partitioner.formats.protocol import Workload
from partitioner.graph import Graph, Operation

_MOVE_NO_DATA = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SHAPE", "RANK", "VAR_HANDLE", "HASHTABLE"}
_READ_ONLY_WHAT_THEY_WRITE = {"GATHER", "GATHER_ND", "SLICE", "STRIDED_SLICE", "EMBEDDING_LOOKUP"}
_REORDER = {
    *("TRANSPOSE", "PAD", "PADV2", "MIRROR_PAD", "BROADCAST_TO", "TILE", "SPLIT", "SPLIT_V"),
    *("UNPACK", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SCATTER_ND"),
}
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(("EXP", "LOG", "LOGISTIC", "TANH", "SIN", "COS", "ELU", "POW"), 20),
    **dict.fromkeys(("GELU", "SOFTMAX", "LOG_SOFTMAX", "LOCAL_RESPONSE_NORMALIZATION"), 30),
    **dict.fromkeys(("RESIZE_BILINEAR", "L2_NORMALIZATION"), 8),
}


def work(op: Operation, graph: Graph) -> Workload:
    if op.type in _MOVE_NO_DATA:
        return Workload(0, 0)
    produced = math.prod(graph.operands[op.writes[0]].estimated_shape)
    written = sum(graph.operands[name].estimated_bytes for name in op.writes)
    if op.type in _READ_ONLY_WHAT_THEY_WRITE:
        return Workload(produced, 2 * written, reorders=True)
    moved = written + sum(graph.operands[name].estimated_bytes for name in op.reads)
    shapes = [graph.operands[name].estimated_shape if name else () for name in op.inputs]
    first, weights, third = [*shapes, (), (), ()][:3]
    match op.type:
        case "CONV_2D":
            return Workload(2 * produced * math.prod(weights[1:]), moved, "convolution")
        case "CONV_3D":
            return Workload(2 * produced * math.prod(weights[:-1]), moved, "convolution")
        case "DEPTHWISE_CONV_2D":
            return Workload(2 * produced * math.prod(weights[:-1]), moved, "depthwise")
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE":
            return Workload(2 * math.prod(third) * math.prod(weights[:-1]), moved, "convolution")
        case "Convolution2DTransposeBias":
            return Workload(2 * math.prod(first) * math.prod(weights[:-1]), moved, "convolution")
        case "FULLY_CONNECTED":
            return Workload(2 * produced * math.prod(weights[-1:]), moved, "matmul")
        case "BATCH_MATMUL":
            depth = first[-2:-1] if op.attributes.get("adj_x") else first[-1:]
            return Workload(2 * produced * math.prod(depth), moved, "matmul")
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D" | "L2_POOL_2D":
            sides = (abs(op.attributes.get(f"filter_{side}", 1)) for side in ("height", "width"))
            return Workload(produced * math.prod(sides), moved)
    if op.alias in ("LSTM", "RNN") or op.type == "SVDF":
        # Every weight is used once for each item and each step in time.
        matrices = sum(math.prod(shape) for shape in shapes[1:] if len(shape) == 2)
        return Workload(2 * math.prod(first[:-1]) * matrices, moved, "matmul")
    flops = max(produced, math.prod(first)) * _FLOPS_PER_ELEMENT.get(op.type, 1)
    return Workload(flops, moved, reorders=op.type in _REORDER)
