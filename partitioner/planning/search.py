"""The `search` strategy: the least cost under the objective."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.errors import NoPlan
from partitioner.planning.bounds import PARALLEL_OBJECTIVES
from partitioner.planning.cost import Priced, price
from partitioner.planning.limits import broken_limit
from partitioner.planning.options import PlanOptions
from partitioner.planning.parallel import search_parallel
from partitioner.planning.problem import Problem
from partitioner.planning.sequential.tariff import Tariff
from partitioner.planning.sequential.unlimited import least_cost
from partitioner.planning.sequential.work import Work


@dataclass(frozen=True, slots=True)
class Outcome:
    priced: Priced
    lower_bound: float


def search(problem: Problem, options: PlanOptions, seeds: Sequence[Priced] = ()) -> Outcome:
    """The best schedule found that keeps every limit, never worse than a seed that does."""
    work = Work(
        options.effort * (1e6 + 1000 * min(problem.unit_count, 3000) + 100 * problem.unit_count),
        options.progress,
    )
    steps, bound = least_cost(problem, Tariff.of(problem, options.objective), [], work)
    seeds = [price(problem, steps), *seeds]
    if options.objective in PARALLEL_OBJECTIVES:
        best, bound = search_parallel(problem, options, seeds)
    else:
        feasible = [seed for seed in seeds if broken_limit(problem, seed, options) is None]
        best = min(feasible, key=lambda p: (p.cost(options.objective), len(p.steps)), default=None)
    if best is None:
        raise NoPlan("no plan within the limits was found, but one may exist")
    return Outcome(best, min(bound, best.cost(options.objective)))
