"""Steps for a graph, and for those of its bodies that are split."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from partitioner.errors import InvalidInput
from partitioner.plan import Baseline, CompilerRecord, Plan
from partitioner.plan.options import PlanOptions, for_bodies
from partitioner.planning.activations import peak_of
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.nested import Usage, without_bodies
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.pricing import Cost, Priced, Step, price
from partitioner.planning.problem import Problem
from partitioner.planning.warm_start import SeedStep


@dataclass(frozen=True)
class Solution:
    """A plan before its pool is laid out and its names are written."""

    scope: Scope
    options: PlanOptions
    priced: Priced
    lower_bound: float
    baselines: Mapping[str, Baseline]
    # By unit, then attribute.
    bodies: Mapping[int, Mapping[str, Solution]] = field(default_factory=dict)
    # Its steps, and their order, are then the compiler's.
    compiler: CompilerRecord | None = None

    @property
    def cost(self) -> float:
        return self.priced.cost(self.options.objective)

    @cached_property
    def nested_costs(self) -> Mapping[int, Cost]:
        return {unit: nested_cost(self.scope, unit, each) for unit, each in self.bodies.items()}

    @cached_property
    def usage(self) -> Usage:
        graph, problem = self.scope.graph, without_bodies(self.scope.problem, self.bodies)
        usage = usage_of(self.bodies, len(problem.devices))
        constants = [name for name, operand in graph.operands.items() if operand.constant]
        for step in self.priced.steps:
            held, copies = usage.held[step.device], problem.devices[step.device].weight_copies
            usage.steps[step.device] += step.units[0] not in self.bodies
            held.activation_bytes = max(held.activation_bytes, peak_of(problem, step.units))
            for unit in step.units:
                held.state_bytes += problem.state_bytes.get(unit, 0)
                for weight in problem.weights[unit]:
                    held.constants[constants[weight]] = copies * problem.weight_bytes[weight]
        on_host = (link for link in graph.state if not link.resident)
        usage.held[problem.host].state_bytes += sum(map(graph.state_bytes, on_host))
        return usage

    def seed_steps(self) -> Iterator[SeedStep]:
        problem = self.scope.problem
        for step in self.priced.steps:
            bodies = self.bodies.get(step.units[0], {})
            names = [name for unit in step.units for name in problem.members[unit]]
            yield SeedStep(problem.devices[step.device].name, names, bool(bodies))
            for body in bodies.values():
                yield from body.seed_steps()


def nested_cost(scope: Scope, unit: int, bodies: Mapping[str, Solution]) -> Cost:
    trips, priced = scope.trips(unit), [body.priced for body in bodies.values()]
    return Cost(trips * max(p.latency_us for p in priced), trips * max(p.energy for p in priced))


def usage_of(bodies: Mapping[int, Mapping[str, Solution]], devices: int) -> Usage:
    usage = Usage(devices)
    for each in bodies.values():
        for body in each.values():
            usage.add(body.usage)
    return usage


def stored_solution(plan: Plan, context: PlanningContext) -> Solution:
    """A reopened plan in the planner's own terms, priced afresh."""
    if plan.costs and context.system.measurements is None:
        raise InvalidInput("the plan rests on measured costs; give them too, with --costs")
    return _solution_of(plan, build_scope(context), context.options)


def _solution_of(plan: Plan, scope: Scope, options: PlanOptions) -> Solution:
    schedule, bodies = schedule_in(plan, scope.problem), {}
    for step, (_, units) in zip(plan.steps, schedule, strict=True):
        if step.bodies:
            bodies[units[0]] = {
                key: _solution_of(body, scope.bodies[units[0]][key], for_bodies(options))
                for key, body in step.bodies.items()
            }
    costs = {unit: nested_cost(scope, unit, each) for unit, each in bodies.items()}
    priced = price(scope.problem, schedule, costs)
    return Solution(scope, options, priced, plan.lower_bound, plan.baselines, bodies)


def schedule_in(plan: Plan, problem: Problem) -> list[Step]:
    device_of = {terms.name: device for device, terms in enumerate(problem.devices)}
    return [
        Step(device_of[step.device], [*dict.fromkeys(problem.unit_of[n] for n in step.operations)])
        for step in plan.steps
    ]
