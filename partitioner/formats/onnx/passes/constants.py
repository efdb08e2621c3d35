"""Keeps each constant once: equal ones are merged, and a weight keeps a single layout."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from partitioner.formats.weights import LARGE_BYTES, sample_of
from partitioner.graph import Graph, Operand, Operation, Weights
from partitioner.graph.rewriting import nested_graphs, with_constants_renamed


class Interner:
    """Gives equal constants the same `data`, so that identity tells them apart."""

    def __init__(self) -> None:
        self._first: dict[object, Weights] = {}
        self._by_digest: dict[object, Weights] = {}

    def intern(self, operand: Operand) -> Operand:
        if operand.data is None:
            return operand
        # A weight is read whole only if another one looks the same.
        look = (operand.dtype, operand.shape, sample_of(operand.data))
        first = self._first.setdefault(look, operand.data)
        if first is operand.data:
            return operand
        self._by_digest.setdefault((look, first.digest), first)
        data = self._by_digest.setdefault((look, operand.data.digest), operand.data)
        return operand if data is operand.data else replace(operand, data=data)


def with_equal_constants_merged(graph: Graph, aliases: Mapping[str, str]) -> Graph:
    """The constants are interned. For those without data, `aliases` names the original."""
    # In a body that keeps the file's names, such a name means one of its inputs.
    interfaces = filter(None, (inner.native.interface for inner in nested_graphs(graph)))
    shadowed = {value.name for interface in interfaces for value in interface.input}
    first: dict[object, Operand] = {}
    renamed = {}
    for name, operand in graph.operands.items():
        if operand.constant and name not in shadowed:
            original = first.setdefault(operand.data or aliases.get(name, name), operand)
            if original is not operand:
                renamed[name] = original
    return with_constants_renamed(graph, renamed)


class Derivation(NamedTuple):
    """A folded operation, with its large inputs and outputs."""

    operation: Operation
    sources: Sequence[Operand]
    results: Sequence[Operand]

    @property
    def repeats_a_source(self) -> bool:
        if self.operation.type == "Concat":
            return len({o.data for o in self.sources}) < len(self.sources)
        return self.operation.type in ("Expand", "Tile") and any(
            source.estimated_bytes < self.results[0].estimated_bytes for source in self.sources
        )


def large(operands: Iterable[Operand]) -> list[Operand]:
    return [o for o in operands if o.data and o.estimated_bytes >= LARGE_BYTES]


def second_layouts(
    derivations: Sequence[Derivation], stored: Collection[Operand], held: Collection[Operand]
) -> set[str]:
    """The operations whose folding leaves a stored weight held more than once.

    A tied embedding is read as it is and transposed, and learnt queries are expanded to the batch.
    A weight that is only transposed, or is split into parts, stays folded.
    """
    lineage: nx.DiGraph[Hashable] = nx.DiGraph()
    elements: dict[Hashable, int] = {}
    for operation, sources, results in derivations:
        elements |= {o.data: math.prod(o.estimated_shape) for o in [*sources, *results]}
        for source, result in ((a.data, b.data) for a in sources for b in results):
            if source is not result:
                lineage.add_edge(source, result)
                lineage[source][result].setdefault("operations", []).append(operation.name)
    roots, leaves = ({o.data for o in group} & set(lineage) for group in (stored, held))
    lineage = lineage.subgraph(_reached(lineage, roots) & _reached(lineage.reverse(False), leaves))
    repeated = {o.data for each in derivations if each.repeats_a_source for o in each.sources}
    unfolded = set()
    for family in nx.weakly_connected_components(lineage):
        before, after = (sum(elements[data] for data in family & ends) for ends in (roots, leaves))
        if after > before:
            # What comes before the first fork is one layout, and stays folded.
            forks = {data for data in family if lineage.out_degree(data) + (data in leaves) > 1}
            for edge in lineage.out_edges(_reached(lineage, forks | (family & repeated))):
                unfolded.update(lineage.edges[edge]["operations"])
    return unfolded


def _reached(lineage: nx.DiGraph[Hashable], starts: Iterable[Hashable]) -> set[Hashable]:
    return {data for layer in nx.bfs_layers(lineage, list(starts)) for data in layer}
