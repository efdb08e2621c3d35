"""The best way to cut one order of the units into steps, in time linear in its length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.tariff import Tariff
from partitioner.planning.search.latency.work import Work

# More than this many are rarely worth keeping, unless many tensors live long.
_OPEN_STEPS_PER_DEVICE = 6
_BATCH = 512

# An open step: (cost so far, bytes of the live tensors that it holds, bytes of those that it has
# yet to write back, the position where it starts, its device, the step before it).
_Open = tuple[float, int, int, int, int, Any]


@dataclass(frozen=True, slots=True)
class Cut:
    """A schedule, and what each of its steps costs under a tariff."""

    steps: list[Step]
    costs: list[float]

    @property
    def cost(self) -> float:
        return math.fsum(self.costs)


def cut_order(problem: Problem, tariff: Tariff, order: Sequence[int], work: Work) -> Cut:
    """Runs the units in the given order, and chooses where steps end and which device runs each.

    A step holds a tensor if it started no later than the tensor's last use. So of two open steps
    on a device the older holds all that the newer does, and two totals are enough to compare them.
    """
    size, is_output, consumers = problem.tensor_bytes, problem.is_output, problem.consumers
    unread = [len(readers) for readers in consumers]
    used_at, owed_since = [-1] * len(size), [-1] * len(size)
    devices = list(enumerate(zip(tariff.launch, tariff.per_byte, strict=True)))
    open_steps: list[list[_Open]] = [[] for _ in devices]
    closed_cost, closed, moves = 0.0, None, 0
    # Each device takes its turn at every unit, however few steps it has open.
    work_per_unit = max(4, len(devices))
    cost_before = [0.0]
    for position, unit in enumerate(order):
        reads, gained, owed, returned = [], 0, 0, 0
        for tensor in problem.reads[unit]:
            unread[tensor] -= 1
            reads.append((used_at[tensor], size[tensor], unread[tensor], owed_since[tensor]))
            used_at[tensor] = position
        for tensor in problem.writes[unit]:
            used_at[tensor] = position
            if is_output[tensor]:
                returned += size[tensor]
            elif unread[tensor]:
                owed += size[tensor]
                owed_since[tensor] = position
            if unread[tensor]:
                gained += size[tensor]
        best_cost, best = math.inf, None
        for (device, (launch, rate)), compute in zip(devices, tariff.compute[unit], strict=True):
            steps = open_steps[device]
            if compute == math.inf:
                steps.clear()
                continue
            steps.append((closed_cost + launch, 0, 0, position, device, closed))
            moves += len(steps) * (2 + len(reads))
            compute += rate * returned
            kept: list[_Open] = []
            for cost, held, unwritten, start, _, before in steps:
                cost += compute
                held += gained
                unwritten += owed
                for used, tensor_size, lives_on, since in reads:
                    if used < start:
                        cost += rate * tensor_size
                        if lives_on:
                            held += tensor_size
                    elif not lives_on:
                        held -= tensor_size
                        if since >= start:
                            unwritten -= tensor_size
                if kept and kept[-1][0] + rate * (kept[-1][2] - unwritten) <= cost:
                    continue
                while kept and cost + rate * (kept[-1][1] - held) <= kept[-1][0]:
                    kept.pop()
                step = (cost, held, unwritten, start, device, before)
                kept.append(step)
                if cost + rate * unwritten < best_cost:
                    best_cost, best = cost + rate * unwritten, step
            if len(kept) > _OPEN_STEPS_PER_DEVICE:
                outlook = [step[0] + rate * (step[2] - step[1]) / 2 for step in kept]
                del kept[outlook.index(max(outlook))]
            open_steps[device] = kept
        closed_cost, closed = best_cost, best
        cost_before.append(closed_cost)
        if position % _BATCH == _BATCH - 1:
            work.spend(moves / 5 + work_per_unit * _BATCH)
            moves = 0
    work.spend(moves / 5 + work_per_unit * (len(order) % _BATCH))
    cut, end = Cut([], []), len(order)
    while closed is not None:
        *_, start, device, closed = closed
        cut.steps.append(Step(device, sorted(order[start:end])))
        cut.costs.append(cost_before[end] - cost_before[start])
        end = start
    return Cut(cut.steps[::-1], cut.costs[::-1])


def splice(old: Cut, new: Cut) -> Cut:
    """Between any two moments at which both have finished the same units, the cheaper of them.

    A step's cost depends on its own units alone, so the pieces fit whichever is taken. A tie goes
    to the new, which lets a search drift.
    """
    step_in_old = {unit: index for index, step in enumerate(old.steps) for unit in step.units}
    done_in_old = list(accumulate(len(step.units) for step in old.steps))
    best = Cut([], [])
    old_start = new_start = reach = done = 0
    for index, step in enumerate(new.steps):
        reach = max(reach, *map(step_in_old.__getitem__, step.units))
        done += len(step.units)
        if done == done_in_old[reach]:
            pieces = [(new, slice(new_start, index + 1)), (old, slice(old_start, reach + 1))]
            cut, piece = min(pieces, key=lambda each: sum(each[0].costs[each[1]]))
            best.steps.extend(cut.steps[piece])
            best.costs.extend(cut.costs[piece])
            old_start, new_start = reach + 1, index + 1
    return best
