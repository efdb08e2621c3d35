"""How an If or a Loop with nested plans is priced, and how the searches are shown one.

Such an operation is a host step of its own that costs what its plans cost, with no launch or
transfer. The searches see it as a unit that one more device, a virtual one, takes at that cost.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from partitioner.driver import Ratio
from partitioner.plan.holdings import Holding
from partitioner.planning.pricing import Cost, Schedule, Step
from partitioner.planning.problem import DeviceTerms, Problem

_NEVER = Cost(math.inf, math.inf)


def with_virtual_device(problem: Problem, nested: Mapping[int, Cost]) -> Problem:
    """Every plan with these nested costs is a schedule of this problem that costs no more."""
    if not nested:
        return problem
    added = [nested.get(unit, _NEVER) for unit in range(problem.unit_count)]
    return replace(
        problem,
        devices=[*problem.devices, DeviceTerms("nested plans")],
        time=[(*row, cost.time) for row, cost in zip(problem.time, added, strict=True)],
        energy=[(*row, cost.energy) for row, cost in zip(problem.energy, added, strict=True)],
        ratios=[(*row, Ratio()) for row in problem.ratios],
    )


def with_cheaper_host(problem: Problem, nested: Mapping[int, Cost]) -> Problem:
    """For steps that overlap, where it matters that nested plans keep the host busy."""
    host, time, energy = problem.host, list(problem.time), list(problem.energy)
    for unit, cost in nested.items():
        time[unit] = (*time[unit][:host], min(cost.time, time[unit][host]), *time[unit][host + 1 :])
        energy[unit] = (*energy[unit][:host], cost.energy, *energy[unit][host + 1 :])
    return problem.with_costs(time=time, energy=energy)


def in_steps_of_their_own(schedule: Schedule, units: Collection[int], host: int) -> list[Step]:
    """The schedule with each of these units cut out of its step, and given to the host."""
    steps = []
    for step in schedule:
        run: list[int] = []
        for unit in step.units:
            if unit in units:
                steps += [Step(step.device, run), Step(host, [unit])]
                run = []
            else:
                run.append(unit)
        steps.append(Step(step.device, run))
    return [step for step in steps if step.units]


class Usage:
    """What steps take of each device's `max_steps` and memory, across nested plans."""

    def __init__(self, devices: int) -> None:
        self.steps = [0] * devices
        # By device, with constants by name.
        self.held = [Holding() for _ in range(devices)]

    def add(self, other: Usage) -> None:
        for device, count in enumerate(other.steps):
            self.steps[device] += count
            self.held[device] = Holding.together([self.held[device], other.held[device]])

    def room_left(self, devices: Sequence[DeviceTerms]) -> list[DeviceTerms]:
        return [
            replace(
                terms.beside(held.constant_bytes, held.state_bytes, held.activation_bytes),
                max_steps=terms.max_steps and terms.max_steps - steps,
            )
            for terms, steps, held in zip(devices, self.steps, self.held, strict=True)
        ]


def without_bodies(problem: Problem, split: Collection[int]) -> Problem:
    """The constants and activations of split bodies count in their own plans."""
    return replace(
        problem,
        weights=[() if unit in split else held for unit, held in enumerate(problem.weights)],
        accesses={unit: each for unit, each in problem.accesses.items() if unit not in split},
    )
