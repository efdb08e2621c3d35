"""Runnable orders of the units, along which the searches cut: topological orders."""

from __future__ import annotations

import heapq
import random
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import itemgetter

from partitioner.planning.pricing import Schedule
from partitioner.planning.problem import MODEL_INPUT, Problem

# Branches whose depths differ by less than this may change places in a shuffled order.
_SHUFFLED_DEPTH = 12


def placement_of(problem: Problem, schedule: Schedule) -> list[int]:
    placement = [0] * problem.unit_count
    for device, units in schedule:
        for unit in units:
            placement[unit] = device
    return placement


def order_of(schedule: Schedule) -> list[int]:
    return [unit for step in schedule for unit in step.units]


def connected_components(count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """By unit: one unit that stands for all that the edges connect it to."""
    leader = list(range(count))

    def find(unit: int) -> int:
        while leader[unit] != unit:
            leader[unit] = leader[leader[unit]]
            unit = leader[unit]
        return unit

    for one, other in edges:
        leader[find(other)] = find(one)
    return [find(unit) for unit in range(count)]


def step_components(problem: Problem, schedule: Schedule) -> list[int]:
    """The connected groups within the steps, which can change steps at little or no cost."""
    step_of = {unit: index for index, step in enumerate(schedule) for unit in step.units}
    within = (
        (before, unit)
        for unit, predecessors in enumerate(problem.predecessors)
        for before in predecessors
        if step_of[before] == step_of[unit]
    )
    return connected_components(problem.unit_count, within)


def grouped_by_device(
    problem: Problem,
    placement: Sequence[int],
    guide: Sequence[int],
    backwards: bool,
    group: Sequence[int] | None = None,
) -> list[int]:
    """Follows the guide, but a device runs all that it can before it hands over.

    Forwards, units join the earliest step that can take them, and backwards the latest. A group
    waits until all of it can run, unless that would be for ever.
    """
    before, after = _directed(problem, backwards)
    count = len(guide)
    guide = guide[::-1] if backwards else guide
    group = group or range(count)
    waiting = [len(units) for units in before]
    # By group: its first place in the guide, the edges into it yet to be followed, and its units
    # that wait for those alone.
    first, awaited = [-1] * count, [0] * count
    held_back: dict[int, list[int]] = {}
    rank = [0] * count
    for position, unit in enumerate(guide):
        own = group[unit]
        if first[own] < 0:
            first[own] = position
        rank[unit] = first[own] * count + position
        for other in before[unit]:
            awaited[own] += group[other] != own
    ready: list[list[int]] = [[] for _ in problem.devices]

    def offer(unit: int) -> None:
        if awaited[group[unit]] > 0:
            held_back.setdefault(group[unit], []).append(unit)
        else:
            heapq.heappush(ready[placement[unit]], rank[unit])

    def release(own: int) -> None:
        awaited[own] = 0
        for unit in held_back.pop(own, ()):
            offer(unit)

    for unit in guide:
        if not waiting[unit]:
            offer(unit)
    order: list[int] = []
    while len(order) < count:
        queue = min(filter(None, ready), key=itemgetter(0), default=None)
        if queue is None:
            release(next(iter(held_back)))
        while queue:
            unit = guide[heapq.heappop(queue) % count]
            order.append(unit)
            for other in after[unit]:
                if group[other] != group[unit]:
                    awaited[group[other]] -= 1
                    if not awaited[group[other]]:
                        release(group[other])
                waiting[other] -= 1
                if not waiting[other]:
                    offer(other)
    return order[::-1] if backwards else order


def depths(problem: Problem, backwards: bool = False) -> list[int]:
    """By unit: the most units on a path that ends with it."""
    before, _ = _directed(problem, backwards)
    units = range(problem.unit_count)
    depth = [0] * len(units)
    for unit in reversed(units) if backwards else units:
        depth[unit] = 1 + max(map(depth.__getitem__, before[unit]), default=0)
    return depth


def level_order(problem: Problem, backwards: bool) -> list[int]:
    """Parallel branches advance together, so that their like units can share a step."""
    depth = depths(problem, backwards)
    return sorted(range(len(depth)), key=depth.__getitem__, reverse=backwards)


def random_depth_first(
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


def depth_first_order(problem: Problem, variant: int = 0) -> list[int]:
    """One branch after another, which keeps few tensors live.

    Side inputs come just before their first use, and dead ends just after their last input.
    Variant 0 takes the deepest branch first, 1 the shallowest, and the others shuffle them.
    """
    predecessors, successors = problem.predecessors, problem.successors
    count, depth = problem.unit_count, depths(problem)
    sinks = sorted((u for u in range(count) if not successors[u]), key=lambda u: -depth[u])
    on_trunk = [False] * count
    on_trunk[sinks[0]] = True
    for unit in reversed(range(count)):
        if on_trunk[unit]:
            for other in predecessors[unit]:
                on_trunk[other] = True
    rng = random.Random(variant)

    def last_to_first(units: Sequence[int]) -> Sequence[int]:
        if len(units) < 2:
            return units
        if variant == 0:
            return sorted(units, key=lambda u: (depth[u], -u))
        if variant == 1:
            side = max(depth[u] for u in units) - _SHUFFLED_DEPTH
            return sorted(units, key=lambda u: (depth[u] > side, -depth[u], u))
        return sorted(units, key=lambda u: depth[u] + rng.random() * _SHUFFLED_DEPTH)

    waiting = [len(before) for before in predecessors]
    done = [False] * count
    order = []
    stack = sinks[::-1]
    while stack:
        unit = stack[-1]
        if done[unit]:
            stack.pop()
        elif waiting[unit]:
            stack += last_to_first([other for other in predecessors[unit] if not done[other]])
        else:
            done[stack.pop()] = True
            order.append(unit)
            for after in reversed(successors[unit]):
                waiting[after] -= 1
                if not waiting[after] and not on_trunk[after]:
                    stack.append(after)
    return order


def longest_tail_first(tails: Sequence[float]) -> list[int]:
    """The unit with the longest way to go comes first."""
    return sorted(range(len(tails)), key=lambda unit: -tails[unit])


def positions(order: Sequence[int]) -> list[int]:
    position = [0] * len(order)
    for index, unit in enumerate(order):
        position[unit] = index
    return position


def live_across(problem: Problem, order: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """By cut, from 0 to the number of units: the sizes written before it and read after it."""
    position = positions(order)
    live = [0] * (len(order) + 1)
    for size, producer, readers in zip(sizes, problem.producer, problem.consumers, strict=True):
        if readers and producer != MODEL_INPUT:
            live[position[producer] + 1] += size
            live[max([position[reader] for reader in readers]) + 1] -= size
    return list(accumulate(live))


def _directed(
    problem: Problem, backwards: bool
) -> tuple[Sequence[Sequence[int]], Sequence[Sequence[int]]]:
    if backwards:
        return problem.successors, problem.predecessors
    return problem.predecessors, problem.successors
