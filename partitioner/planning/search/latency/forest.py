"""A quick bound: the exact optimum of the graph thinned out to a forest."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.tariff import Tariff

_ROOT = -1


def forest_bound(
    problem: Problem, tariff: Tariff, path_from: int | None = None
) -> tuple[float, list[int]]:
    """The bound, and the device of each unit in the forest's optimum.

    Each unit keeps one successor, and pays for the tensors between them if their devices differ.
    Launches are counted along one path only, where every change of device is a new step. With
    `path_from` it starts at that unit, whose own launch is not counted.
    """
    count, size, rates = problem.unit_count, problem.tensor_bytes, tariff.per_byte
    if not count:
        return 0.0, []
    parent, worst = _forest(problem, tariff)
    on_path = set(_path(parent, worst if path_from is None else path_from))
    subtree = [list(row) for row in tariff.compute]
    for tensor, unit in enumerate(problem.producer):
        if unit == MODEL_INPUT and problem.consumers[tensor]:
            _charge(subtree[problem.consumers[tensor][0]], rates, size[tensor])
        elif unit != MODEL_INPUT and problem.is_output[tensor]:
            _charge(subtree[unit], rates, size[tensor])
    if path_from is None:
        _charge(subtree[worst], tariff.launch, 1)
    no_launch = [0.0] * len(rates)
    bound = 0.0
    # By unit: where it goes if it leaves its parent, and the parent's devices that it leaves.
    placement, leaves = [0] * count, [0] * count
    for unit, costs in enumerate(subtree):
        if parent[unit] == _ROOT:
            bound += min(costs)
            placement[unit] = costs.index(min(costs))
            continue
        read = written = 0
        for tensor in problem.writes[unit]:
            if len(problem.writes[unit]) == 1 or parent[unit] in problem.consumers[tensor]:
                read += size[tensor]
                written += 0 if problem.is_output[tensor] else size[tensor]
        apart = [cost + rate * written for cost, rate in zip(costs, rates, strict=True)]
        least, above = min(apart), subtree[parent[unit]]
        placement[unit] = apart.index(least)
        for device, launch in enumerate(tariff.launch if unit in on_path else no_launch):
            cut = least + rates[device] * read + launch
            if cut < costs[device]:
                above[device] += cut
                leaves[unit] |= 1 << device
            else:
                above[device] += costs[device]
    for unit in reversed(range(count)):
        if parent[unit] != _ROOT and not leaves[unit] >> placement[parent[unit]] & 1:
            placement[unit] = placement[parent[unit]]
    return bound, placement


def _charge(costs: list[float], rates: Sequence[float], amount: int) -> None:
    for device, rate in enumerate(rates):
        costs[device] += rate * amount


def _forest(problem: Problem, tariff: Tariff) -> tuple[list[int], int]:
    """Each unit's successor on its most troubled path, and where the worst path of all starts.

    A path is troubled if it is long, and much more so if its units disagree on the best device.
    """
    count = problem.unit_count
    favourite = [row.index(min(row)) for row in tariff.compute]
    parent, trouble = [_ROOT] * count, [0] * count
    for unit in reversed(range(count)):
        for successor in problem.successors[unit]:
            ahead = trouble[successor] + (1 if favourite[successor] == favourite[unit] else 10)
            if ahead > trouble[unit]:
                parent[unit], trouble[unit] = successor, ahead
    return parent, trouble.index(max(trouble))


def _path(parent: Sequence[int], unit: int) -> list[int]:
    path = []
    while unit != _ROOT:
        path.append(unit)
        unit = parent[unit]
    return path


def main_path(problem: Problem, tariff: Tariff) -> list[int]:
    """A path that is likely to pass through many steps."""
    return _path(*_forest(problem, tariff))
