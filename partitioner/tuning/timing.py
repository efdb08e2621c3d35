"""Times several things in turns, so that whatever else the machine does falls on all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Generic, TypeVar

from partitioner.errors import describe
from partitioner.plan.options import Progress

Key = TypeVar("Key")

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 100
_RUNS_PER_TURN = 3
# Caches are cold when a turn begins, and the last runtime's threads still spin.
_SETTLE_S = 0.002
# A longer run drowns those effects, and is its own turn.
_LONG_RUN_S = 0.25
# A machine's speed drifts over seconds, and not for all runtimes alike, so a brief lead of less
# than this proves little. Such a race may take this many times as long.
_CLOSE, _OVERTIME = 0.25, 4


@dataclass(frozen=True)
class TurnTiming:
    # The median over the turns, of each turn's median run.
    us: float
    # Half the turns' interquartile range, as a share of the median.
    noise: float


# Its released name.
Timing = TurnTiming


def time_in_turns(
    jobs: Mapping[Key, Callable[[], object]],
    seconds: float,
    progress: Progress | None = None,
    passes: Iterable[Sequence[Key]] | None = None,
    *,
    race: bool = False,
) -> tuple[dict[Key, TurnTiming], dict[Key, str]]:
    """The timings, and apart from them the jobs that raised, each with its cause.

    Each job has turns of its own, unless `passes` groups those that run one after another. A job
    that is repeated alone finds its data in the caches, as a step of a plan would not.
    In a `race`, timing goes on for longer while the two fastest are close.
    """
    timer = _Timer(dict(jobs))
    groups = [[key] for key in jobs] if passes is None else list(passes)
    samples: dict[Key, list[float]] = {key: [] for key in jobs}
    for keys in groups:  # the first run of all allocates, and may compile
        timer.run(keys)
    started = perf_counter()
    for done in range(1, _MOST_ROUNDS + 1):
        # Alternating, so that no job always follows the same one.
        for keys in groups[:: 1 if done % 2 else -1]:
            for key, taken in timer.turn(keys).items():
                samples[key].append(taken)
        share = min(done / _LEAST_ROUNDS, (perf_counter() - started) / seconds)
        if progress:
            progress(min(share, 1.0))
        overtime = race and share < _OVERTIME and _is_close([samples[key] for key in timer.jobs])
        if share >= 1 and not overtime:
            break
    return {key: _summary(samples[key]) for key in timer.jobs}, timer.failures


class _Timer(Generic[Key]):
    def __init__(self, jobs: dict[Key, Callable[[], object]]) -> None:
        self.jobs = jobs
        self.failures: dict[Key, str] = {}

    def turn(self, keys: Sequence[Key]) -> dict[Key, float]:
        settled = perf_counter() + _SETTLE_S
        first = self.run(keys)
        if not first or sum(first.values()) > _LONG_RUN_S:
            return first
        while perf_counter() < settled and self.run(keys):
            pass
        runs = [self.run(keys) for _ in range(_RUNS_PER_TURN)]
        return {key: statistics.median(run[key] for run in runs) for key in runs[-1]}

    def run(self, keys: Sequence[Key]) -> dict[Key, float]:
        """The seconds that each took. One that raises is out from then on."""
        taken = {}
        for key in filter(self.jobs.__contains__, keys):
            job, start = self.jobs[key], perf_counter()
            try:
                job()
                taken[key] = perf_counter() - start
            except Exception as error:
                self.failures[key] = describe(error)
                del self.jobs[key]
        return taken


def _is_close(samples: Sequence[Sequence[float]]) -> bool:
    medians = sorted(map(statistics.median, samples))
    return len(medians) > 1 and medians[1] < medians[0] * (1 + _CLOSE)


def _summary(turns: list[float]) -> TurnTiming:
    low, median, high = statistics.quantiles(turns, n=4, method="inclusive")
    return TurnTiming(median * 1e6, (high - low) / 2 / median if median else 0.0)
