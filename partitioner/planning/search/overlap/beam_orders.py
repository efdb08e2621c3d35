"""The order of each turn's beam search. Fresh ones alternate with the best schedule's."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

from partitioner.planning.pricing import Priced, Schedule, Step, schedule_of
from partitioner.planning.search.orders import (
    depth_first_order,
    longest_tail_first,
    order_of,
    random_depth_first,
)
from partitioner.planning.search.overlap.list_scheduling import mean_times
from partitioner.planning.search.overlap.tables import Tables

_JITTER = 0.7


class BeamOrder(NamedTuple):
    order: list[int]
    # By position: the best schedule's device and whether its step begins there; or nothing.
    guide: Sequence[tuple[int, bool]] = ()


class BeamOrders:
    def __init__(self, tables: Tables, rng: random.Random) -> None:
        self._tables, self._problem, self._rng = tables, tables.problem, rng
        self._first = depth_first_order(tables.problem)
        # The Lagrangian subproblem's schedule: it groups units well, but may not balance devices.
        self.relaxed: Schedule | None = None

    def depth_first(self, variant: int) -> list[int]:
        return depth_first_order(self._problem, variant) if variant else self._first

    def for_makespan(self, turn: int, best: Priced | None) -> BeamOrder:
        rng = self._rng
        if turn % 2 and best is not None:
            if turn % 4 == 3:
                return self._guided(self._by_start(best), schedule_of(best))
            # Any moment within each step gives an order of the steps that costs the same.
            keys = [step.start_us + rng.random() * step.time_us for step in best.steps]
            return self._step_by_step(best, keys)
        if turn % 4 == 2:
            return BeamOrder(self.depth_first(turn // 8))
        lengths = mean_times(self._tables)
        if turn:
            lengths = [length * rng.lognormvariate(0, _JITTER) for length in lengths]
        return BeamOrder(longest_tail_first(self._tables.longest_tails(lengths)))

    def for_period(self, turn: int, best: Priced | None) -> BeamOrder:
        if turn % 2 and best is not None:
            keys: list[float] = []
            for index, step in enumerate(best.steps):
                key = index + (self._rng.expovariate(0.5) if turn > 1 else 0)
                keys.append(max([key, *(keys[writer] for writer in step.depends_on)]))
            return self._step_by_step(best, keys)
        if turn == 2 and self.relaxed is not None:
            return BeamOrder(order_of(self.relaxed))
        return BeamOrder(self.depth_first(turn // 4))

    def _step_by_step(self, best: Priced, keys: list[float]) -> BeamOrder:
        steps = schedule_of(best)
        steps = [steps[index] for index in sorted(range(len(steps)), key=keys.__getitem__)]
        groups = [step.units for step in steps]
        order = random_depth_first(self._problem, groups, self._rng, self._rng.random() < 0.5)
        return self._guided(order, steps)

    def _by_start(self, best: Priced) -> list[int]:
        starts = {}
        for step in best.steps:
            clock = step.start_us
            for unit in step.units:
                starts[unit] = min(clock, step.start_us + step.time_us)
                clock += self._problem.time[unit][step.device]
        return sorted(starts, key=starts.__getitem__)

    def _guided(self, order: list[int], steps: Sequence[Step]) -> BeamOrder:
        """Devices of a kind are renamed, so that they come into use in their listed order."""
        step_of = {unit: index for index, step in enumerate(steps) for unit in step.units}
        unused = [kind[::-1] for kind in self._tables.kinds]
        names: dict[int, int] = {}
        latest: dict[int, int] = {}
        guide = []
        for unit in order:
            device = steps[step_of[unit]].device
            if device not in names:
                names[device] = unused[self._tables.kind_of[device]].pop()
            guide.append((names[device], latest.get(device) != step_of[unit]))
            latest[device] = step_of[unit]
        return BeamOrder(order, guide)
