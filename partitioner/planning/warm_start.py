"""Carries an earlier plan's steps over to a problem, as a place for the search to start."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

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


def seeded_schedule(problem: Problem, seed: Seed, splits_on: int) -> list[Step]:
    """The seed's own steps if they can run here; if not, its placement as far as allowed.

    A step with nested plans goes to the device `splits_on`.
    """
    unit_of = problem.unit_of
    device_of = {terms.name: device for device, terms in enumerate(problem.devices)}
    steps = []
    for step in seed:
        units = list(dict.fromkeys(unit_of[name] for name in step.operations if name in unit_of))
        if units:
            steps.append(Step(splits_on if step.split else device_of[step.device], units))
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
    stand_ins = [splits_on, problem.host, *range(len(problem.devices))]
    placement = [
        placed[unit] if unit in placed else next(d for d in stand_ins if row[d] < math.inf)
        for unit, row in enumerate(problem.time)
    ]
    return form_steps(problem, placement)
