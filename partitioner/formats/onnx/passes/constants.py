"""Keeps each constant once: equal ones are merged, and a weight keeps a single layout."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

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
    elements: dict[Hashable, int] = {}
    edges: list[tuple[Hashable, Hashable, str]] = []
    for operation, sources, results in derivations:
        elements |= {o.data: math.prod(o.estimated_shape) for o in [*sources, *results]}
        pairs = ((a.data, b.data) for a in sources for b in results)
        edges += [(a, b, operation.name) for a, b in pairs if a is not b]
    linked = {data for edge in edges for data in edge[:2]}
    roots, leaves = ({o.data for o in group} & linked for group in (stored, held))
    forwards, backwards = (_neighbours(edge[:2][::way] for edge in edges) for way in (1, -1))
    between = _reached(forwards, roots) & _reached(backwards, leaves)
    edges = [edge for edge in edges if between.issuperset(edge[:2])]
    results_of = _neighbours(edge[:2] for edge in edges)
    relatives = _neighbours(edge[:2][::way] for edge in edges for way in (1, -1))
    repeated = {o.data for each in derivations if each.repeats_a_source for o in each.sources}
    forks: set[Hashable] = set()
    while between:
        family = _reached(relatives, [between.pop()])
        between -= family
        before, after = (sum(elements[data] for data in family & ends) for ends in (roots, leaves))
        if after > before:
            # What comes before the first fork is one layout, and stays folded.
            forks |= {data for data in family if len(results_of[data]) + (data in leaves) > 1}
            forks |= family & repeated
    after_forks = _reached(results_of, forks)
    return {name for source, _, name in edges if source in after_forks}


# Not networkx: nearly every model comes this way, and importing it takes 15 MB and 0.1 s.
def _neighbours(edges: Iterable[Sequence[Hashable]]) -> dict[Hashable, set[Hashable]]:
    neighbours: dict[Hashable, set[Hashable]] = defaultdict(set)
    for source, target in edges:
        neighbours[source].add(target)
    return neighbours


def _reached(
    neighbours: Mapping[Hashable, set[Hashable]], starts: Iterable[Hashable]
) -> set[Hashable]:
    reached, frontier = set[Hashable](), set(starts)
    while frontier:
        reached |= frontier
        frontier = {each for data in frontier for each in neighbours[data]} - reached
    return reached
