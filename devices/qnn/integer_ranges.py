"""Interval analysis of a graph's integers, which the HTP holds in 32 bits."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from partitioner.graph import Graph, Operand, Operation

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
# Each value that they give is one of their first input's.
_PICKS = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "ReduceMax", "ReduceMin", "TopK"),
}
_INTEGERS = ("int32", "int64")


class Range(NamedTuple):
    low: int
    high: int

    @property
    def fits_int32(self) -> bool:
        return INT32.low <= self.low and self.high <= INT32.high


INT32 = Range(-(2**31), 2**31 - 1)


def integer_ranges(graph: Graph) -> dict[str, Range]:
    """Of constants and results. An input is taken to fit, since a step checks that it does."""
    known = {
        name: _of_constant(operand)
        for name, operand in graph.operands.items()
        if operand.constant and operand.dtype in _INTEGERS
    }
    for op in graph.operations:
        for position, name in enumerate(op.outputs):
            if name and graph.operands[name].dtype in _INTEGERS:
                inputs = [known.get(each, INT32) for each in op.inputs]
                known[name] = _of_output(op, position, inputs, graph)
    return known


def _of_constant(operand: Operand) -> Range:
    if operand.data is None:
        return Range(0, 0)
    values = operand.data.array()
    return Range(int(values.min()), int(values.max())) if values.size else Range(0, 0)


def _of_output(op: Operation, position: int, inputs: Sequence[Range], graph: Graph) -> Range:
    first = graph.operands[op.inputs[0]] if any(op.inputs[:1]) else Operand("")
    if op.type in ("ArgMax", "ArgMin", "NonZero") or (op.type, position) == ("TopK", 1):
        return Range(0, max(first.static_shape or [INT32.high]))
    if op.type == "Cast" and first.dtype == "bool":
        return Range(0, 1)
    if op.type in _ARITHMETIC:
        corners = [_ARITHMETIC[op.type](*pair) for pair in product(*inputs)]
        found = Range(min(corners), max(corners))
    elif op.type in _PICKS or op.type == "Cast":
        found = inputs[0]
    elif op.type in ("Concat", "Where", "Min", "Max"):
        chosen = inputs[op.type == "Where" :]
        found = Range(min(each.low for each in chosen), max(each.high for each in chosen))
    elif op.type == "Div" and inputs[1].low > 0:
        found = Range(min(inputs[0].low, 0), max(inputs[0].high, 0))
    elif op.type == "Mod" and inputs[1].low > 0 and not op.attributes.get("fmod"):
        found = Range(0, inputs[1].high)
    elif op.type == "ReduceSum" and first.static_shape is not None:
        terms = max(1, prod(first.static_shape))
        found = Range(min(inputs[0].low, 0) * terms, max(inputs[0].high, 0) * terms)
    else:
        found = INT32
    # So that a chain of products does not grow without end.
    return Range(max(found.low, -(2**63)), min(found.high, 2**63))
