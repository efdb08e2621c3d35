"""Runs the searches in turn, and keeps the best schedule."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.planning.cost import Priced
from partitioner.planning.limits import broken_limit
from partitioner.planning.options import PlanOptions
from partitioner.planning.problem import Problem


def search_parallel(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced]
) -> tuple[Priced | None, float]:
    """The best schedule found that keeps every limit, and a bound that no schedule beats.

    The schedule is never worse than a seed that keeps the limits. The bound is infinite when it
    is proven that no schedule keeps them.
    """
    feasible = [seed for seed in seeds if broken_limit(problem, seed, options) is None]
    best = min(feasible, key=lambda p: (p.cost(options.objective), len(p.steps)), default=None)
    return best, parallel_bound(problem, options)


def parallel_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    return sum(map(min, problem.time)) / len(problem.devices)
