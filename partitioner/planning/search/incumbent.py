"""The best schedule so far that keeps every limit."""

from __future__ import annotations

import math

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import keeps_limits
from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Problem

# Costs this close differ by the order of their additions alone.
ROUNDING = 1e-12


class Incumbent:
    def __init__(self, problem: Problem, options: PlanOptions) -> None:
        self._problem, self._options = problem, options
        self.priced: Priced | None = None
        self.cost = math.inf

    def beaten_by(self, cost: float, steps: int) -> bool:
        """Among equal costs, fewer steps win."""
        if self.priced is None or not math.isclose(cost, self.cost, rel_tol=ROUNDING):
            return cost < self.cost
        return steps < len(self.priced.steps)

    def offer(self, priced: Priced) -> bool:
        """Keeps it if it is better. False if it would have been kept but for a limit."""
        cost = priced.cost(self._options.objective)
        if not self.beaten_by(cost, len(priced.steps)):
            return True
        if not keeps_limits(self._problem, priced, self._options):
            return False
        self.priced, self.cost = priced, cost
        return True


def as_good_as(cost: float, other: float) -> bool:
    """At most the other, but for rounding."""
    return cost <= other * (1 + 1e-9)
