"""Runnable orders of the units, along which the searches cut."""

from __future__ import annotations

import random
from collections.abc import Sequence

from partitioner.planning.problem import MODEL_INPUT, Problem

# Branches whose depths differ by less than this may change places in a shuffled order.
_SHUFFLED_DEPTH = 12


def branch_order(problem: Problem, variant: int = 0) -> list[int]:
    """One branch after another, which keeps few tensors live.

    Side inputs come just before their first use, and dead ends just after their last input.
    Variant 0 takes the deepest branch first, 1 the shallowest, and the others shuffle them.
    """
    predecessors, successors = problem.predecessors, problem.successors
    count = problem.unit_count
    depth = [0] * count
    for unit, before in enumerate(predecessors):
        depth[unit] = 1 + max([depth[other] for other in before], default=0)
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


def urgent_order(tails: Sequence[float]) -> list[int]:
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
    for cut in range(1, len(live)):
        live[cut] += live[cut - 1]
    return live
