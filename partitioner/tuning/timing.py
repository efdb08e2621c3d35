"""Times several things in turns, so that whatever else the machine does falls on all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

from partitioner.planning.options import Progress
from partitioner.runtime.program import describe

Key = TypeVar("Key")

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 100
_RUNS_PER_TURN = 3
# Caches are cold when a turn begins, and the last runtime's threads still spin.
_SETTLE_S = 0.002
# A longer run drowns those effects, and is its own turn.
_LONG_RUN_S = 0.25


@dataclass(frozen=True)
class Timing:
    # The median over the turns, of each turn's fastest run.
    us: float
    # Half the turns' interquartile range, as a share of the median.
    noise: float


def time_in_turns(
    jobs: Mapping[Key, Callable[[], object]], seconds: float, progress: Progress | None = None
) -> tuple[dict[Key, Timing], dict[Key, str]]:
    """The timings, and apart from them the jobs that raised, each with its cause."""
    samples: dict[Key, list[float]] = {key: [] for key in jobs}
    failures: dict[Key, str] = {}
    started = perf_counter()
    for done in range(1, _MOST_ROUNDS + 1):
        # Alternating, so that no job always follows the same one.
        for key in list(samples)[:: 1 if done % 2 else -1]:
            try:
                samples[key].append(_turn(jobs[key], is_first=done == 1))
            except Exception as error:
                failures[key] = describe(error)
                del samples[key]
        share = min(done / _LEAST_ROUNDS, (perf_counter() - started) / seconds)
        if progress:
            progress(min(share, 1.0))
        if share >= 1:
            break
    return {key: _summary(turns) for key, turns in samples.items()}, failures


def _turn(job: Callable[[], object], is_first: bool) -> float:
    if is_first:  # the first run of all allocates, and may compile
        job()
    settled = perf_counter() + _SETTLE_S
    if (first := _seconds(job)) > _LONG_RUN_S:
        return first
    while perf_counter() < settled:
        job()
    return min(_seconds(job) for _ in range(_RUNS_PER_TURN))


def _seconds(job: Callable[[], object]) -> float:
    start = perf_counter()
    job()
    return perf_counter() - start


def _summary(turns: list[float]) -> Timing:
    low, median, high = statistics.quantiles(turns, n=4, method="inclusive")
    return Timing(median * 1e6, (high - low) / 2 / median if median else 0.0)
