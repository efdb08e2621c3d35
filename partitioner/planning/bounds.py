"""Lower bounds: no valid plan costs less."""

from __future__ import annotations

from partitioner.planning.options import PlanOptions
from partitioner.planning.problem import Problem


def lower_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    costs = problem.energy if options.objective == "energy" else problem.time
    total = sum(map(min, costs))
    return total if options.objective in ("latency", "energy") else total / len(problem.devices)
