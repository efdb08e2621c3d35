"""The relaxation of a long graph, one section at a time.

A linear program takes more than linear time, but the bounds of sections add up: each pays only for
its own units, the tensors within it, and the launches along its stretch of one path.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.cycles import Edge
from partitioner.planning.search.latency.forest import forest_bound, main_path
from partitioner.planning.search.latency.lp_relaxation import FractionalPlan, relaxed_plans
from partitioner.planning.search.orders import live_across
from partitioner.planning.search.work import Work

# One more round of cycle inequalities multiplies a section's work by about this.
_GROWTH_PER_ROUND = 1.2
_MOST_SHRINKAGE = 6


def relaxed_by_section(
    problem: Problem, cost_fn: CostFunction, longest: int, work: Work
) -> FractionalPlan:
    """What the work does not stretch to is bounded as a forest, and left out of the placement.

    Short sections cost less for each unit, so they shrink until each keeps to its share of work.
    """
    path, count = main_path(problem, cost_fn), problem.unit_count
    crossing = live_across(problem, range(count), problem.tensor_bytes)
    work.spend(4 * count)
    bound, first, used, length = 0.0, 0, 0.0, longest
    placement: list[int] = []
    joined: list[Edge] = []
    while first < count and work.left > used / 2:
        ends = range(first + length // 2 + 1, first + length + 2)
        stop = count if ends[-1] >= count else min(ends, key=crossing.__getitem__)
        stretch = [u - first for u in path[bisect_left(path, first) : bisect_left(path, stop)]]
        if not stretch:
            if length == longest:
                break
            length = longest
            continue
        start, end = stretch[0] if first else None, stretch[-1] if stop < count else None
        # Half a section is kept in hand, so that the last one is not cut short.
        spent, fair_share = work.spent, work.left * (stop - first) / (count - first + length / 2)
        plans = relaxed_plans(*_section(problem, cost_fn, range(first, stop)), work, start, end)
        rounds = _within(plans, work, fair_share)
        if not rounds or (work.left <= 0 and len(rounds) == 1):
            break
        used = work.spent - spent
        length = min(longest, max(int(length * fair_share / used), longest // _MOST_SHRINKAGE, 1))
        bound += max(each.bound for each in rounds)
        placement += rounds[-1].placement
        joined += [(first + a, first + b) for a, b in rounds[-1].joined]
        first = stop
    if 0 < first < count:
        rest, rest_cost_fn = _section(problem, cost_fn, range(first, count))
        if first <= path[-1]:
            bound += forest_bound(rest, rest_cost_fn, path[bisect_left(path, first)] - first)[0]
        else:
            free = replace(rest_cost_fn, launch=[0.0] * len(cost_fn.launch))
            bound += forest_bound(rest, free)[0]
        work.spend(12 * (count - first))
    return FractionalPlan(bound, placement, joined)


def _within(plans: Iterator[FractionalPlan], work: Work, share: float) -> list[FractionalPlan]:
    """The first round gains by far the most, so later ones must leave each section its first."""
    rounds, spent = [], work.spent
    for plan in plans:
        rounds.append(plan)
        if (work.spent - spent) * _GROWTH_PER_ROUND > share:
            break
    return rounds


def _section(problem: Problem, cost_fn: CostFunction, units: range) -> tuple[Problem, CostFunction]:
    """A tensor belongs to the section that writes it, and a model input to the first to read it."""
    index: dict[int, int] = {}
    for unit in units:
        for tensor in problem.reads[unit]:
            if problem.producer[tensor] == MODEL_INPUT and problem.consumers[tensor][0] == unit:
                index[tensor] = len(index)
        for tensor in problem.writes[unit]:
            index[tensor] = len(index)
    part = slice(units.start, units.stop)
    section = replace(
        problem,
        members=problem.members[part],
        time=problem.time[part],
        energy=problem.energy[part],
        ratios=problem.ratios[part],
        reads=[tuple(index[t] for t in tensors if t in index) for tensors in problem.reads[part]],
        writes=[tuple(index[t] for t in tensors) for tensors in problem.writes[part]],
        weights=problem.weights[part],
        tensor_names=[problem.tensor_names[tensor] for tensor in index],
        tensor_bytes=[problem.tensor_bytes[tensor] for tensor in index],
        is_output=[problem.is_output[tensor] for tensor in index],
        poolable=[problem.poolable[tensor] for tensor in index],
        widest_bytes={},
        state_bytes={},
        new_state=frozenset(),
        accesses={},
    )
    return section, replace(cost_fn, compute=cost_fn.compute[part])
