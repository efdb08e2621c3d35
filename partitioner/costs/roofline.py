"""Estimates an operation's time on the host from its arithmetic and the bytes that it moves."""

from __future__ import annotations

import math
from collections.abc import Mapping

from partitioner.errors import InvalidModel
from partitioner.graph import Graph, Operation

# One core of a recent processor. `hetplan tune` replaces these guesses with measurements.
FLOPS_PER_US = 50_000.0
BYTES_PER_US = 10_000.0
DISPATCH_US = 1.0
ASSUMED_TRIPS = 8

_MOVE_NO_DATA = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"}
_READ_ONLY_WHAT_THEY_WRITE = {"Gather", "GatherElements", "GatherND", "Slice"}
_WEIGHT_POSITION = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
_MATRIX_PRODUCTS = {
    *("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits"),
    *("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "Gemm", "FusedGemm", "QGemm"),
}
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(("Exp", "Log", "Sigmoid", "Tanh", "Sin", "Cos", "Softplus", "Elu", "Pow"), 20),
    **dict.fromkeys(("Erf", "Gelu", "Mish", "Softmax", "LogSoftmax", "LRN"), 30),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), 8),
    **dict.fromkeys(("Resize", "GridSample"), 8),
}


def host_time_us(op: Operation, graph: Graph, host: str) -> float:
    """The stated cost where there is one, else the estimate."""
    if isinstance(op.cost_us, Mapping):
        if host not in op.cost_us:
            raise InvalidModel(f"cost_us of operation {op.name!r} lacks the host, {host!r}")
        return op.cost_us[host]
    if op.cost_us is not None:
        return op.cost_us
    if op.bodies:
        times = [
            sum(host_time_us(inner, body, host) for inner in body.operations)
            for body in op.bodies.values()
        ]
        return DISPATCH_US + max(times) * trip_count(op, graph)[0]
    work = max(count_flops(op, graph) / FLOPS_PER_US, _bytes_moved(op, graph) / BYTES_PER_US)
    return DISPATCH_US + work


def trip_count(op: Operation, graph: Graph) -> tuple[int, str | None]:
    """How often the operation runs a body, and the assumption behind that, if there is one."""
    if op.type == "If":
        return 1, f"If {op.name!r} costs its dearer branch"
    if op.type == "Scan":
        scanned = graph.operands[op.inputs[-1]].estimated_shape
        axis = (op.attributes.get("scan_input_axes") or [0])[-1]
        if -len(scanned) <= axis < len(scanned):
            return scanned[axis], None
    if op.type == "Loop" and op.inputs and op.inputs[0]:
        limit = graph.operands[op.inputs[0]].data
        trips = int(limit.array().flat[0]) if limit and limit.array().size else -1
        may_stop_early = len(op.inputs) > 1 and bool(op.inputs[1])
        # Exporters write a while loop with the largest integer as its limit.
        if 0 <= trips < 2**31 - 1:
            return trips, f"Loop {op.name!r} runs all {trips} trips" if may_stop_early else None
    return ASSUMED_TRIPS, f"{op.type} {op.name!r} runs its body {ASSUMED_TRIPS} times"


def control_flow_assumptions(graph: Graph) -> list[str]:
    return [
        assumption
        for op in graph.operations
        if op.bodies and op.cost_us is None and (assumption := trip_count(op, graph)[1])
    ]


def count_flops(op: Operation, graph: Graph) -> int:
    """A multiply-add counts as two."""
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
    if kind == "Einsum":
        # Exact for a product of two matrices: (mk · kn · mn)^½ = mkn.
        sizes = [math.prod(shape(position)) for position in range(len(op.inputs))]
        return max(produced, 2 * math.isqrt(math.prod(sizes[:2]) * produced))
    if kind in ("MaxPool", "AveragePool", "LpPool"):
        return produced * int(math.prod(op.attributes.get("kernel_shape", ())))
    if kind in _READ_ONLY_WHAT_THEY_WRITE:
        return produced
    return max(produced, math.prod(shape(0))) * _FLOPS_PER_ELEMENT.get(kind, 1)


def _bytes_moved(op: Operation, graph: Graph) -> int:
    if op.type in _MOVE_NO_DATA:
        return 0
    written = sum(graph.operands[name].estimated_bytes for name in op.writes)
    if op.type in _READ_ONLY_WHAT_THEY_WRITE:
        return 2 * written
    return written + sum(graph.operands[name].estimated_bytes for name in op.reads)
