"""The Lagrangian dual of the period or makespan, over each device's time, memory and steps.

A weighted mean of the devices' loads is at most the largest, and a schedule within a limit loses
nothing if a multiple of its use less the limit is added. So the least such cost is a bound for any
multipliers. Scaled to a microsecond, a byte and a step, the multipliers are called penalties.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from partitioner.planning.search.cutting_planes import MasterProblem, Plane, model_value
from partitioner.planning.search.overlap.tables import Floats, Tables

# The rows of an array of penalties or of use. Its columns are kinds of device.
TIME, MEMORY, STEPS = range(3)
CLOSE_ENOUGH = 1e-4
# Rounding must never raise a bound over the optimum.
MARGIN = 1 - 1e-10
# Keeps the linear program bounded while no schedule seen keeps a limit.
_HIGHEST_MULTIPLIER = 100.0


class Subproblem(NamedTuple):
    # What a schedule that is cheap at these penalties uses.
    used: Floats
    # At these penalties no schedule costs less.
    least: float


# Given penalties. None if there is no schedule at all.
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
        self._loads = 1 if serial else len(kinds)
        self.even: Floats = (np.arange(len(rows)) < self._loads) / self._loads

    def maximise(
        self, oracle: Oracle, start: Floats, enough: float, go_on: Callable[[int], bool]
    ) -> tuple[Floats, float]:
        """The best multipliers found, and their bound. `go_on` is told the rounds so far."""
        loads, count = self._loads, len(self._rows)
        box = [(0.0, 1.0)] * loads + [(0.0, _HIGHEST_MULTIPLIER)] * (count - loads)
        best = trial = start
        highest, master, planes = -math.inf, None, list[Plane]()
        for rounds in itertools.count(1):
            answer = oracle(self.penalties(trial))
            value = self.bound(trial, answer)
            if value > highest:
                best, highest = trial, value
            if answer is None or count == 1 or highest >= enough or not go_on(rounds):
                break
            subgradient = (self._rows * answer.used).sum(axis=(1, 2))
            subgradient[loads:] -= 1
            planes.append(Plane(0.0, subgradient.tolist()))
            if master is None:
                master = MasterProblem(planes, box, convex=loads)
            else:
                master.add(planes[-1])
            target = master.solve()
            if highest >= model_value(planes, target) * self._scale * (1 - CLOSE_ENOUGH):
                break
            # In-out separation: staying near the best so far damps the swings of Kelley's method.
            trial = (target + 2 * best) / 3 if rounds % 5 else np.array(target)
        return best, highest

    def penalties(self, multipliers: Floats) -> Floats:
        penalties: Floats = (self._rows * multipliers[:, None, None]).sum(axis=0) * self._scale
        return penalties

    def bound(self, multipliers: Floats, answer: Subproblem | None) -> float:
        if answer is None:
            return math.inf
        value = answer.least * MARGIN - multipliers[self._loads :].sum() * self._scale
        return float(value / max(1, multipliers[: self._loads].sum()))
