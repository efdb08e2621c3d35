"""From a stored plan back to the planner's own terms."""

from __future__ import annotations

from dataclasses import replace

from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidInput
from partitioner.formats.limits import ModelLimits
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanOptions
from partitioner.plan.verifier import verify_origin, verify_structure
from partitioner.planning.control_flow.scope import Scope, survey
from partitioner.planning.pricing import Step, price
from partitioner.planning.replay import planned_graph
from partitioner.planning.solving import Solution, nested_cost
from partitioner.planning.warm_start import placement_of


def recorded_options(plan: Plan) -> PlanOptions:
    return PlanOptions(
        strategy=plan.strategy, objective=plan.objective, **plan.options.model_dump()
    )


def solution_of(plan: Plan, model: Graph, system: System, limits: ModelLimits) -> Solution:
    """Raises InvalidInput unless the plan is valid for the model and the system."""
    verify_origin(plan, model, system)
    if plan.costs and system.measurements is None:
        raise InvalidInput("the plan rests on measured costs; give them too, with --costs")
    graph = planned_graph(plan, model, limits)
    options = replace(recorded_options(plan), stored_placement=placement_of(plan))
    scope = survey(graph, system, options)
    try:
        verify_structure(plan, graph, system, scope.refusals)
    except BrokenPlan as cause:
        raise InvalidInput(f"the plan is not valid for this model and system: {cause}") from cause
    return _priced_again(plan, scope, options)


def body_options(options: PlanOptions) -> PlanOptions:
    aim = "energy" if options.objective == "energy" else "latency"
    return replace(options, objective=aim, deadline_us=None)


def _priced_again(plan: Plan, scope: Scope, options: PlanOptions) -> Solution:
    problem = scope.problem
    unit_of = {name: unit for unit, names in enumerate(problem.members) for name in names}
    device_of = {terms.name: device for device, terms in enumerate(problem.devices)}
    schedule, bodies = [], {}
    for step in plan.steps:
        units = list(dict.fromkeys(unit_of[name] for name in step.operations))
        schedule.append(Step(device_of[step.device], units))
        if step.bodies:
            bodies[units[0]] = {
                key: _priced_again(body, scope.bodies[units[0]][key], body_options(options))
                for key, body in step.bodies.items()
            }
    costs = {unit: nested_cost(scope, unit, each) for unit, each in bodies.items()}
    priced = price(problem, schedule, costs)
    return Solution(scope, options, priced, plan.lower_bound, plan.baselines, bodies)
