"""A quick bound: the exact optimum of the graph thinned out to a forest."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.cost_function import CostFunction

_ROOT = -1


def forest_bound(
    problem: Problem, cost_fn: CostFunction, path_from: int | None = None
) -> tuple[float, list[int]]:
    """The bound, and the device of each unit in the forest's optimum.

    Each unit keeps one successor, and pays for the tensors between them if their devices differ.
    Launches are counted along one path only, where every change of device is a new step. With
    `path_from` it starts at that unit, whose own launch is not counted.

    With best[u][d] the least cost of u's subtree when u runs on d, and c ranging over u's children:

        best[u][d] = compute[u][d] + Σ min(best[c][d], min over e of best[c][e] + hop(c, e, d))
    """
    count, size, rates = problem.unit_count, problem.tensor_bytes, cost_fn.per_byte
    if not count:
        return 0.0, []
    parent, longest = _forest(problem, cost_fn)
    on_path = set(_path(parent, longest if path_from is None else path_from))
    subtree = [list(row) for row in cost_fn.compute]
    for tensor, unit in enumerate(problem.producer):
        if unit == MODEL_INPUT and problem.consumers[tensor]:
            _charge(subtree[problem.consumers[tensor][0]], rates, size[tensor])
        elif unit != MODEL_INPUT and problem.is_output[tensor]:
            _charge(subtree[unit], rates, size[tensor])
    if path_from is None:
        _charge(subtree[longest], cost_fn.launch, 1)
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
        for device, launch in enumerate(cost_fn.launch if unit in on_path else no_launch):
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


def _forest(problem: Problem, cost_fn: CostFunction) -> tuple[list[int], int]:
    """Each unit's successor on its longest path, and where the longest of all starts.

    An edge is ten times as long if its units disagree on the best device.
    """
    count = problem.unit_count
    favourite = [row.index(min(row)) for row in cost_fn.compute]
    parent, length = [_ROOT] * count, [0] * count
    for unit in reversed(range(count)):
        for successor in problem.successors[unit]:
            ahead = length[successor] + (1 if favourite[successor] == favourite[unit] else 10)
            if ahead > length[unit]:
                parent[unit], length[unit] = successor, ahead
    return parent, length.index(max(length))


def _path(parent: Sequence[int], unit: int) -> list[int]:
    path = []
    while unit != _ROOT:
        path.append(unit)
        unit = parent[unit]
    return path


def main_path(problem: Problem, cost_fn: CostFunction) -> list[int]:
    """A path that is likely to pass through many steps."""
    return _path(*_forest(problem, cost_fn))
