"""Cuts a model into the longest stretches that a device can run, which are what gets timed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from partitioner.driver import Performance
from partitioner.planning.activations import peak_of
from partitioner.planning.pricing import Step
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.tracker import form_steps

Units = Sequence[int]


def device_first(problem: Problem, device: int, stand_ins: Sequence[int]) -> list[Step]:
    """All that the device takes goes to it, and the rest to the first stand-in that takes it."""
    choices = [device, *stand_ins]
    return form_steps(
        problem, [next(d for d in choices if row[d] < math.inf) for row in problem.time]
    )


def holds(limits: Performance | DeviceTerms, constant_bytes: int, other_bytes: int) -> bool:
    return (limits.memory_bytes is None or constant_bytes <= limits.memory_bytes) and (
        limits.capacity_bytes is None or constant_bytes + other_bytes <= limits.capacity_bytes
    )


def loads(problem: Problem, device: int) -> list[list[Units]]:
    """The device's segments, in groups that it can hold at one time."""
    terms = problem.devices[device]
    groups: list[list[list[int]]] = [[]]
    held: set[int] = set()
    largest = 0

    def peak(units: Units) -> int:
        return 0 if terms.capacity_bytes is None else peak_of(problem, units)

    def fits(weights: Iterable[int], peak_bytes: int) -> bool:
        is_unlimited = terms.memory_bytes is None and terms.capacity_bytes is None
        return is_unlimited or holds(terms, _bytes(problem, weights), peak_bytes)

    for step in device_first(problem, device, range(len(problem.devices))):
        segment: list[int] = []
        for unit in step.units if step.device == device else ():
            if not fits(problem.weights[unit], peak([unit])):
                segment = []
                continue
            held.update(problem.weights[unit])
            largest = max(largest, peak([*segment, unit]))
            if not fits(held, largest):
                held, largest, segment = set(problem.weights[unit]), peak([unit]), []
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
