"""Works out which operations each kernel of a complete run computed.

A profile names at most one operation for a fused kernel. To leave the others their estimates would
count them twice. Where it cannot be told which of several kernels computed an operation, all those
kernels and operations form one cluster, whose total is still what was measured.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx

from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.tuning.importing.profile import ProfileRow


@dataclass
class Cluster:
    # By position in the run.
    rows: list[int] = field(default_factory=list)
    operations: list[str] = field(default_factory=list)


def clusters_of(rows: Sequence[ProfileRow], graph: Graph, is_complete: bool) -> list[Cluster]:
    """A row or an operation that is in none is not accounted for."""
    run = _Run(rows, graph)
    if is_complete:
        run.join_quantised_groups()
        run.join_replacements()
        run.join_to_convolutions_and_products()
    members: Iterable[int | str] = [*range(len(rows)), *graph.by_name]
    clusters: dict[int | str, Cluster] = {}
    for member in members:
        cluster = clusters.setdefault(run.joined[member], Cluster())
        if isinstance(member, int):
            cluster.rows.append(member)
        else:
            cluster.operations.append(member)
    return [each for each in clusters.values() if each.rows and each.operations]


@dataclass(frozen=True)
class _Region:
    """Connected operations without kernels of their own."""

    operations: list[Operation]
    # A kernel that computed any of them ran between these positions.
    after: int
    before: float
    output_sizes: set[int]


class _Run:
    def __init__(self, rows: Sequence[ProfileRow], graph: Graph) -> None:
        self._rows, self._graph = rows, graph
        # Rows' positions and operations' names.
        self.joined: nx.utils.UnionFind[int | str] = nx.utils.UnionFind()
        # For each operation whose kernel is known, that kernel's position.
        self._position: dict[str, int] = {}
        # Those whose kernels take in the light operations around them.
        self._absorbing: set[str] = set()
        for position, row in enumerate(rows):
            if op := graph.by_name.get(row.operation or ""):
                self.joined.union(position, op.name)
                if self._is_heavy(op):
                    self._absorbing.add(op.name)
                if op.name in self._absorbing or op.in_quantised_group or not row.is_replacement:
                    self._position[op.name] = position

    def join_quantised_groups(self) -> None:
        for op in self._graph.operations:
            if op.group and op.in_quantised_group and op.group.name in self._position:
                self._join(op, [op.group.name])

    def join_replacements(self) -> None:
        """A nameless kernel belongs to the regions that its place in the run and its size allow."""
        regions = self._regions()
        named = {row.operation for row in self._rows}
        replaced = {
            number
            for number, region in enumerate(regions)
            if any(op.name in named for op in region.operations)
        }
        for position, row in enumerate(self._rows):
            if row.is_replacement and row.operation is None:
                possible = [n for n, r in enumerate(regions) if r.after < position < r.before]
                alike = [n for n in possible if row.output_elements in regions[n].output_sizes]
                for number in alike or possible:
                    self.joined.union(position, regions[number].operations[0].name)
                    replaced.add(number)
        for number in replaced:
            names = [op.name for op in regions[number].operations]
            self.joined.union(*names)
            self._position |= dict.fromkeys(names, regions[number].after)

    def join_to_convolutions_and_products(self) -> None:
        """A bias, a normalisation, a residual sum or an activation after one; a Pad before."""
        graph = self._graph
        light = [op for op in graph.operations if not self._is_heavy(op) and not op.bodies]
        for op in light:
            only_its = (name for name in op.reads if len(graph.consumers[name]) == 1)
            self._absorb(op, [graph.producers[n].name for n in only_its if n in graph.producers])
        for op in reversed(light):
            self._absorb(op, [each.name for n in op.writes for each in graph.consumers.get(n, ())])

    def _absorb(self, op: Operation, neighbours: Iterable[str]) -> None:
        if self._join(op, [name for name in neighbours if name in self._absorbing]):
            self._absorbing.add(op.name)

    def _join(self, op: Operation, hosts: Sequence[str]) -> bool:
        if op.name in self._position or not hosts:
            return False
        # Only the last to run had all that the operation reads.
        last = max(hosts, key=self._position.__getitem__)
        self.joined.union(op.name, last)
        self._position[op.name] = self._position[last]
        return True

    def _regions(self) -> list[_Region]:
        graph = self._graph
        connected: nx.utils.UnionFind[str] = nx.utils.UnionFind()
        absent = {op.name: op for op in graph.operations if op.name not in self._position}
        for op in absent.values():
            writers = (graph.producers[name].name for name in op.reads if name in graph.producers)
            connected.union(op.name, *(name for name in writers if name in absent))
        members: dict[str, list[Operation]] = {}
        for op in absent.values():
            members.setdefault(connected[op.name], []).append(op)
        return [_region(operations, graph, self._position) for operations in members.values()]

    def _is_heavy(self, op: Operation) -> bool:
        return not op.bodies and format_of(self._graph).work(op, self._graph).kind != "other"


def _region(operations: list[Operation], graph: Graph, position: Mapping[str, int]) -> _Region:
    starts, ends = [], list[float]()
    for op in operations:
        writers = [graph.producers[name].name for name in op.reads if name in graph.producers]
        if all(name in position for name in writers):
            starts.append(max((position[name] for name in writers), default=-1))
        for name in op.writes:
            readers = (each.name for each in graph.consumers.get(name, ()))
            ends += [position[reader] for reader in readers if reader in position]
            ends += [math.inf] if name in graph.outputs else []
    sizes = {math.prod(graph.operands[n].estimated_shape) for op in operations for n in op.writes}
    return _Region(operations, min(starts), max(ends, default=math.inf), sizes)
