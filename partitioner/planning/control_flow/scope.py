"""A graph and the bodies within it, each reduced to a problem, and which bodies may be split."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from partitioner.costs.system_costs import SystemCosts
from partitioner.errors import NoPlan
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan.refusals import Refusals, why_whole
from partitioner.planning.context import PlanningContext
from partitioner.planning.pricing import Cost, step_cost
from partitioner.planning.problem import Problem, build_problem


@dataclass(frozen=True)
class Scope:
    context: PlanningContext
    # The context's graph, or a body within it.
    graph: Graph
    problem: Problem
    # By unit, then attribute. Absent if a body has an operation that no device takes.
    bodies: Mapping[int, Mapping[str, Scope]]
    # By unit, for those whose bodies it may pay to split: the least that this can cost.
    nested_bounds: Mapping[int, Cost]
    # By unit: why its bodies must not be split.
    obstacles: Mapping[int, str]
    # Why no plan exists unless bodies are split.
    stranded: str | None

    @property
    def refusals(self) -> Refusals:
        return self.context.refusals(self.graph)

    @property
    def pins(self) -> dict[str, str]:
        """The caller's pins on this graph's operations and on those in its bodies."""
        pins = self.context.options.pins
        names = (name for graph in nested_graphs(self.graph) for name in graph.by_name)
        return {name: pins[name] for name in names if name in pins}

    def operation(self, unit: int) -> Operation:
        return self.graph.by_name[self.problem.members[unit][0]]

    def trips(self, unit: int) -> int:
        return format_of(self.graph).trip_count(self.operation(unit), self.graph)[0]


def build_scope(
    context: PlanningContext, body: Graph | None = None, like: Scope | None = None
) -> Scope:
    """Raises NoPlan if there is an operation that no device takes, whole or in parts.

    It is quicker given `like`, a scope of the same graph.
    """
    graph, system = body or context.graph, context.system
    refusals = context.refusals(graph)
    on_host = refusals[system.device_names.index(system.host)]
    holders = [op for op in graph.operations if op.bodies]
    bodies, obstacles = {}, {}
    for op in holders:
        try:
            bodies[op.name] = {key: build_scope(context, inner) for key, inner in op.bodies.items()}
        except NoPlan as error:
            obstacles[op.name] = str(error)
        rules, stated = on_host.get(op.name, ()), context.costs.is_stated(op)
        if obstacle := why_whole(op, graph, context.options.pins, rules, stated):
            obstacles[op.name] = obstacle
    splittable = [op.name for op in holders if op.name not in obstacles]
    earlier = like.problem if like and like.graph is graph else None
    problem, stranded = _problem(graph, context.costs, refusals, splittable, earlier)
    devices = [replace(t, weight_copies=context.weight_copies(t.name)) for t in problem.devices]
    problem = problem.with_costs(devices=devices)
    scope = Scope(
        context=context,
        graph=graph,
        problem=problem,
        bodies={problem.unit_of[name]: scopes for name, scopes in bodies.items()},
        nested_bounds={},
        obstacles={problem.unit_of[name]: obstacle for name, obstacle in obstacles.items()},
        stranded=stranded,
    )
    nested_bounds = {
        unit: _nested_bound(scope, unit) for unit in (problem.unit_of[name] for name in splittable)
    }
    return replace(
        scope, nested_bounds={u: f for u, f in nested_bounds.items() if _may_pay(problem, u, f)}
    )


def alone_on_host(problem: Problem, unit: int) -> Cost:
    """What the unit costs whole, as a host step of its own."""
    cost = step_cost(problem, problem.host, [unit], _boundary_bytes(problem, unit))
    return Cost(cost.time, cost.energy)


def host_overhead(problem: Problem, unit: int) -> float:
    return problem.devices[problem.host].overhead_us(_boundary_bytes(problem, unit))


def _boundary_bytes(problem: Problem, unit: int) -> int:
    return sum(problem.tensor_bytes[t] for t in (*problem.reads[unit], *problem.writes[unit]))


def host_is_limited(problem: Problem) -> bool:
    terms = problem.devices[problem.host]
    return (terms.memory_bytes, terms.capacity_bytes, terms.max_steps) != (None, None, None)


def _problem(
    graph: Graph,
    costs: SystemCosts,
    refusals: Refusals,
    splittable: Collection[str],
    like: Problem | None,
) -> tuple[Problem, str | None]:
    """An operation that runs only in parts stays in the problem, refused by every device."""
    try:
        return build_problem(graph, costs, refusals, like), None
    except NoPlan as error:
        stranded = str(error)
    in_parts = {name for name in splittable if all(name in refused for refused in refusals)}
    lenient = [{n: rules for n, rules in each.items() if n not in in_parts} for each in refusals]
    problem = build_problem(graph, costs, lenient, like)
    time, energy = list(problem.time), list(problem.energy)
    for unit, names in enumerate(problem.members):
        if names[0] in in_parts:
            time[unit] = energy[unit] = (math.inf,) * len(refusals)
    return problem.with_costs(time=time, energy=energy), stranded


def _nested_bound(scope: Scope, unit: int) -> Cost:
    bodies = scope.bodies[unit].values()
    # Bodies count as split only if some step in them leaves the host, where it has the choice.
    hop = 0.0 if host_is_limited(scope.problem) else min(map(_cheapest_hop, bodies))
    if hop == math.inf:
        return Cost(math.inf, math.inf)
    time, energy = (max(hop, *(_least(body, figure) for body in bodies)) for figure in (0, 1))
    return Cost(scope.trips(unit) * time, scope.trips(unit) * energy)


def _cheapest_hop(scope: Scope) -> float:
    """The least launch among the other devices that take anything here."""
    problem = scope.problem
    launches = [
        terms.launch_us
        for device, terms in enumerate(problem.devices)
        if device != problem.host and any(row[device] < math.inf for row in problem.time)
    ]
    inner = [
        _cheapest_hop(body) if scope.trips(unit) else 0.0
        for unit, bodies in scope.bodies.items()
        if unit not in scope.obstacles
        for body in bodies.values()
    ]
    return min(launches + inner, default=math.inf)


def _least(scope: Scope, figure: int) -> float:
    """A bound on any plan of a body, in time (0) or energy (1), that takes one pass to find."""
    problem = scope.problem
    costs = (problem.time, problem.energy)[figure]
    if scope.nested_bounds or not costs:
        nested_bounds = {unit: bound[figure] for unit, bound in scope.nested_bounds.items()}
        return sum(min(*row, nested_bounds.get(unit, math.inf)) for unit, row in enumerate(costs))
    on_host = problem.devices[problem.host].launch_us + sum(row[problem.host] for row in costs)
    return min(on_host, _cheapest_hop(scope) + sum(map(min, costs)))


def _may_pay(problem: Problem, unit: int, bound: Cost) -> bool:
    """Not if a host step of its own could always stand in for the nested plans, at no loss."""
    if host_is_limited(problem) or problem.time[unit][problem.host] == math.inf:
        return bound.time < math.inf
    whole = alone_on_host(problem, unit)
    return bound.time < whole.time or bound.energy < whole.energy
