"""Joins pieces of several schedules into one that keeps the limits at less cost than any of them.

Multipliers alone cannot do this: where a model repeats a layer, they put every copy on the same
side of a trade-off, when the limit has room for some copies on each.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from operator import add, itemgetter, le, mul, sub
from typing import Any

from partitioner.planning.pricing import Priced, Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.resources import Resource
from partitioner.planning.search.work import Work

# A set of finished units: how many, and the sum of their Zobrist hashes.
_Ideal = tuple[int, int]
# A cost, then the use of each resource.
_Charges = tuple[float, ...]
_START = (0, 0)


class Recombiner:
    """A step's charges depend on its own units alone, so it fits wherever its ideal comes up."""

    def __init__(
        self, problem: Problem, cost_fn: CostFunction, resources: Sequence[Resource]
    ) -> None:
        self._problem = problem
        self._cost_fns = [cost_fn, *(resource.use for resource in resources)]
        self._room = (float("inf"), *(resource.capacity for resource in resources))
        rng = random.Random(0)
        self._hashes = [rng.getrandbits(96) for _ in range(problem.unit_count)]
        self._steps: dict[_Ideal, dict[tuple[_Ideal, int], tuple[Step, _Charges]]] = {}

    def add(self, priced: Priced, work: Work) -> None:
        before = _START
        for step in priced.steps:
            hashed = sum(map(self._hashes.__getitem__, step.units))
            after = (before[0] + len(step.units), before[1] + hashed)
            onward = self._steps.setdefault(before, {})
            if (after, step.device) not in onward:
                charges = tuple(each.cost_of_step(self._problem, step) for each in self._cost_fns)
                onward[after, step.device] = Step(step.device, step.units), charges
            before = after
        work.spend(self._problem.unit_count * len(self._cost_fns) / 2)

    def best(self, multipliers: Sequence[float], work: Work) -> list[Step] | None:
        ideals = sorted(self._steps)
        end = (len(self._hashes), sum(self._hashes))
        # By ideal: the least of each charge on any way to the end.
        ahead = {end: (0.0,) * len(self._room)}
        for ideal in reversed(ideals):
            ways = [
                tuple(map(add, charges, ahead[after]))
                for (after, _), (_, charges) in self._steps[ideal].items()
            ]
            ahead[ideal] = tuple(map(min, zip(*ways, strict=True)))
        arcs = sum(map(len, self._steps.values()))
        most = int(min(max(work.left / arcs / 4, 4), 500))
        labels: dict[_Ideal, list[tuple[_Charges, Any, Any]]] = {_START: [(ahead[end], None, None)]}
        for ideal in ideals:
            kept = _pareto_front(labels.pop(ideal, []), multipliers, most)
            for (after, _), (step, charges) in self._steps[ideal].items():
                room = tuple(map(sub, self._room, ahead[after]))
                labels.setdefault(after, []).extend(
                    (total, label, step)
                    for label in kept
                    if all(map(le, total := tuple(map(add, label[0], charges)), room))
                )
                work.spend(5 + 3 * len(kept))
        label = min(labels.get(end, ()), key=itemgetter(0), default=None)
        steps = []
        while label is not None and label[2] is not None:
            steps.append(label[2])
            label = label[1]
        return steps[::-1] or None


def _pareto_front(
    labels: list[tuple[_Charges, Any, Any]], multipliers: Sequence[float], most: int
) -> list[tuple[_Charges, Any, Any]]:
    """Of too many that nothing beats: the least Lagrangian cost, of each run of similar cost."""
    front: list[tuple[_Charges, Any, Any]] = []
    for label in sorted(labels, key=itemgetter(0)):
        if not any(all(map(le, other[0], label[0])) for other in front[:-4:-1]):
            front.append(label)
    if len(front) <= most:
        return front
    weights, run = (1.0, *multipliers), -(-len(front) // (most - 1))
    return [
        *(
            min(front[first : first + run], key=lambda label: sum(map(mul, label[0], weights)))
            for first in range(0, len(front) - 1, run)
        ),
        front[-1],
    ]
