"""Lower bounds: no valid plan costs less."""

from __future__ import annotations

from partitioner.plan.options import PlanOptions
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.forest import forest_bound

PARALLEL_OBJECTIVES = ("makespan", "throughput")


def lower_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    if options.objective in PARALLEL_OBJECTIVES:
        from partitioner.planning.search.overlap import overlap_bound  # most plans need none of it

        return overlap_bound(problem, options)
    return forest_bound(problem, CostFunction.of(problem, options.objective))[0]
