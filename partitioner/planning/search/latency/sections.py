"""The relaxation of a long graph, one section at a time.

A linear program takes more than linear time, but the bounds of sections add up: each pays only for
its own units, the tensors within it, and the launches along its stretch of one path.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.cycles import Edge
from partitioner.planning.search.latency.forest import forest_bound, main_path
from partitioner.planning.search.latency.relaxation import Relaxed, relaxed_plans
from partitioner.planning.search.latency.tariff import Tariff
from partitioner.planning.search.latency.work import Work


def relaxed_by_section(problem: Problem, tariff: Tariff, length: int, work: Work) -> Relaxed:
    """What the work does not stretch to is bounded as a forest, and left out of the placement."""
    path, count = main_path(problem, tariff), problem.unit_count
    crossing = _bytes_crossing(problem)
    work.spend(4 * count)
    bound, first, dearest = 0.0, 0, 0.0
    placement: list[int] = []
    joined: list[Edge] = []
    while first < count and work.left > dearest / 2:
        ends = range(first + length // 2 + 1, first + length + 2)
        stop = count if ends[-1] >= count else min(ends, key=crossing.__getitem__)
        stretch = [u - first for u in path[bisect_left(path, first) : bisect_left(path, stop)]]
        if not stretch:
            break
        start, end = stretch[0] if first else None, stretch[-1] if stop < count else None
        spent = work.spent
        rounds = list(
            relaxed_plans(*_section(problem, tariff, range(first, stop)), work, start, end)
        )
        if not rounds or (work.left <= 0 and len(rounds) == 1):
            break
        dearest = max(dearest, work.spent - spent)
        bound += max(each.bound for each in rounds)
        placement += rounds[-1].placement
        joined += [(first + a, first + b) for a, b in rounds[-1].joined]
        first = stop
    if 0 < first < count:
        rest, rest_tariff = _section(problem, tariff, range(first, count))
        if first <= path[-1]:
            bound += forest_bound(rest, rest_tariff, path[bisect_left(path, first)] - first)[0]
        else:
            free = replace(rest_tariff, launch=[0.0] * len(tariff.launch))
            bound += forest_bound(rest, free)[0]
        work.spend(12 * (count - first))
    return Relaxed(bound, placement, joined)


def _bytes_crossing(problem: Problem) -> Sequence[int]:
    """By unit: the bytes written before it, and read by it or later."""
    change = [0] * (problem.unit_count + 1)
    for size, writer, readers in zip(
        problem.tensor_bytes, problem.producer, problem.consumers, strict=True
    ):
        if readers and writer != MODEL_INPUT:
            change[writer + 1] += size
            change[readers[-1] + 1] -= size
    return list(accumulate(change))


def _section(problem: Problem, tariff: Tariff, units: range) -> tuple[Problem, Tariff]:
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
    )
    return section, replace(tariff, compute=tariff.compute[part])
