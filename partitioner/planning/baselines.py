"""The placement rules of today's runtimes, which look at each operation alone."""

from __future__ import annotations

import math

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
    units = range(problem.unit_count)
    if strategy == "nnapi":
        figure = "energy" if objective == "energy" else "time"
        return form_steps(problem, [_lowest_ratio(problem, unit, figure) for unit in units])
    if strategy == "priority":
        return form_steps(
            problem, [(_supporting_devices(problem, u) or [problem.host])[0] for u in units]
        )
    for unit in units:
        if problem.time[unit][problem.host] == math.inf:
            raise NoPlan(
                f"operation {problem.members[unit][0]!r} cannot run on the host: it is pinned "
                "elsewhere, or the host refuses it"
            )
    return form_steps(problem, [problem.host] * problem.unit_count)


def _supporting_devices(problem: Problem, unit: int) -> list[int]:
    """The devices besides the host that take the unit, in listed order."""
    return [d for d, time in enumerate(problem.time[unit]) if time < math.inf and d != problem.host]


def _lowest_ratio(problem: Problem, unit: int, figure: str) -> int:
    ratios = problem.ratios[unit]
    best = min(
        _supporting_devices(problem, unit), key=lambda d: getattr(ratios[d], figure), default=None
    )
    host_takes_it = problem.time[unit][problem.host] < math.inf
    if best is None or (host_takes_it and getattr(ratios[best], figure) >= 1):
        return problem.host
    return best
