"""Groups the operations that share state, or a tensor that cannot cross steps."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from partitioner.formats.tflite.native import can_cross, is_variable, operations_within
from partitioner.graph import Graph, Operation
from partitioner.graph.grouping import is_placed_as_one, tied_units, with_units_grouped


def resources_of(op: Operation) -> list[Hashable]:
    """The variables and tables that it, or anything in its bodies, opens by name."""
    return [
        (each.type, *(each.attributes.get(key) or "" for key in _RESOURCE_KEYS))
        for each in operations_within(op)
        if each.type in ("VAR_HANDLE", "HASHTABLE")
    ]


_RESOURCE_KEYS = ("container", "shared_name", "table_id")


def with_initialisers(graph: Graph) -> Graph:
    initialisers = tuple(op for op in graph.operations if op.type == "CALL_ONCE")
    operations = tuple(
        replace(op, native=replace(op.native, initialisers=initialisers))
        if initialisers and op.type != "CALL_ONCE" and resources_of(op)
        else op
        for op in graph.operations
    )
    return replace(graph, operations=operations)


def with_groups(graph: Graph) -> Graph:
    sharing: dict[Hashable, list[Operation]] = {}
    for op in graph.operations:
        for tie in _ties(op, graph):
            sharing.setdefault(tie, []).append(op)
    if all(map(is_placed_as_one, sharing.values())):
        return graph
    return with_units_grouped(graph, tied_units(graph, sharing.values()))


def _ties(op: Operation, graph: Graph) -> Iterator[Hashable]:
    if op.type != "CALL_ONCE":  # which is written into every step that needs it
        yield from resources_of(op)
    for operand in map(graph.operands.__getitem__, op.reads + op.writes):
        if is_variable(operand) or not (operand.constant or can_cross(operand)):
            yield operand.name
