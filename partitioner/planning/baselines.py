"""The placement rules of today's runtimes, which look at each operation alone."""

from __future__ import annotations

import math
from operator import attrgetter

from partitioner.errors import NoPlan
from partitioner.plan import Baseline
from partitioner.plan.options import BASELINES, PlanOptions
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import Priced, Step, price
from partitioner.planning.problem import Problem
from partitioner.planning.tracker import form_steps


def baselines_of(
    problem: Problem, options: PlanOptions, stranded: str | None
) -> tuple[dict[str, Priced], dict[str, Baseline]]:
    if stranded:
        return {}, dict.fromkeys(BASELINES, Baseline(feasible=False, reason=stranded))
    schedules, records = {}, {}
    for strategy in BASELINES:
        try:
            priced = price(problem, baseline_steps(problem, strategy, options.objective))
        except NoPlan as error:
            records[strategy] = Baseline(feasible=False, reason=str(error))
            continue
        reason = broken_limit(problem, priced, options)
        schedules[strategy] = priced
        records[strategy] = Baseline(
            feasible=reason is None,
            reason=reason,
            cost=priced.cost(options.objective),
            steps=len(priced.steps),
            estimate=priced.estimate,
        )
    return schedules, records


def baseline_steps(problem: Problem, strategy: str, objective: str) -> list[Step]:
    """Raises NoPlan if the rule cannot place some unit."""
    if strategy == "nnapi":
        return form_steps(problem, _by_lowest_ratio(problem, objective))
    if strategy == "priority":
        return form_steps(problem, _by_priority(problem))
    for unit, row in enumerate(problem.time):
        if row[problem.host] == math.inf:
            raise NoPlan(
                f"operation {problem.members[unit][0]!r} cannot run on the host: it is pinned "
                "elsewhere, or the host refuses it"
            )
    return [Step(problem.host, list(range(problem.unit_count)))] if problem.unit_count else []


def _accelerators(problem: Problem) -> list[int]:
    return [device for device in range(len(problem.devices)) if device != problem.host]


def _by_priority(problem: Problem) -> list[int]:
    placement = [problem.host] * problem.unit_count
    for device in reversed(_accelerators(problem)):
        for unit, row in enumerate(problem.time):
            if row[device] < math.inf:
                placement[unit] = device
    return placement


def _by_lowest_ratio(problem: Problem, objective: str) -> list[int]:
    figure = attrgetter("energy" if objective == "energy" else "time")
    placement = [problem.host] * problem.unit_count
    lowest = [1.0 if row[problem.host] < math.inf else math.inf for row in problem.time]
    for device in _accelerators(problem):
        for unit, row in enumerate(problem.time):
            if (
                row[device] < math.inf
                and (ratio := figure(problem.ratios[unit][device])) < lowest[unit]
            ):
                placement[unit], lowest[unit] = device, ratio
    return placement
