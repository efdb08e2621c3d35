"""Label setting for a resource-constrained shortest path through the lattice of ideals.

The recurrence is that of `solve_lattice`, but each state keeps a Pareto front of cost, use of each
resource and pool bytes, in place of one least cost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add, itemgetter, le
from typing import Any, NamedTuple

from partitioner.planning.feasibility import pool_bytes
from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.lattice import (
    LatticeBlock,
    MaskBytes,
    Transition,
    transitions_by_block,
)
from partitioner.planning.search.latency.lattice_dp import steps_behind
from partitioner.planning.search.latency.resource_extension import Arc, ResourceExtension
from partitioner.planning.search.work import Work

WORK_PER_LABEL = 12
_FEWEST_LABELS, _MOST_LABELS = 4, 2000


class _StepState(NamedTuple):
    """What an open step has at hand. Labels with the same state have the same futures."""

    held: int
    owed: int
    held_bytes: int
    owed_bytes: int
    owed_to_pool: int
    # The shared weights that the devices have loaded.
    loaded: int


# (Cost, Lagrangian cost, use of each resource, pool bytes live when the step began,
# the label that it grew from, the unit last added or, if it has none yet, the device inverted.)
_Label = tuple[float, float, tuple[float, ...], int, Any, int]
_Labels = dict[_StepState, list[_Label]]
_COST, _LAGRANGIAN = itemgetter(0), itemgetter(1)


@dataclass(frozen=True, slots=True)
class LabelledSchedules:
    # Cheapest first. Their live bytes keep the pool limit, but a layout may need more.
    schedules: list[list[Step]]
    # If so, nothing within the limits and the slack is cheaper than the first.
    exact: bool


class LabelSetting:
    """`slack` is how far a schedule's Lagrangian cost may be above the least, and it still win."""

    def __init__(
        self,
        problem: Problem,
        extension: ResourceExtension,
        pool_limit: int | None,
        slack: float,
        work: Work,
    ) -> None:
        self._problem, self._extension, self._work = problem, extension, work
        self._slack, self._most_labels = slack, _FEWEST_LABELS
        self._pool_limit = pool_limit or 0
        self._pool_bytes = (
            [0] * len(problem.tensor_bytes) if pool_limit is None else pool_bytes(problem)
        )
        self._follows_tensors = [
            bool(rate) or pool_limit is not None for rate in extension.cost_fn.per_byte
        ]
        self._exact = True

    def run(self, blocks: Sequence[LatticeBlock]) -> LabelledSchedules:
        problem, extension = self._problem, self._extension
        devices = range(len(problem.devices))
        closed: _Labels = {
            _StepState(0, 0, 0, 0, 0, 0): [(0.0, 0.0, extension.at_start, 0, None, 0)]
        }
        labels = [self._opened(closed, device, 0) for device in devices]
        pooled, ideals_left = 0, sum(len(block.finished) - 1 for block in blocks)
        for block, transitions, in_slot in transitions_by_block(problem, blocks):
            size = MaskBytes(problem.tensor_bytes, in_slot)
            pool = MaskBytes(self._pool_bytes, in_slot)
            table = [(labels, pooled)]
            for finished, arrivals in zip(block.finished[1:], block.arrivals()[1:], strict=True):
                self._pace(ideals_left * len(devices))
                ideals_left -= 1
                reached: list[_Labels] = [{} for _ in devices]
                for source, index in arrivals:
                    transition, (before, pooled) = transitions[index], table[source]
                    ends = transition.ending(finished)
                    pooled += pool[transition.owes] - pool[ends]
                    for d, compute in enumerate(extension.cost_fn.compute[transition.unit]):
                        if compute < math.inf:
                            self._grow(before[d], reached[d], d, transition, ends, size, pool)
                closed = self._closed(reached)
                labels = []
                for device in devices:
                    for state, fresh in self._opened(closed, device, pooled).items():
                        reached[device].setdefault(state, []).extend(fresh)
                    labels.append(self._pruned(reached[device], device))
                table.append((labels, pooled))
            extension.finish(block.units)
        finishers = sorted((label for each in closed.values() for label in each), key=_COST)
        return LabelledSchedules([steps_behind(label[4]) for label in finishers[:4]], self._exact)

    def _pace(self, cells_left: int) -> None:
        """Spreads the work that is left, but overspends for as long as that keeps it exact."""
        affordable = self._work.left / cells_left / WORK_PER_LABEL * (4 if self._exact else 1) - 3
        self._most_labels = int(min(max(affordable, _FEWEST_LABELS), _MOST_LABELS))

    def _grow(
        self,
        before: _Labels,
        after: _Labels,
        device: int,
        transition: Transition,
        ends: int,
        size: MaskBytes,
        pool: MaskBytes,
    ) -> None:
        extension, unit, room = self._extension, transition.unit, self._extension.capacities
        count = 0
        for state, labels in before.items():
            held, owed, held_bytes, owed_bytes, owed_to_pool, loaded = state
            moved = 0
            if self._follows_tensors[device]:
                moved = size[transition.reads & ~held] + transition.returns
                held_bytes += size[transition.touches & ~held & ~ends] - size[held & ends]
                owed_bytes += size[transition.owes] - size[owed & ends]
                owed_to_pool += pool[transition.owes] - pool[owed & ends]
                held, owed = (held | transition.touches) & ~ends, (owed | transition.owes) & ~ends
            cost, lagrangian, use, loaded = extension.running(unit, device, moved, loaded)
            grown = [
                (label[0] + cost, label[1] + lagrangian, used, label[3], label, unit)
                for label in labels
                if all(map(le, used := tuple(map(add, label[2], use)), room))
            ]
            if grown:
                state = _StepState(held, owed, held_bytes, owed_bytes, owed_to_pool, loaded)
                after.setdefault(state, []).extend(grown)
            count += 4 + len(labels)
        self._work.spend(1.5 * count + 1)

    def _closed(self, reached: Sequence[_Labels]) -> _Labels:
        closed: _Labels = {}
        count = 0
        for device, by_state in enumerate(reached):
            for state, labels in by_state.items():
                arc = self._extension.moving(device, state.owed_bytes)
                room = self._pool_limit - state.owed_to_pool
                closed.setdefault(_StepState(0, 0, 0, 0, 0, state.loaded), []).extend(
                    _extended(label, arc, 0, label, 0) for label in labels if label[3] <= room
                )
                count += 3 + len(labels)
        self._work.spend(count)
        return self._pruned(closed, None)

    def _opened(self, closed: _Labels, device: int, pooled: int) -> _Labels:
        if pooled > self._pool_limit:
            return {}
        arc = self._extension.launching(device)
        return {
            state: [_extended(label, arc, pooled, label[4], ~device) for label in labels]
            for state, labels in closed.items()
        }

    def _pruned(self, by_state: _Labels, device: int | None) -> _Labels:
        """Drops the labels that cannot win; then, if too many are left, the less promising."""
        rate = 0.0 if device is None else self._extension.lagrangian.per_byte[device]
        room = self._extension.capacities
        # The cheapest label could write back what it owes, and then fetch whatever another holds.
        cheapest, count = math.inf, 0.0
        for state, labels in by_state.items():
            labels[:] = [label for label in labels if all(map(le, label[2], room))]
            if labels:
                cheapest = min(cheapest, min(map(_LAGRANGIAN, labels)) + rate * state.owed_bytes)
            count += 3 + len(labels)
        ranked: list[tuple[float, _StepState, _Label]] = []
        for state, labels in by_state.items():
            highest = cheapest + rate * state.held_bytes + self._slack
            outlook = rate * (state.owed_bytes - state.held_bytes) / 2
            front: list[_Label] = []
            for label in sorted((each for each in labels if each[1] <= highest), key=_COST):
                # Each label kept uses less of something, so the latest are the likeliest to win.
                for other in front[:-12:-1]:
                    count += 0.3
                    if other[3] <= label[3] and all(map(le, other[2], label[2])):
                        break
                else:
                    front.append(label)
                    ranked.append((label[1] + outlook, state, label))
        self._work.spend(1.5 * count + 2)
        if len(ranked) > self._most_labels:
            self._exact = False
            ranked = self._thinned(ranked)
        kept: _Labels = {}
        for _, state, label in ranked:
            kept.setdefault(state, []).append(label)
        return kept

    def _thinned(
        self, ranked: list[tuple[float, _StepState, _Label]]
    ) -> list[tuple[float, _StepState, _Label]]:
        """The most promising, and a spread from frugal to greedy so that some end within limits."""
        ranked.sort(key=_COST)
        weigh, pool_limit = self._extension.share_used, self._pool_limit + 1
        used = [weigh(label[2]) + label[3] / pool_limit for _, _, label in ranked]
        least, bands = min(used), self._most_labels // 2
        width = (max(used) - least) / bands * 1.001 or 1.0
        best_of_band: dict[int, int] = {}
        for index, share in enumerate(used):
            best_of_band.setdefault(int((share - least) / width), index)
        chosen = dict.fromkeys([used.index(least), *best_of_band.values(), *range(len(ranked))])
        self._work.spend(len(ranked))
        return [ranked[index] for index in list(chosen)[: self._most_labels]]


def _extended(label: _Label, arc: Arc, pooled: int, parent: Any, last: int) -> _Label:
    cost, lagrangian, use = arc
    used = tuple(map(add, label[2], use))
    return label[0] + cost, label[1] + lagrangian, used, pooled, parent, last
