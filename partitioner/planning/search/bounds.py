"""Lower bounds: no valid plan costs less."""

from __future__ import annotations

from partitioner.plan.options import PlanOptions
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.forest import forest_bound
from partitioner.planning.search.latency.tariff import Tariff
from partitioner.planning.search.overlap import parallel_bound

PARALLEL_OBJECTIVES = ("makespan", "throughput")


def lower_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    if options.objective in PARALLEL_OBJECTIVES:
        return parallel_bound(problem, options)
    return forest_bound(problem, Tariff.of(problem, options.objective))[0]
