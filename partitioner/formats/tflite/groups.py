"""Groups the operations that share state, or a tensor that cannot cross steps."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import pairwise

import networkx as nx

from partitioner.formats.tflite.native import can_cross, is_variable, operations_within
from partitioner.graph import Graph, Group, Operation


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
    """A group takes in whatever lies on a path between its members, and keeps their order.

    Members are joined in a cycle, so that each group is a strongly connected component.
    """
    sharing: dict[Hashable, list[int]] = {}
    for position, op in enumerate(graph.operations):
        for tie in _ties(op, graph):
            sharing.setdefault(tie, []).append(position)
    if all(len(set(members)) == 1 for members in sharing.values()):
        return graph
    position_of = {op.name: position for position, op in enumerate(graph.operations)}
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(position_of.values())
    flow.add_edges_from(
        (position_of[graph.producers[name].name], position_of[op.name])
        for op in graph.operations
        for name in op.reads
        if name in graph.producers
    )
    for members in sharing.values():
        flow.add_edges_from(pairwise([*members, members[0]]))
    condensed = nx.condensation(flow)
    units = {node: sorted(data["members"]) for node, data in condensed.nodes(data=True)}
    operations = []
    for node in nx.lexicographical_topological_sort(condensed, lambda node: units[node][0]):
        unit = [graph.operations[position] for position in units[node]]
        operations += [replace(op, group=Group(unit[0].name)) for op in unit] if unit[1:] else unit
    return replace(graph, operations=tuple(operations))


def _ties(op: Operation, graph: Graph) -> Iterator[Hashable]:
    if op.type != "CALL_ONCE":  # which is written into every step that needs it
        yield from resources_of(op)
    for operand in map(graph.operands.__getitem__, op.reads + op.writes):
        if is_variable(operand) or not (operand.constant or can_cross(operand)):
            yield operand.name
