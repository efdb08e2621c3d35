"""Kelley's cutting-plane model of a Lagrangian dual function, which both searches maximise.

Each schedule met gives a plane, `cost + subgradient · multipliers`, that lies over the function.
The model only proposes multipliers. Any that are not negative give a sound bound, which the caller
works out for itself, so nothing rests on the solver's tolerances.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from partitioner.planning.search.work import Work

# The lowest and highest value of each multiplier.
Box = Sequence[tuple[float, float]]


class Plane(NamedTuple):
    cost: float
    subgradient: Sequence[float]

    def at(self, multipliers: Sequence[float]) -> float:
        total: float = self.cost + sum(map(mul, multipliers, self.subgradient))
        return total


def model_value(planes: Sequence[Plane], multipliers: Sequence[float]) -> float:
    """The bound that the multipliers would give, if no schedule beat those met so far."""
    return min(plane.at(multipliers) for plane in planes)


class MasterProblem:
    """The model's highest point within a box. Planes may be added between solves."""

    def __init__(self, planes: Sequence[Plane], box: Box, convex: int = 0) -> None:
        """The first `convex` multipliers sum to 1, and their box must be from 0 to 1."""
        # Imported here because most graphs never need the solver, which is slow to load.
        from partitioner.planning.search.linear_program import LinearProgram

        self._lows, self._spans = [low for low, _ in box], [high - low for low, high in box]
        self._scale, self._origin = planes[0].cost or 1.0, model_value(planes, self._lows)
        self._program = LinearProgram()
        # Where each multiplier lies in its span. The slight cost keeps down one that gains nothing.
        self._shares = [self._program.column(1e-6) for _ in box]
        # The model's value is measured from that at the lows, so that it cannot be negative.
        self._value = self._program.column(-1.0, 1e12)
        if convex:
            self._program.one_of(self._shares[:convex])
        for plane in planes:
            self.add(plane)

    def add(self, plane: Plane) -> None:
        scale = self._scale
        terms = {k: -plane.subgradient[k] * self._spans[k] / scale for k in self._shares}
        terms[self._value] = 1.0
        self._program.at_most(terms, (plane.at(self._lows) - self._origin) / scale)

    def solve(self) -> list[float]:
        shares = self._program.solve(Work(1e5))[1] or [0.0] * len(self._shares)
        return [self._lows[k] + max(shares[k], 0.0) * self._spans[k] for k in self._shares]
