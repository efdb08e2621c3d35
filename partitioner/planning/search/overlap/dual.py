"""Lagrangian duality: prices on each device's time, memory and steps, and the bound they give.

A weighted mean of the devices' loads is at most the largest, and a schedule within a limit loses
nothing by being charged for what it uses and refunded the whole limit. So the least priced cost,
less the refunds, is a bound for any prices. Cutting planes find the prices that make it highest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from partitioner.planning.search.overlap.tables import Floats, Tables

# The rows of an array of prices or of use. Its columns are kinds of device.
TIME, MEMORY, STEPS = range(3)
CLOSE_ENOUGH = 1e-4
# Rounding must never lift a bound over the optimum.
MARGIN = 1 - 1e-10
# Keeps the linear program bounded while no schedule seen keeps a limit.
_DEAREST_LIMIT = 100.0
_TOLERANCE = 1e-10


class Subproblem(NamedTuple):
    # What a schedule that is cheap at these prices uses.
    used: Floats
    # At these prices no schedule costs less.
    least: float


# Given prices. None if there is no schedule at all.
Oracle = Callable[[Floats], Subproblem | None]


class Dual:
    def __init__(self, tables: Tables, serial: bool) -> None:
        """With `serial`, the objective is at least the sum of all times, not just the largest."""
        kinds = tables.kinds
        # Times are scaled to about 1 for the linear program.
        self._scale = float((tables.time + tables.launch).min(axis=1).sum()) or 1.0
        # Rows turn what a schedule uses into times that bound it, then into shares of limits.
        rows = []
        for resource, limits in (
            (TIME, np.full(len(tables.launch), self._scale)),
            (MEMORY, tables.memory),
            (STEPS, tables.max_steps),
        ):
            for index, kind in enumerate(kinds):
                if limits[kind[0]] < math.inf:
                    rows.append(np.zeros((3, len(kinds))))
                    rows[-1][resource, index] = 1 / (len(kind) * (limits[kind[0]] or 1))
        if serial:
            rows[: len(kinds)] = [np.zeros((3, len(kinds)))]
            rows[0][TIME] = 1 / self._scale
        self._rows = np.array(rows)
        self._clocks = 1 if serial else len(kinds)
        self.even: Floats = (np.arange(len(rows)) < self._clocks) / self._clocks

    def maximise(
        self, oracle: Oracle, start: Floats, enough: float, go_on: Callable[[int], bool]
    ) -> tuple[Floats, float]:
        """The best multipliers found, and their bound. `go_on` is told the rounds so far."""
        best = trial = start
        highest, seen = -math.inf, []
        while True:
            answer = oracle(self.penalties(trial))
            value = self.bound(trial, answer)
            if value > highest:
                best, highest = trial, value
            if answer is None or len(self._rows) == 1 or highest >= enough:
                return best, highest
            seen.append((self._rows * answer.used).sum(axis=(1, 2)))
            target, ceiling = _best_multipliers(np.array(seen), self._clocks)
            if highest >= ceiling * self._scale * (1 - CLOSE_ENOUGH) or not go_on(len(seen)):
                return best, highest
            # Staying near the best so far damps the swings of plain cutting planes.
            trial = (target + 2 * best) / 3 if len(seen) % 5 else target

    def penalties(self, multipliers: Floats) -> Floats:
        penalties: Floats = (self._rows * multipliers[:, None, None]).sum(axis=0) * self._scale
        return penalties

    def bound(self, multipliers: Floats, answer: Subproblem | None) -> float:
        if answer is None:
            return math.inf
        value = answer.least * MARGIN - multipliers[self._clocks :].sum() * self._scale
        return float(value / max(1, multipliers[: self._clocks].sum()))


def _best_multipliers(seen: Floats, clocks: int) -> tuple[Floats, float]:
    """Maximise the least of `seen @ y`, less the multipliers of the limits.

    A row of `seen` holds a schedule's `clocks` times, of which the largest counts, then the share
    that it uses of each limit. The times' multipliers sum to at most 1.
    """
    count, width = seen.shape
    limits = width - clocks
    rows = count + 1 + limits
    # Columns: the least, the multipliers, the slacks, the right-hand side.
    tableau = np.zeros((rows + 1, 1 + width + rows + 1))
    tableau[:count, 0], tableau[:count, 1 : 1 + width] = 1, -seen
    tableau[count, 1 : 1 + clocks] = tableau[count, -1] = 1
    tableau[count + 1 : rows, 1 + clocks : 1 + width] = np.eye(limits)
    tableau[count + 1 : rows, -1] = _DEAREST_LIMIT
    tableau[:rows, 1 + width : -1] = np.eye(rows)
    tableau[-1, 0], tableau[-1, 1 + clocks : 1 + width] = -1, 1
    basis = np.arange(1 + width, 1 + width + rows)
    # Any multipliers give a sound bound, so stopping early on a cycle costs only tightness.
    for _ in range(10 * rows):
        entering = int(tableau[-1, :-1].argmin())
        column = tableau[:, entering].copy()
        candidates = np.flatnonzero(column[:rows] > _TOLERANCE)
        if column[-1] > -_TOLERANCE or not len(candidates):
            break
        leaving = candidates[(tableau[candidates, -1] / column[candidates]).argmin()]
        pivot = tableau[leaving] / column[leaving]
        tableau -= np.outer(column, pivot)
        tableau[leaving], basis[leaving] = pivot, entering
    solution = np.zeros(1 + width + rows)
    solution[basis] = tableau[:rows, -1]
    return solution[1 : 1 + width].clip(min=0), float(tableau[-1, -1])
