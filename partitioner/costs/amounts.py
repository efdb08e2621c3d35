"""How much an operation has of each thing that a device's speed gives a price for."""

from __future__ import annotations

import math

from partitioner.costs.ratios import class_of
from partitioner.formats import format_of
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import BITS, is_float

CLASS_BITS = {"float32": 32, "relaxed": 16, "quant8": 8}
# A group of up to this many channels leaves as many lanes idle as a depthwise convolution does.
_NARROW_GROUP = 8


def amounts(op: Operation, graph: Graph, kind: str | None = None) -> dict[str, float]:
    """By the terms of a Speed, as if the operation were computed in that class.

    So a network has the same amounts as int8, whether its file is quantised or is only said to be.
    """
    form = format_of(graph)
    if op.bodies:
        return _times(_largest_body(op, kind), form.trip_count(op, graph)[0])
    if op.in_quantised_group and op.group and op.name != op.group.name:
        return {}  # a device that takes the group never holds its floats
    work = form.work(op, graph)
    arithmetic = {f"{work.kind}_us_per_mflop": work.flops / 1e6}
    if work.group_width > _NARROW_GROUP:
        narrow = work.flops / 1e6 * _NARROW_GROUP / work.group_width
        arithmetic["depthwise_us_per_mflop"] = narrow
        arithmetic["convolution_us_per_mflop"] = work.flops / 1e6 - narrow
    if form.is_fused(op, graph):
        return arithmetic
    own = class_of(op, graph, False)
    declared = weights = activations = 0.0
    for name in op.reads + op.writes:
        held = _as_held(name, op, graph)
        size = math.prod(held.estimated_shape) * _bits(held, own, kind or own) / 8
        declared += graph.operands[name].estimated_bytes
        weights += size * held.constant
        activations += size * (not held.constant)
    # A Gather, say, moves only part of what it reads.
    moved = (weights + activations) * work.bytes_moved / declared if declared else 0.0
    weights = min(weights, moved)
    return {
        "operation_us": 1,
        **arithmetic,
        "weight_us_per_mb": weights / 1e6,
        "activation_us_per_mb": (moved - weights) / 1e6,
        "reorder_us_per_mb": moved / 1e6 * work.reorders,
    }


def mflop(amount: dict[str, float]) -> float:
    return sum(value for term, value in amount.items() if term.endswith("_per_mflop"))


def total_amounts(graph: Graph, kind: str | None = None) -> dict[str, float]:
    totals: dict[str, float] = {}
    for op in graph.operations:
        for term, amount in amounts(op, graph, kind).items():
            totals[term] = totals.get(term, 0.0) + amount
    return totals


def _largest_body(op: Operation, kind: str | None) -> dict[str, float]:
    return max((total_amounts(body, kind) for body in op.bodies.values()), key=mflop)


def _times(amount: dict[str, float], count: int) -> dict[str, float]:
    return {term: value * count for term, value in amount.items()}


def _as_held(name: str, op: Operation, graph: Graph) -> Operand:
    """In a quantised group, the integers that the float stands for."""
    if op.in_quantised_group:
        source = graph.producers.get(name)
        if source is not op and source and source.group == op.group:
            return graph.operands[source.inputs[0]]
        for reader in graph.consumers.get(name, ()) if source is op else ():
            if reader.group == op.group:
                return graph.operands[reader.outputs[0]]
    return graph.operands[name]


def _bits(operand: Operand, own_class: str, kind: str) -> int:
    bits = BITS[operand.dtype or "float32"]
    if is_float(operand.dtype):
        return bits if own_class == kind == "quant8" else CLASS_BITS[kind]
    is_quantised = own_class == "quant8" and bits <= 16
    return CLASS_BITS[kind] if is_quantised and kind != "quant8" else bits
