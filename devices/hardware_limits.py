"""Refusals that follow from what kind of hardware a device is, whichever runtime drives it."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.driver import Value
from partitioner.errors import DeviceFailed
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation, format_shape
from partitioner.graph.dtypes import Array


def needing_float32(graph: Graph, device: str) -> dict[str, str]:
    """For a device that would compute them in float16. Quantising float32 loses nothing by that."""
    pairs = format_of(graph).quantisation.dequantizers
    converts = {*pairs, *pairs.values()}

    def computes_float32(op: Operation) -> bool:
        if op.in_quantised_group or op.type in converts:
            return False
        if any(graph.operands[name].dtype == "float32" for name in op.reads + op.writes):
            return True
        return any(needing_float32(body, device) for body in op.bodies.values())

    reason = f"{device} computes float32 as float16; allow that with `relaxed`"
    return {op.name: reason for op in graph.operations if computes_float32(op)}


def needing_dynamic_shapes(graph: Graph, device: str) -> dict[str, str]:
    return {
        op.name: f"{device} needs static shapes; {operand.name!r} is {format_shape(operand.shape)}"
        for op in graph.operations
        for operand in map(graph.operands.__getitem__, reversed(op.reads + op.writes))
        if operand.static_shape is None
    }


def fits_in_int32(array: Array) -> bool:
    return not array.size or bool(-(2**31) <= array.min() <= array.max() < 2**31)


def check_fit_in_int32(names: Sequence[str], inputs: Sequence[Value], device: str) -> None:
    """For a device that narrows int64 without a word. Only a run can tell."""
    for name, value in zip(names, inputs, strict=True):
        if getattr(value, "dtype", None) == "int64" and not fits_in_int32(value):
            raise DeviceFailed(f"{name!r} does not fit in the 32 bits that {device} has for int64")
