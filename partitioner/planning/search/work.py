"""Counts work, so that a plan never depends on how fast the machine is."""

from __future__ import annotations

from partitioner.plan.options import Progress

_REPORTS = 200


class Work:
    """One unit is roughly a microsecond of the interpreter's time."""

    def __init__(self, budget: float, progress: Progress | None = None) -> None:
        self.budget = budget
        self.spent = 0.0
        self._progress = progress
        self._next_report = 0.0

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def spend(self, amount: float) -> None:
        self.spent += amount
        if self._progress is not None and self.spent >= self._next_report:
            self._next_report = self.spent + self.budget / _REPORTS
            self._progress(min(self.spent / self.budget, 0.99))

    def share(self, fraction: float, at_least: float = 0.0) -> Work:
        """A budget of its own for one stage, whose spending counts here too."""
        return _Share(self, max(self.left * fraction, at_least))


class _Share(Work):
    def __init__(self, whole: Work, budget: float) -> None:
        super().__init__(budget)
        self._whole = whole

    def spend(self, amount: float) -> None:
        self.spent += amount
        self._whole.spend(amount)
