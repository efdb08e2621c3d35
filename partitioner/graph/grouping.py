"""Joins operations into groups, which are placed as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from partitioner.graph import Graph, Group, Operation


def tied_units(graph: Graph, ties: Iterable[Sequence[Operation]]) -> list[list[Operation]]:
    """In a runnable order. A unit takes in whatever lies on a path between its members.

    Members are joined in a cycle, so that each unit is a strongly connected component. The graph's
    own groups are ties too.
    """
    import networkx as nx  # not at the top: most models have no ties

    position_of = {op.name: position for position, op in enumerate(graph.operations)}
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(position_of.values())
    flow.add_edges_from(
        (position_of[graph.producers[name].name], position_of[op.name])
        for op in graph.operations
        for name in op.reads
        if name in graph.producers
    )
    grouped = ([op, graph.by_name[op.group.name]] for op in graph.operations if op.group)
    for members in (*ties, *grouped):
        flow.add_edges_from(pairwise(position_of[op.name] for op in (*members, members[0])))
    condensed = nx.condensation(flow)
    units = {node: sorted(data["members"]) for node, data in condensed.nodes(data=True)}
    order = nx.lexicographical_topological_sort(condensed, lambda node: units[node][0])
    return [[graph.operations[position] for position in units[node]] for node in order]


def with_units_grouped(graph: Graph, units: Iterable[Sequence[Operation]]) -> Graph:
    operations: list[Operation] = []
    for unit in units:
        is_new = not is_placed_as_one(unit)
        operations += [replace(op, group=Group(unit[0].name)) for op in unit] if is_new else unit
    return replace(graph, operations=tuple(operations))


def is_placed_as_one(operations: Iterable[Operation]) -> bool:
    return len({op.group or op.name for op in operations}) == 1
