"""Carries an earlier plan's steps over to a problem, as a place for the search to start."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from partitioner.plan import Plan
from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.tracker import form_steps


class SeedStep(NamedTuple):
    device: str
    operations: Sequence[str]
    # Its one operation has nested plans.
    split: bool


# The steps of a plan and of all the plans within it. No two bodies share an operation's name.
Seed = Sequence[SeedStep]


def seed_steps(plan: Plan) -> Iterator[SeedStep]:
    for step in plan.steps:
        yield SeedStep(step.device, step.operations, step.bodies is not None)
        for body in (step.bodies or {}).values():
            yield from seed_steps(body)


def placement_of(plan: Plan) -> dict[str, str]:
    """The device of each operation in a step, those of nested plans included."""
    return {name: step.device for step in seed_steps(plan) for name in step.operations}


def seeded_schedule(problem: Problem, seed: Seed, driver_of_bodies: int) -> list[Step]:
    """The seed's own steps if they can run here; if not, its placement as far as allowed."""
    unit_of = {name: unit for unit, names in enumerate(problem.members) for name in names}
    device_of = {terms.name: device for device, terms in enumerate(problem.devices)}
    steps = []
    for step in seed:
        units = list(dict.fromkeys(unit_of[name] for name in step.operations if name in unit_of))
        if units:
            steps.append(Step(driver_of_bodies if step.split else device_of[step.device], units))
    placed: dict[int, int] = {}
    runs = True
    for device, members in steps:
        for unit in members:
            runs = runs and unit not in placed
            runs = runs and all(before in placed for before in problem.predecessors[unit])
            if problem.time[unit][device] < math.inf:
                placed[unit] = device
    if runs and len(placed) == problem.unit_count:
        return steps
    stand_ins = [driver_of_bodies, problem.host, *range(len(problem.devices))]
    placement = [
        placed[unit] if unit in placed else next(d for d in stand_ins if row[d] < math.inf)
        for unit, row in enumerate(problem.time)
    ]
    return form_steps(problem, placement)
