"""The best way to cut one order of the units into steps, in time linear in its length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.work import Work

# More than this many are rarely worth keeping, unless many tensors live long.
_OPEN_STEPS_PER_DEVICE = 6
_BATCH = 512

# An open step: (cost so far, bytes of the live tensors that it holds, bytes of those that it has
# yet to write back, the position where it starts, its device, the step before it).
# Plain tuples, because named ones are several times slower to make.
_Open = tuple[float, int, int, int, int, Any]
# A read: (bytes, the position of the tensor's previous use, that of its write if it is owed to
# later readers or else -1, the reads of it still to come).
_Read = tuple[int, int, int, int]
# A unit's reads, the bytes of its results that are read later, and those of them that must be
# written back only if the step ends first.
_Traffic = tuple[list[_Read], int, int]


@dataclass(frozen=True, slots=True)
class Segmentation:
    """A schedule, and what each of its steps costs under a cost function."""

    steps: list[Step]
    costs: list[float]

    @property
    def cost(self) -> float:
        return math.fsum(self.costs)


def cut_order(
    problem: Problem, cost_fn: CostFunction, order: Sequence[int], work: Work
) -> Segmentation:
    """Runs the units in the given order, and chooses where steps end and which device runs each.

    With `closed[j]` the least cost of the first j units in whole steps:

        closed[j] = min over i < j and devices d of closed[i] + step_cost(order[i:j], d)

    Each pair (i, d) is an open step, which grows by one unit at a time. Only those that no other
    dominates are kept, and only a few of them, which makes the time linear.
    """
    launches, rates, inf = cost_fn.launch, cost_fn.per_byte, math.inf
    open_steps: list[list[_Open]] = [[] for _ in rates]
    closed, last_step, updates = [0.0], None, 0
    # Each device takes its turn at every unit, however few steps it has open.
    work_per_unit = max(4, len(rates))
    for position, (unit, returned, traffic) in enumerate(_traffic_along(problem, order)):
        least, cheapest, before, grown = inf, None, closed[-1], 0
        for device, compute in enumerate(cost_fn.compute[unit]):
            steps = open_steps[device]
            if compute == inf:
                if steps:
                    steps.clear()
                continue
            grown += len(steps) + 1
            if rate := rates[device]:
                steps.append((before + launches[device], 0, 0, position, device, last_step))
                compute += rate * returned
                open_steps[device], cost, step = _grow(steps, compute, rate, traffic)
            else:
                # Where transfers are free, as on most hosts, only the cheapest step matters.
                cost = before + launches[device] + compute
                if steps and (continued := (old := steps[0])[0] + compute) <= cost:
                    cost, step = continued, (continued, 0, 0, old[3], device, old[5])
                else:
                    step = (cost, 0, 0, position, device, last_step)
                open_steps[device] = [step]
            if cost < least:
                least, cheapest = cost, step
        updates += grown * (2 + len(traffic[0]))
        closed.append(least)
        last_step = cheapest
        if position % _BATCH == _BATCH - 1:
            work.spend(updates / 5 + work_per_unit * _BATCH)
            updates = 0
    work.spend(updates / 5 + work_per_unit * (len(order) % _BATCH))
    return _traced_back(last_step, order, closed)


def _traffic_along(problem: Problem, order: Sequence[int]) -> Iterator[tuple[int, int, _Traffic]]:
    """Each unit, the bytes of the model outputs that it writes, and its other traffic."""
    size, is_output = problem.tensor_bytes, problem.is_output
    unread = [len(readers) for readers in problem.consumers]
    used_at, owed_since = [-1] * len(size), [-1] * len(size)
    for position, unit in enumerate(order):
        reads, gained, owed, returned = [], 0, 0, 0
        for tensor in problem.reads[unit]:
            unread[tensor] -= 1
            reads.append((size[tensor], used_at[tensor], owed_since[tensor], unread[tensor]))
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
        yield unit, returned, (reads, gained, owed)


def _grow(
    steps: list[_Open], compute: float, rate: float, traffic: _Traffic
) -> tuple[list[_Open], float, _Open | None]:
    """Adds a unit to one device's open steps, which come oldest first.

    Returns those worth keeping, the least cost of closing one now, and that one.

    A step holds a tensor if it started no later than the tensor's last use. So an older step holds
    and owes all that a newer does, and two totals are enough to compare them.
    """
    reads, gained, owed = traffic
    kept: list[_Open] = []
    least, cheapest = math.inf, None
    for cost, held, unwritten, start, device, before in steps:
        cost += compute
        held += gained
        unwritten += owed
        for size, used_at, owed_since, reads_left in reads:
            if used_at < start:
                cost += rate * size
                if reads_left:
                    held += size
            elif not reads_left:
                held -= size
                if owed_since >= start:
                    unwritten -= size
        # The older step dominates if it costs no more after writing back what it alone owes,
        if kept and kept[-1][0] + rate * (kept[-1][2] - unwritten) <= cost:
            continue
        # and the newer if it costs no more after fetching what the older alone holds.
        while kept and cost + rate * (kept[-1][1] - held) <= kept[-1][0]:
            kept.pop()
        kept.append((cost, held, unwritten, start, device, before))
        if cost + rate * unwritten < least:
            least, cheapest = cost + rate * unwritten, kept[-1]
    if len(kept) > _OPEN_STEPS_PER_DEVICE:
        outlook = [cost + rate * (unwritten - held) / 2 for cost, held, unwritten, *_ in kept]
        del kept[outlook.index(max(outlook))]
    return kept, least, cheapest


def _traced_back(step: _Open | None, order: Sequence[int], closed: list[float]) -> Segmentation:
    steps, costs, end = [], [], len(order)
    while step is not None:
        *_, start, device, step = step
        steps.append(Step(device, sorted(order[start:end])))
        costs.append(closed[end] - closed[start])
        end = start
    return Segmentation(steps[::-1], costs[::-1])


def splice(old: Segmentation, new: Segmentation) -> Segmentation:
    """Between any two moments at which both have finished the same units, the cheaper of them.

    A step's cost depends on its own units alone, so the pieces fit whichever is taken. A tie goes
    to the new, which lets a search drift.
    """
    step_in_old = {unit: index for index, step in enumerate(old.steps) for unit in step.units}
    done_in_old = list(accumulate(len(step.units) for step in old.steps))
    best = Segmentation([], [])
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
