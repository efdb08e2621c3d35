"""A step's cost as coefficients, so that latency, energy and a Lagrangian share one search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from partitioner.planning.pricing import Priced, PricedStep
from partitioner.planning.problem import Problem

# Well above the rounding of a sum, and far below any difference in cost that matters.
_TIE = 1e-13


@dataclass(frozen=True, slots=True)
class CostFunction:
    """A step costs `launch + per_byte × crossing bytes + Σ compute`, and a schedule the sum."""

    # By unit, then device; infinite where the device refuses.
    compute: Sequence[Sequence[float]]
    # By device: for each step, and for each byte that enters or leaves one.
    launch: Sequence[float]
    per_byte: Sequence[float]
    # The part of each launch that is there only to break ties.
    tie: float = 0.0

    @classmethod
    def of(cls, problem: Problem, objective: str) -> CostFunction:
        return cls(
            problem.energy if objective == "energy" else problem.time,
            [device.launch_us for device in problem.devices],
            [device.us_per_byte for device in problem.devices],
        )

    def preferring_fewer_steps(self, typical_cost: float) -> CostFunction:
        tie = max(typical_cost * _TIE, 1e-200)
        return replace(self, launch=[launch + tie for launch in self.launch], tie=tie)

    def cost_of(self, problem: Problem, priced: Priced) -> float:
        return sum(self.cost_of_step(problem, step) for step in priced.steps)

    def cost_of_step(self, problem: Problem, step: PricedStep) -> float:
        moved = sum(map(problem.tensor_bytes.__getitem__, [*step.inputs, *step.outputs]))
        compute = sum(self.compute[unit][step.device] for unit in step.units)
        return self.launch[step.device] + self.per_byte[step.device] * moved + compute

    def plus(self, other: CostFunction, times: float) -> CostFunction:
        def mixed(own: Sequence[float], others: Sequence[float]) -> Sequence[float]:
            if not any(others):
                return own
            return [a + times * b for a, b in zip(own, others, strict=True)]

        return CostFunction(
            list(map(mixed, self.compute, other.compute)),
            mixed(self.launch, other.launch),
            mixed(self.per_byte, other.per_byte),
        )

    def dearest(self, problem: Problem) -> float:
        """More than any schedule costs."""
        moved = sum(problem.tensor_bytes[t] for ts in (*problem.reads, *problem.writes) for t in ts)
        compute = sum(max(cost for cost in row if cost < math.inf) for row in self.compute)
        return 1.001 * (compute + len(self.compute) * max(self.launch) + moved * max(self.per_byte))
