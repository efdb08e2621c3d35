"""The best schedule so far that keeps every limit."""

from __future__ import annotations

import math

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import keeps_limits
from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Problem


class Incumbent:
    def __init__(self, problem: Problem, options: PlanOptions) -> None:
        self._problem, self._options = problem, options
        self.priced: Priced | None = None
        self.cost = math.inf

    def offer(self, priced: Priced) -> bool:
        """False if it would have been the best, but breaks a limit."""
        cost = priced.cost(self._options.objective)
        if self.priced is not None and math.isclose(cost, self.cost, rel_tol=1e-12):
            better = (len(priced.steps), cost) < (len(self.priced.steps), self.cost)
        else:
            better = cost < self.cost
        if better:
            if not keeps_limits(self._problem, priced, self._options):
                return False
            self.priced, self.cost = priced, cost
        return True
