"""What a schedule is charged, in the form that every search here minimises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from partitioner.planning.cost import Schedule, price
from partitioner.planning.problem import Problem

# Well above the rounding of a sum, and far below any difference in cost that matters.
_TIE = 1e-13


@dataclass(frozen=True, slots=True)
class Tariff:
    """Latency and energy differ only in their tariff, and so do the prices put on limits."""

    # By unit, then device; infinite where the device refuses.
    compute: Sequence[Sequence[float]]
    # By device: for each step, and for each byte that enters or leaves one.
    launch: Sequence[float]
    per_byte: Sequence[float]
    # The part of each launch that is there only to break ties.
    tie: float = 0.0

    @classmethod
    def of(cls, problem: Problem, objective: str) -> Tariff:
        return cls(
            problem.energy if objective == "energy" else problem.time,
            [device.launch_us for device in problem.devices],
            [device.us_per_byte for device in problem.devices],
        )

    def preferring_fewer_steps(self, typical_cost: float) -> Tariff:
        tie = max(typical_cost * _TIE, 1e-200)
        return replace(self, launch=[launch + tie for launch in self.launch], tie=tie)

    def cost_of(self, problem: Problem, schedule: Schedule) -> float:
        size = problem.tensor_bytes.__getitem__
        return sum(
            self.launch[step.device]
            + self.per_byte[step.device] * sum(map(size, [*step.inputs, *step.outputs]))
            + sum(self.compute[unit][step.device] for unit in step.units)
            for step in price(problem, schedule).steps
        )


def as_good_as(cost: float, other: float) -> bool:
    """At most the other, but for rounding."""
    return cost <= other * (1 + 1e-9)
