"""A graph and the bodies within it, each reduced to a problem, and which bodies may be split."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from partitioner.costs.roofline import trip_count
from partitioner.driver import Refusal, System
from partitioner.errors import NoPlan
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan.options import PlanOptions
from partitioner.plan.refusals import Refusals, ask_drivers, why_whole
from partitioner.planning.measured import with_measured_times
from partitioner.planning.pricing import Cost, step_cost
from partitioner.planning.problem import Problem, build_problem


@dataclass(frozen=True)
class Scope:
    graph: Graph
    refusals: Refusals
    problem: Problem
    # The caller's pins on this graph's operations and on those in its bodies.
    pins: Mapping[str, str]
    # By unit, then attribute. Absent if a body has an operation that no device takes.
    bodies: Mapping[int, Mapping[str, Scope]]
    # By unit, for those whose bodies it may pay to split: the least that this can cost.
    floors: Mapping[int, Cost]
    # By unit: why its bodies must not be split.
    obstacles: Mapping[int, str]
    # Why no plan exists unless bodies are split.
    stranded: str | None

    def operation(self, unit: int) -> Operation:
        return self.graph.by_name[self.problem.members[unit][0]]

    def trips(self, unit: int) -> int:
        return trip_count(self.operation(unit), self.graph)[0]


def survey(
    graph: Graph,
    system: System,
    options: PlanOptions,
    refusals: Refusals | None = None,
    without: Collection[str] = (),
) -> Scope:
    """Raises NoPlan if there is an operation that no device takes, whole or in parts."""
    graph = with_measured_times(graph, system, options.relaxed)
    # Only the outermost operations are measured.
    system = replace(system, measurements=None)
    holders = [op for op in graph.operations if op.bodies]
    inner_names = {inner.name for op in holders for inner in _within(op)}
    own_pins = {name: pin for name, pin in options.pins.items() if name not in inner_names}
    if refusals is None:
        refusals = ask_drivers(graph, system, replace(options, pins=own_pins))
    table = _with_more_rules(refusals, graph, system, options, without)
    host = system.device_names.index(system.host)
    bodies, obstacles = {}, {}
    for op in holders:
        try:
            bodies[op.name] = {
                key: survey(body, system, _for_body(options, body), None, without)
                for key, body in op.bodies.items()
            }
        except NoPlan as error:
            obstacles[op.name] = str(error)
        if obstacle := why_whole(op, options.pins, table[host].get(op.name, ())):
            obstacles[op.name] = obstacle
    splittable = [op.name for op in holders if op.name not in obstacles]
    problem, stranded = _problem(graph, system, table, options.relaxed, splittable)
    unit_of = {names[0]: unit for unit, names in enumerate(problem.members)} if holders else {}
    scope = Scope(
        graph=graph,
        refusals=table,
        problem=problem,
        pins=options.pins,
        bodies={unit_of[name]: scopes for name, scopes in bodies.items()},
        floors={},
        obstacles={unit_of[name]: obstacle for name, obstacle in obstacles.items()},
        stranded=stranded,
    )
    floors = {unit_of[name]: _floor(scope, unit_of[name]) for name in splittable}
    return replace(scope, floors={u: f for u, f in floors.items() if _may_pay(problem, u, f)})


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
    return terms.memory_bytes is not None or terms.max_steps is not None


def _within(op: Operation) -> list[Operation]:
    return [o for body in op.bodies.values() for g in nested_graphs(body) for o in g.operations]


def _for_body(options: PlanOptions, body: Graph) -> PlanOptions:
    if not options.pins:
        return options
    names = (name for graph in nested_graphs(body) for name in graph.by_name)
    return replace(
        options, pins={name: options.pins[name] for name in names if name in options.pins}
    )


def _with_more_rules(
    refusals: Refusals, graph: Graph, system: System, options: PlanOptions, without: Collection[str]
) -> Refusals:
    """Devices left out refuse all, and a pin in a body keeps the whole from other devices."""
    added: list[dict[str, Refusal]] = [{} for _ in refusals]
    for op in graph.operations:
        for inner in _within(op) if op.bodies and options.pins else ():
            pin = options.pins.get(inner.name)
            for device, rules in zip(system.device_names, added, strict=True):
                if pin not in (None, device):
                    reason = f"{inner.name!r}, within it, is pinned to {pin}"
                    rules.setdefault(op.name, Refusal("body", reason))
    for device, rules in zip(system.device_names, added, strict=True):
        if device in without:
            rules |= dict.fromkeys(graph.by_name, Refusal("driver", "was left out of planning"))
    return [
        {**refused, **{name: [*refused.get(name, ()), rule] for name, rule in rules.items()}}
        if rules
        else refused
        for refused, rules in zip(refusals, added, strict=True)
    ]


def _problem(
    graph: Graph, system: System, refusals: Refusals, relaxed: bool, splittable: Collection[str]
) -> tuple[Problem, str | None]:
    """An operation that runs only in parts stays in the problem, refused by every device."""
    try:
        return build_problem(graph, system, refusals, relaxed), None
    except NoPlan as error:
        stranded = str(error)
    in_parts = {name for name in splittable if all(name in refused for refused in refusals)}
    lenient = [{n: rules for n, rules in each.items() if n not in in_parts} for each in refusals]
    problem = build_problem(graph, system, lenient, relaxed)
    time, energy = list(problem.time), list(problem.energy)
    for unit, names in enumerate(problem.members):
        if names[0] in in_parts:
            time[unit] = energy[unit] = (math.inf,) * len(refusals)
    return replace(problem, time=time, energy=energy), stranded


def _floor(scope: Scope, unit: int) -> Cost:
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
    if scope.floors or not costs:
        floors = {unit: floor[figure] for unit, floor in scope.floors.items()}
        return sum(min(*row, floors.get(unit, math.inf)) for unit, row in enumerate(costs))
    on_host = problem.devices[problem.host].launch_us + sum(row[problem.host] for row in costs)
    return min(on_host, _cheapest_hop(scope) + sum(map(min, costs)))


def _may_pay(problem: Problem, unit: int, floor: Cost) -> bool:
    """Not if a host step of its own could always stand in for the nested plans, at no loss."""
    if host_is_limited(problem) or problem.time[unit][problem.host] == math.inf:
        return floor.time < math.inf
    whole = alone_on_host(problem, unit)
    return floor.time < whole.time or floor.energy < whole.energy
