"""The `search` strategy: the least cost under the objective."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.errors import NoPlan
from partitioner.planning.bounds import lower_bound
from partitioner.planning.cost import Priced
from partitioner.planning.limits import broken_limit
from partitioner.planning.options import PlanOptions
from partitioner.planning.problem import Problem


@dataclass(frozen=True, slots=True)
class Outcome:
    priced: Priced
    lower_bound: float


def search(problem: Problem, options: PlanOptions, seeds: Sequence[Priced] = ()) -> Outcome:
    """The best schedule found that keeps every limit, never worse than a seed that does."""
    feasible = [seed for seed in seeds if broken_limit(problem, seed, options) is None]
    if not feasible:
        raise NoPlan("no plan within the limits was found, but one may exist")
    best = min(feasible, key=lambda seed: (seed.cost(options.objective), len(seed.steps)))
    return Outcome(best, lower_bound(problem, options))
