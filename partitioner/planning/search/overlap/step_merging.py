"""A last pass for fewer steps: small steps join a neighbour wherever that costs nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator

from partitioner.planning.pricing import Priced, Step, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search.incumbent import Incumbent
from partitioner.planning.search.work import Work

_PRICING_WORK_PER_UNIT = 3
_PRICING_WORK_PER_STEP = 10


def absorb_steps(problem: Problem, best: Incumbent, work: Work) -> None:
    tried: set[tuple[int, int]] = set()
    while (priced := best.priced) is not None:
        cost = _PRICING_WORK_PER_UNIT * problem.unit_count
        cost += _PRICING_WORK_PER_STEP * len(priced.steps)
        for source, target in _pairs(priced):
            giver, taker = priced.steps[source], priced.steps[target]
            pair = (giver.units[0], taker.units[0])
            if pair in tried or any(problem.time[u][taker.device] == math.inf for u in giver.units):
                continue
            if work.left < cost:
                return
            work.spend(cost)
            tried.add(pair)
            steps = schedule_of(priced)
            earlier, later = steps[min(source, target)], steps[max(source, target)]
            steps[target] = Step(taker.device, [*earlier.units, *later.units])
            del steps[source]
            best.offer(price(problem, steps))
            if best.priced is not priced:
                break
        else:
            return


def _pairs(priced: Priced) -> Iterator[tuple[int, int]]:
    """A step, lightest first, and one that it can join without forming a cycle."""
    steps = priced.steps
    first_reader: dict[int, int] = {}
    for index, step in enumerate(steps):
        for writer in step.depends_on:
            first_reader.setdefault(writer, index)
    for source in sorted(range(len(steps)), key=lambda index: steps[index].compute_us):
        low = max(steps[source].depends_on, default=0)
        high = first_reader.get(source, len(steps) - 1)
        same = [k for k in range(low, high + 1) if steps[k].device == steps[source].device]
        place = same.index(source)
        for target in dict.fromkeys((*same[max(0, place - 1) : place + 2], low, high)):
            if target != source:
                yield source, target
