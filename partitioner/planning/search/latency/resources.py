"""The limits that add up over a schedule: memory, steps and time. Each can have a multiplier."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.planning.feasibility import DEADLINE_SLACK
from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    capacity: float
    # What a schedule uses, as if it were a cost. A weight that several units read is split among
    # them, so that this never overstates.
    use: CostFunction
    # The device whose memory this is, if it is memory.
    memory_of: int | None = None


def without_the_impossible(problem: Problem) -> Problem:
    """A device refuses a unit that breaks its limits all alone."""
    limited = [
        (device, math.inf if terms.memory_bytes is None else terms.memory_bytes, terms.max_steps)
        for device, terms in enumerate(problem.devices)
        if terms.memory_bytes is not None or terms.max_steps == 0
    ]
    if not limited:
        return problem
    time, energy = list(problem.time), list(problem.energy)
    for unit, weights in enumerate(problem.weights):
        needed = sum(problem.weight_bytes[weight] for weight in weights)
        for device, memory, steps in limited:
            if needed > memory or steps == 0:
                for table in (time, energy):
                    table[unit] = (*table[unit][:device], math.inf, *table[unit][device + 1 :])
    return problem.with_costs(time=time, energy=energy)


def resources_of(problem: Problem, deadline_us: float | None) -> list[Resource]:
    """Leaves out the limits that no schedule can reach."""
    devices = range(len(problem.devices))
    free = [0.0] * len(devices)
    resources = []
    for device, terms in enumerate(problem.devices):
        takes = [row[device] < math.inf for row in problem.time]
        if terms.max_steps is not None and terms.max_steps < sum(takes):
            launch = [float(other == device) for other in devices]
            resources.append(
                Resource("steps", terms.max_steps, CostFunction([free] * len(takes), launch, free))
            )
        if terms.memory_bytes is not None:
            readers = weight_readers(problem, device)
            if terms.memory_bytes < sum(problem.weight_bytes[weight] for weight in readers):
                compute = [free] * len(takes)
                for unit, weights in enumerate(problem.weights):
                    if weights and takes[unit]:
                        compute[unit] = free.copy()
                        compute[unit][device] = sum(
                            problem.weight_bytes[w] / len(readers[w]) for w in weights
                        )
                resources.append(
                    Resource(
                        "memory", terms.memory_bytes, CostFunction(compute, free, free), device
                    )
                )
    if deadline_us is not None:
        resources.append(
            Resource("time", deadline_us * DEADLINE_SLACK, CostFunction.of(problem, "latency"))
        )
    return resources


def weight_readers(problem: Problem, device: int) -> dict[int, list[int]]:
    """By weight: the units that read it and that the device takes."""
    readers: dict[int, list[int]] = {}
    for unit, weights in enumerate(problem.weights):
        if problem.time[unit][device] < math.inf:
            for weight in weights:
                readers.setdefault(weight, []).append(unit)
    return readers


def forced_weights(problem: Problem, device: int) -> set[int]:
    """Those of the units that no other device takes."""
    return {weight for unit in problem.forced_units(device) for weight in problem.weights[unit]}


def violations(problem: Problem, resources: Sequence[Resource], priced: Priced) -> list[float]:
    return [each.use.cost_of(problem, priced) - each.capacity for each in resources]


def lagrangian(
    cost_fn: CostFunction, resources: Sequence[Resource], multipliers: Sequence[float]
) -> CostFunction:
    for resource, multiplier in zip(resources, multipliers, strict=True):
        if multiplier:
            cost_fn = cost_fn.plus(resource.use, multiplier)
    return cost_fn


def lagrangian_offset(resources: Sequence[Resource], multipliers: Sequence[float]) -> float:
    """The most that the multipliers can add to a schedule that keeps the limits."""
    return sum(each.capacity * y for each, y in zip(resources, multipliers, strict=True))
