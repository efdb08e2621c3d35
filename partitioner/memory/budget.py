"""A limit on work that, unlike one on time, gives the same result on every machine."""

from __future__ import annotations

from dataclasses import dataclass

# Each routine charges by its loop counts and array lengths, weighted so that a unit takes roughly
# a microsecond.
WORK_PER_EFFORT = 12_000_000


@dataclass(slots=True)
class WorkBudget:
    left: float

    def spend(self, work: float) -> None:
        self.left -= work

    @property
    def spent(self) -> bool:
        return self.left <= 0
