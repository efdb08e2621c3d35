"""What a schedule is charged, in the form that every search here minimises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    @classmethod
    def of(cls, problem: Problem, objective: str) -> Tariff:
        return cls(
            problem.energy if objective == "energy" else problem.time,
            [device.launch_us for device in problem.devices],
            [device.us_per_byte for device in problem.devices],
        )

    def preferring_fewer_steps(self, typical_cost: float) -> Tariff:
        tie = max(typical_cost * _TIE, 1e-200)
        return replace(self, launch=[launch + tie for launch in self.launch])
