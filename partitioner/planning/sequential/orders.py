"""Runnable orders of the units, for the searches that cut an order into steps."""

from __future__ import annotations

import heapq
import random
from collections.abc import Sequence

from partitioner.planning.cost import Schedule
from partitioner.planning.problem import Problem


def placement_of(problem: Problem, schedule: Schedule) -> list[int]:
    placement = [0] * problem.unit_count
    for device, units in schedule:
        for unit in units:
            placement[unit] = device
    return placement


def order_of(schedule: Schedule) -> list[int]:
    return [unit for step in schedule for unit in step.units]


def gathered(
    problem: Problem, placement: Sequence[int], guide: Sequence[int], backwards: bool
) -> list[int]:
    """Follows the guide, but a device runs all that it can before it hands over.

    Forwards, units join the earliest step that can take them, and backwards the latest.
    """
    before, after = _directed(problem, backwards)
    guide = guide[::-1] if backwards else guide
    rank = [0] * len(guide)
    for position, unit in enumerate(guide):
        rank[unit] = position
    waiting = [len(units) for units in before]
    ready: list[list[int]] = [[] for _ in problem.devices]
    for unit in guide:
        if not waiting[unit]:
            ready[placement[unit]].append(rank[unit])
    order = []
    while queue := min(filter(None, ready), key=lambda ranks: ranks[0], default=None):
        while queue:
            unit = guide[heapq.heappop(queue)]
            order.append(unit)
            for other in after[unit]:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready[placement[other]], rank[other])
    return order[::-1] if backwards else order


def by_depth(problem: Problem, backwards: bool) -> list[int]:
    """Parallel branches advance together, so that their like units can share a step."""
    before, _ = _directed(problem, backwards)
    units = range(problem.unit_count)
    depth = [0] * len(units)
    for unit in reversed(units) if backwards else units:
        depth[unit] = 1 + max((depth[other] for other in before[unit]), default=0)
    return sorted(units, key=depth.__getitem__, reverse=backwards)


def shuffled(
    problem: Problem, groups: Sequence[Sequence[int]], rng: random.Random, backwards: bool
) -> list[int]:
    """The groups in turn, each one branch after another, with the branches drawn at random."""
    before, after = _directed(problem, backwards)
    waiting = [len(units) for units in before]
    group_of = [-1] * len(waiting)
    order = []
    for index, units in enumerate(groups[::-1] if backwards else groups):
        for unit in units:
            group_of[unit] = index
        stack = [unit for unit in units if not waiting[unit]]
        rng.shuffle(stack)
        while stack:
            unit = stack.pop()
            order.append(unit)
            freed = []
            for other in after[unit]:
                waiting[other] -= 1
                if not waiting[other] and group_of[other] == index:
                    freed.append(other)
            if len(freed) > 1:
                rng.shuffle(freed)
            stack += freed
    return order[::-1] if backwards else order


def _directed(
    problem: Problem, backwards: bool
) -> tuple[Sequence[Sequence[int]], Sequence[Sequence[int]]]:
    if backwards:
        return problem.successors, problem.predecessors
    return problem.predecessors, problem.successors
