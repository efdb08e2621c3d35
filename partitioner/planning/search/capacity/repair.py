"""Makes a schedule that fits out of one whose steps have too many activations."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from partitioner.plan.options import PlanOptions
from partitioner.planning.activations import kept_bytes
from partitioner.planning.pricing import Priced, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search import orders
from partitioner.planning.search.capacity.recutting import cut_within, in_leanest_order
from partitioner.planning.search.incumbent import Incumbent, as_good_as
from partitioner.planning.search.latency.cost_function import CostFunction

# Cutting this many units takes a few tenths of a second.
_UNITS_TO_CUT = 4000
_PATIENCE_PER_CHOICE = 8


class Repair:
    def __init__(self, problem: Problem, options: PlanOptions, best: Incumbent) -> None:
        self._problem, self._best, self._effort = problem, best, options.effort
        self._cost_fn = CostFunction.of(problem, options.objective)
        self._capacities = {
            device: terms.capacity_bytes
            for device, terms in enumerate(problem.devices)
            if terms.capacity_bytes is not None
        }

    @cached_property
    def _ranks(self) -> list[list[int]]:
        return [orders.positions(orders.depth_first_order(self._problem, v)) for v in range(4)]

    def offer(self, priced: Priced) -> Priced:
        """Gives the same steps, with their units in the order that needs least room."""
        problem = self._problem
        if self._best.offer(priced):
            return priced
        steps = [
            in_leanest_order(problem, step, self._ranks)
            if step.device in self._capacities
            else step
            for step in schedule_of(priced)
        ]
        priced = price(problem, steps)
        if self._best.offer(priced):
            return priced
        placement, order = orders.placement_of(problem, steps), orders.order_of(steps)
        self._cut(order, placement, may_move=False)
        self._cut(order, placement, may_move=True)
        self._cut(sorted(order, key=self._ranks[0].__getitem__), placement, may_move=True)
        return priced

    def improve(self, bound: float) -> None:
        """Local search, which sees what cuts cost: move a unit or two, reorder, and cut again."""
        problem, rng, idle = self._problem, random.Random(0), 0
        units, devices = range(problem.unit_count), range(len(problem.devices))
        for _ in range(int(_UNITS_TO_CUT * self._effort / len(units))):
            best, before = self._best.priced, self._best.cost
            patience = _PATIENCE_PER_CHOICE * len(units) * len(devices)
            if best is None or as_good_as(before, bound) or idle > patience:
                return
            placement = orders.placement_of(problem, schedule_of(best))
            for unit in rng.choices(units, k=rng.randrange(3)):
                placement[unit] = rng.choice(
                    [d for d in devices if problem.time[unit][d] < math.inf]
                )
            groups = [step.units for step in best.steps] if rng.random() < 0.5 else [units]
            order = orders.random_depth_first(problem, groups, rng, rng.random() < 0.5)
            if rng.random() < 0.5:
                order = orders.grouped_by_device(problem, placement, order, rng.random() < 0.5)
            self._cut(order, placement, may_move=rng.random() < 0.5)
            idle = idle + 1 if as_good_as(before, self._best.cost) else 0

    def _cut(self, order: Sequence[int], placement: list[int], *, may_move: bool) -> None:
        problem, rooms = self._problem, {}
        for device, capacity in self._capacities.items():
            units = [unit for unit, home in enumerate(placement) if home == device]
            rooms[device] = capacity - sum(kept_bytes(problem, units, device))
        cost_fn = self._costs_around(placement, may_move)
        typical = sum(row[home] for row, home in zip(cost_fn.compute, placement, strict=True))
        if cut := cut_within(problem, cost_fn.preferring_fewer_steps(typical or 1.0), order, rooms):
            self._best.offer(price(problem, cut))

    def _costs_around(self, placement: list[int], may_move: bool) -> CostFunction:
        """A unit moves only where that adds no constants or state to a limited device."""
        problem = self._problem
        unlimited = [t.memory_bytes is None and t.capacity_bytes is None for t in problem.devices]
        compute = []
        for unit, (row, home) in enumerate(zip(self._cost_fn.compute, placement, strict=True)):
            is_light = not problem.weights[unit] and unit not in problem.state_bytes
            compute.append(
                [
                    cost if d == home or (may_move and (is_light or unlimited[d])) else math.inf
                    for d, cost in enumerate(row)
                ]
            )
        return replace(self._cost_fn, compute=compute)
