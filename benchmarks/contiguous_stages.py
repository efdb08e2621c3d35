"""The usual way to make a pipeline, as a baseline: cut one order into a stage for each device."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.orders import depth_first_order, positions


def contiguous_period_us(problem: Problem) -> float:
    """The least period over the model's own order and a depth-first one.

    With best[S][j] the least period of the first j units on the devices S, each with one stage:

        best[S][j] = min over d in S and i ≤ j of max(best[S − d][i], stage[d][i, j])
    """
    devices, periods = range(len(problem.devices)), []
    for order in range(problem.unit_count), depth_first_order(problem):
        stage = _stage_times(problem, order)
        best = {frozenset[int](): np.array([0.0] + [np.inf] * len(order))}
        for size in devices:
            for chosen in map(frozenset, itertools.combinations(devices, size + 1)):
                ways = [np.maximum(best[chosen - {d}][:, None], stage[d]) for d in chosen]
                best[chosen] = np.min(ways, axis=(0, 1))
        periods.append(float(best[frozenset(devices)][-1]))
    return min(periods)


def _stage_times(problem: Problem, order: Sequence[int]) -> list[NDArray[np.float64]]:
    """By device, then i and j: the time of a step that runs `order[i:j]`."""
    position, count = positions(order), len(order)
    crossing = np.zeros((count + 1, count + 1))
    for tensor, size in enumerate(problem.tensor_bytes):
        writer = problem.producer[tensor]
        written = -1 if writer == MODEL_INPUT else position[writer]
        uses = [written, *sorted(position[reader] for reader in problem.consumers[tensor])]
        for previous, read in itertools.pairwise(uses):
            crossing[previous + 1 : read + 1, read + 1 :] += size
        last = count if problem.is_output[tensor] else uses[-1]
        crossing[: written + 1, written + 1 : last + 1] += size
    stages = []
    for device, terms in enumerate(problem.devices):
        stage = np.full_like(crossing, np.inf)
        times = [problem.time[unit][device] for unit in order]
        for first in range(count):
            stage[first, first + 1 :] = np.cumsum(times[first:])
        stage += terms.launch_us + terms.us_per_byte * crossing
        np.fill_diagonal(stage, 0)
        stages.append(stage)
    return stages
