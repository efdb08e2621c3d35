"""The plan that tuning timed whole, which outranks any sum of measured parts."""

from __future__ import annotations

from dataclasses import replace

from partitioner.driver import Measurements
from partitioner.plan import CostsRecord, Plan
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import price
from partitioner.planning.solution import Solution
from partitioner.planning.warm_start import SeedStep, seeded_schedule


def as_timed(solution: Solution) -> Solution:
    """The timed steps in place of the solution's, if they were planned under the same options."""
    context, problem, options = solution.scope.context, solution.scope.problem, solution.options
    timed = context.system.measurements.timed if context.system.measurements else None
    if timed is None or not timed.steps or context.excluded or options.strategy != "search":
        return solution
    asked = (options.objective, options.pins, options.pool_limit)
    if asked != (timed.objective, timed.pins, timed.pool_limit):
        return solution
    seed = [SeedStep(device, names, split=False) for device, names in timed.steps]
    priced = price(problem, seeded_schedule(problem, seed, problem.host))
    if broken_limit(problem, priced, options):
        return solution
    return replace(solution, priced=priced, bodies={})


def marked(plan: Plan, measurements: Measurements) -> Plan:
    """The plan, saying which measurements it rests on, and its own time if that was measured."""
    timed, steps = measurements.timed, {(s.device, frozenset(s.operations)) for s in plan.steps}
    is_the_one = (
        timed is not None
        and timed.objective == plan.objective
        and steps == {(device, frozenset(names)) for device, names in timed.steps}
    )
    record = CostsRecord(
        sha256=measurements.sha256,
        measured=[name for name in measurements.times if name not in measurements.imported],
        imported=list(measurements.imported) or None,
        timed_us=timed.measured_us if timed and is_the_one else None,
    )
    return plan.model_copy(update={"costs": record})
