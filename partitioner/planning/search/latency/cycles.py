"""Separates cycle inequalities: finds steps that wait for each other in a fractional plan."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping

from partitioner.planning.search.work import Work

Edge = tuple[int, int]
TOLERANCE = 1e-3
# Among equal cycles, those with few edges give the stronger rows.
_PER_EDGE = 1e-6


def broken_cycles(cut: Mapping[Edge, float], work: Work) -> Iterator[tuple[Edge, list[Edge]]]:
    """Each is an edge, and the edges that a walk from its head to its tail follows backwards.

    If an edge is cut, its head runs in a later step than its tail. Following an edge forwards never
    leads to an earlier step, so one of those followed backwards must be cut as well. The cycles
    given are those for which `cut`, the share of each edge that is cut, says otherwise.
    """
    arcs = [(a, b, 0.0) for a, b in cut]
    arcs += [
        (b, a, max(share, 0) + _PER_EDGE) for (a, b), share in cut.items() if share < 1 - TOLERANCE
    ]
    component = _strong_components([arc[:2] for arc in arcs])
    onward: dict[int, list[tuple[int, float]]] = {unit: [] for unit in component}
    for a, b, length in arcs:
        if component[a] == component[b]:
            onward[a].append((b, length))
    work.spend(5 * len(arcs))
    for (tail, head), share in cut.items():
        if share > TOLERANCE and component[tail] == component[head] and work.left > 0:
            backwards = _walk(onward, head, tail, share - TOLERANCE, work)
            if backwards:
                yield (tail, head), backwards


def _walk(
    onward: Mapping[int, list[tuple[int, float]]], start: int, goal: int, within: float, work: Work
) -> list[Edge]:
    came_from: dict[int, int] = {}
    frontier = [(0.0, start, start)]
    while frontier and goal not in came_from:
        distance, unit, previous = heapq.heappop(frontier)
        if unit not in came_from:
            came_from[unit] = previous
            for other, length in onward[unit]:
                if other not in came_from and distance + length < within:
                    heapq.heappush(frontier, (distance + length, other, unit))
    work.spend(1.5 * len(came_from))
    backwards = []
    unit = goal if goal in came_from else start
    while unit != start:
        if unit < came_from[unit]:
            backwards.append((unit, came_from[unit]))
        unit = came_from[unit]
    return backwards


def _strong_components(arcs: list[Edge]) -> dict[int, int]:
    """Kosaraju's algorithm: a representative for each unit. Importing networkx takes 15 MB."""
    heads: dict[int, list[int]] = {unit: [] for arc in arcs for unit in arc}
    tails: dict[int, list[int]] = {unit: [] for unit in heads}
    for a, b in arcs:
        heads[a].append(b)
        tails[b].append(a)
    finished, seen = [], set[int]()
    path: list[tuple[int, Iterator[int]]] = [(-1, iter(heads))]
    while path:
        unit = next((each for each in path[-1][1] if each not in seen), None)
        if unit is None:
            finished.append(path.pop()[0])
        else:
            seen.add(unit)
            path.append((unit, iter(heads[unit])))
    component: dict[int, int] = {}
    for root in reversed(finished[:-1]):
        waiting = [root]
        while waiting:
            if (unit := waiting.pop()) not in component:
                component[unit] = root
                waiting += tails[unit]
    return component
