"""What the user asks of the planner."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

from partitioner.errors import InvalidInput, suggest

STRATEGIES = ("search", "nnapi", "priority", "host")
BASELINES = STRATEGIES[1:]
# Each objective, and the figure of the estimate that it minimises.
OBJECTIVES = {
    "latency": "latency_us",
    "makespan": "makespan_us",
    "throughput": "period_us",
    "energy": "energy",
}
PREFERENCES = {
    "fast-single-answer": "latency",
    "sustained-speed": "throughput",
    "low-power": "energy",
}
MAX_EFFORT = 1000.0
# For the weight or the rate of one of several models.
LEAST_FACTOR, MOST_FACTOR = 1e-6, 1e9

# Told the share of the work done, from 0 to 1. It may raise to cancel planning.
Progress = Callable[[float], None]


def share_of(progress: Progress | None, start: float, end: float) -> Progress | None:
    """For a part of the work, which counts from 0 to 1 on its own."""
    return progress and (lambda done: progress(start + (end - start) * done))


class PlanKeywords(TypedDict, total=False):
    """The fields of PlanOptions, for functions that take them as keywords."""

    strategy: str
    objective: str
    relaxed: bool
    pins: Mapping[str, str]
    effort: float
    pool_limit: int | None
    deadline_us: float | None
    progress: Progress | None
    state: Mapping[str, str] | None
    context: int | None


@dataclass(frozen=True)
class PlanOptions:
    strategy: str = "search"
    objective: str = "latency"
    relaxed: bool = False
    # Device by operation name; these outrank the pins in the model.
    pins: Mapping[str, str] = field(default_factory=dict)
    # A multiple of the default amount of work. Work is counted, never timed.
    effort: float = 1.0
    pool_limit: int | None = None
    deadline_us: float | None = None
    progress: Progress | None = field(default=None, compare=False)
    # The output that feeds each of these inputs at the next run. None recognises a decoder's cache.
    state: Mapping[str, str] | None = None
    # Plans a decoder for generating: the most tokens, the prompt's included.
    context: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "objective", PREFERENCES.get(self.objective, self.objective))
        if self.strategy not in STRATEGIES:
            raise InvalidInput(
                f"unknown strategy {self.strategy!r}{suggest(self.strategy, STRATEGIES)}"
            )
        if self.objective not in OBJECTIVES:
            nearest = suggest(self.objective, [*OBJECTIVES, *PREFERENCES])
            raise InvalidInput(f"unknown objective {self.objective!r}{nearest}")
        if self.state is not None and not (
            isinstance(self.state, Mapping)
            and all(isinstance(name, str) for pair in self.state.items() for name in pair)
        ):
            raise InvalidInput(f"state gives outputs by input, by name, not {self.state!r:.80}")
        if self.context is not None and not (isinstance(self.context, int) and self.context >= 2):
            raise InvalidInput(f"the context must be 2 tokens or more: {self.context!r:.40}")
        if not 0 < self.effort <= MAX_EFFORT:
            raise InvalidInput(f"effort must be above 0 and at most {MAX_EFFORT:g}: {self.effort}")
        if self.pool_limit is not None and self.pool_limit < 0:
            raise InvalidInput(f"the pool limit cannot be negative: {self.pool_limit}")
        if self.deadline_us is not None:
            if not 0 <= self.deadline_us < math.inf:
                raise InvalidInput(f"the deadline must be 0 or more: {self.deadline_us}")
            if self.objective not in ("energy", "latency"):
                raise InvalidInput(
                    "a deadline asks for the least energy within a latency, and cannot go with "
                    f"the objective {self.objective!r}"
                )
            object.__setattr__(self, "objective", "energy")


def during(options: PlanOptions, start: float, end: float) -> PlanOptions:
    """For one stage, whose progress fills only a part of the bar."""
    return replace(options, progress=share_of(options.progress, start, end))


def for_bodies(options: PlanOptions) -> PlanOptions:
    """The controller runs a body's steps in turn, and a deadline is the outermost plan's."""
    objective = "energy" if options.objective == "energy" else "latency"
    return replace(options, objective=objective, deadline_us=None)


def figure_of(objective: str) -> str:
    """What the objective minimises, as a report names it."""
    return OBJECTIVES[objective].removesuffix("_us")
