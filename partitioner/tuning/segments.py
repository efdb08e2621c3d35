"""Cuts a model into the longest stretches that a device can run, which are what gets timed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.tracker import form_steps

Units = Sequence[int]


def device_first(problem: Problem, device: int, stand_ins: Sequence[int]) -> list[Step]:
    """All that the device takes goes to it, and the rest to the first stand-in that takes it."""
    choices = [device, *stand_ins]
    return form_steps(
        problem, [next(d for d in choices if row[d] < math.inf) for row in problem.time]
    )


def loads(problem: Problem, device: int) -> list[list[Units]]:
    """The device's segments, in groups whose weights it can hold at one time."""
    limit = problem.devices[device].memory_bytes
    groups: list[list[list[int]]] = [[]]
    held: set[int] = set()
    for step in device_first(problem, device, range(len(problem.devices))):
        segment: list[int] = []
        for unit in step.units if step.device == device else ():
            if limit is not None:
                if _bytes(problem, problem.weights[unit]) > limit:
                    segment = []
                    continue
                held.update(problem.weights[unit])
                if _bytes(problem, held) > limit:
                    held, segment = set(problem.weights[unit]), []
                    groups.append([])
            if not segment:
                groups[-1].append(segment)
            segment.append(unit)
    return [list(group) for group in groups]


def slice_numbers(work: Sequence[float], count: int) -> list[int]:
    """By unit, the slice that it is in, out of at most about `count` of like work.

    A slice begins at a heavy unit, which is where a fused kernel begins too.
    """
    total, numbers, number, taken = sum(work), [], 0, 0.0
    for weight in work:
        if taken and taken + weight / 2 >= total / count and weight >= total / len(work) / 2:
            number, taken = number + 1, 0.0
        taken += weight
        numbers.append(number)
    return numbers


def operations_of(problem: Problem, units: Units) -> list[str]:
    return [name for unit in units for name in problem.members[unit]]


def _bytes(problem: Problem, weights: Iterable[int]) -> int:
    return sum(problem.weight_bytes[weight] for weight in weights)
