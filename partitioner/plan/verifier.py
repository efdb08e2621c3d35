"""Checks a plan against the graph and the system alone.

It is deliberately naive, and shares none of the planner's bookkeeping.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from partitioner.costs.system_costs import SystemCosts
from partitioner.driver import Performance, System
from partitioner.errors import BrokenPlan, InvalidInput
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.plan import Plan, PlanStep
from partitioner.plan.holdings import holdings, peak_bytes, steps_within
from partitioner.plan.pool_verifier import verify_pool
from partitioner.plan.refusals import Refusals, Refused, why_whole

# Asked about the graph, and about each body that has a plan.
RefusalsOf = Callable[[Graph], Refusals]


def verify_plan(plan: Plan, graph: Graph, costs: SystemCosts, refusals_of: RefusalsOf) -> None:
    """Raises BrokenPlan, naming the first rule that is broken."""
    verify_structure(plan, graph, costs, refusals_of)
    _verify_estimate(plan, graph, costs)


def verify_origin(plan: Plan, model: Graph, system: System | None = None) -> None:
    """Raises InvalidInput if the plan was made for another model or system."""
    for what, recorded, actual in (("model", plan.model, model), ("system", plan.system, system)):
        if actual is not None and recorded.sha256 != actual.sha256:
            raise InvalidInput(
                f"the plan was made for another {what}: {recorded.name!r} "
                f"({recorded.sha256[:12]}), not {actual.name!r} ({actual.sha256[:12]})"
            )


def verify_structure(plan: Plan, graph: Graph, costs: SystemCosts, refusals_of: RefusalsOf) -> None:
    """All that running the plan relies on. A stored plan may rest on other costs than today's."""
    _verify_steps(plan, graph, costs, refusals_of, plan)
    _verify_limits(plan, graph, costs.system)


def _verify_steps(
    plan: Plan, graph: Graph, costs: SystemCosts, refusals_of: RefusalsOf, top: Plan
) -> None:
    by_device = dict(zip(costs.system.device_names, refusals_of(graph), strict=True))
    _verify_placement(plan, graph, by_device)
    _verify_boundaries(plan, graph)
    if plan.kind != ("empty", "simple", "compound")[min(len(plan.steps), 2)]:
        raise BrokenPlan(f"a plan of {len(plan.steps)} steps is not {plan.kind}")
    verify_pool(plan, graph)
    if top.options.pool_limit is not None and plan.pool.size > top.options.pool_limit:
        raise BrokenPlan(f"the pool is larger than {top.options.pool_limit} bytes")
    for step in plan.steps:
        if step.bodies is not None:
            _verify_nested(step, graph, costs, refusals_of, top)


def _verify_nested(
    step: PlanStep, graph: Graph, costs: SystemCosts, refusals_of: RefusalsOf, top: Plan
) -> None:
    op, system = graph.by_name[step.operations[0]], costs.system
    if step.device != system.host:
        raise BrokenPlan(f"step {step.index} has nested plans, and is not on the host")
    on_host = refusals_of(graph)[system.device_names.index(system.host)].get(op.name, ())
    if obstacle := why_whole(op, graph, top.options.pins, on_host, costs.is_stated(op)):
        raise BrokenPlan(f"operation {op.name!r} cannot have nested plans: {obstacle}")
    for attribute, plan in (step.bodies or {}).items():
        try:
            if plan.options.relaxed != top.options.relaxed:
                raise BrokenPlan("it differs from the outer plan in `relaxed`")
            _verify_steps(plan, op.bodies[attribute], costs, refusals_of, top)
        except BrokenPlan as cause:
            raise BrokenPlan(f"in {attribute} of {op.name!r}: {cause}") from cause


def _verify_placement(plan: Plan, graph: Graph, refusals: Mapping[str, Refused]) -> None:
    step_of: dict[str, int] = {}
    unwritten = {name for op in graph.operations for name in op.writes}
    for index, step in enumerate(plan.steps):
        if step.index != index or not step.operations or step.device not in refusals:
            raise BrokenPlan(f"step {index} is misnumbered, empty, or on an unknown device")
        for name in step.operations:
            if name not in graph.by_name or name in step_of:
                raise BrokenPlan(f"operation {name!r} is unknown or placed twice")
            if refusals[step.device].get(name) and step.bodies is None:
                raise BrokenPlan(f"{step.device} refuses operation {name!r}")
            op = graph.by_name[name]
            if not unwritten.isdisjoint(op.reads):
                operand = next(each for each in op.reads if each in unwritten)
                raise BrokenPlan(f"operation {name!r} reads {operand!r} before it is written")
            unwritten.difference_update(op.writes)
            step_of[name] = index
    if len(step_of) < len(graph.by_name):
        missing = next(name for name in graph.by_name if name not in step_of)
        raise BrokenPlan(f"operation {missing!r} is in no step")
    for op in graph.operations:
        if op.group and step_of[op.name] != step_of[op.group.name]:
            raise BrokenPlan(f"{op.group} is cut")
    for link in graph.resident.values():
        users = [*graph.consumers[link.input], graph.producers[link.output]]
        if len({step_of[op.name] for op in users}) > 1:
            raise BrokenPlan(f"the state {link.input!r} is read and written in different steps")


def _verify_boundaries(plan: Plan, graph: Graph) -> None:
    outputs = set(graph.outputs)
    constants = {name for name, operand in graph.operands.items() if operand.constant}
    written_in: dict[str, int] = {}
    crossing: set[str] = set()
    uses = []
    for step in plan.steps:
        read, written = set[str](), set[str]()
        for op in map(graph.by_name.__getitem__, step.operations):
            read.update(op.reads)
            written.update(op.writes)
        read = read - written - constants
        written_in |= dict.fromkeys(written, step.index)
        crossing |= read
        uses.append((read, written))
    given = crossing - written_in.keys()
    for step, (read, written) in zip(plan.steps, uses, strict=True):
        computed = read - given
        for field, listed, names in (
            ("model_inputs", step.model_inputs, read & given),
            ("temps_as_inputs", step.temps_as_inputs, computed - outputs),
            ("outputs_as_inputs", step.outputs_as_inputs, computed & outputs),
            ("model_outputs", step.model_outputs, written & outputs),
            ("temps_as_outputs", step.temps_as_outputs, (written & crossing) - outputs),
        ):
            if len(listed) != len(names) or (listed and set(listed) != names):
                raise BrokenPlan(f"step {step.index}: {field} should be {sorted(names)}")
        writers = sorted(set(map(written_in.__getitem__, computed)))
        if step.depends_on != writers:
            raise BrokenPlan(f"step {step.index}: depends_on should be {writers}")
        if step.bodies is not None and (
            len(step.operations) > 1
            or step.bodies.keys() != graph.by_name[step.operations[0]].bodies.keys()
        ):
            raise BrokenPlan(f"step {step.index}: its bodies are not those of its one operation")


def _verify_limits(plan: Plan, graph: Graph, system: System) -> None:
    step_counts: Counter[str] = Counter()
    copies: dict[str, int] = {}
    performance = {device: system.performance(device) for device in system.device_names}
    for step, home in steps_within(plan.steps, graph):
        step_counts[step.device] += step.bodies is None
        if step.sizes and not getattr(
            system.driver(step.device), "shares_weights_across_sizes", False
        ):
            copies[step.device] = step.sizes
        if performance[step.device].capacity_bytes is not None:
            is_split = step.bodies is not None
            peak = peak_bytes(home, step.operations, step.inputs, step.outputs, is_split=is_split)
            if step.peak_bytes < peak:
                raise BrokenPlan(f"step {step.index}: peak_bytes should be {peak}")
    for device, held in holdings(plan.steps, graph, system.host, copies).items():
        limits = performance[device]
        if limits.max_steps is not None and step_counts[device] > limits.max_steps:
            raise BrokenPlan(f"{device} runs more than {limits.max_steps} steps")
        if limits.memory_bytes is not None and held.constant_bytes > limits.memory_bytes:
            raise BrokenPlan(f"{device} holds more than {limits.memory_bytes} bytes")
        if limits.capacity_bytes is not None and held.total_bytes > limits.capacity_bytes:
            raise BrokenPlan(
                f"{device} holds {held.total_bytes} bytes in all, over its capacity_bytes of "
                f"{limits.capacity_bytes}"
            )


def _verify_estimate(plan: Plan, graph: Graph, costs: SystemCosts) -> None:
    by_device = dict(zip(costs.system.device_names, costs.operation_costs(graph), strict=True))
    performance = {device: costs.system.performance(device) for device in by_device}
    position = {op.name: index for index, op in enumerate(graph.operations)}
    load: dict[str, float] = defaultdict(float)
    free_at: dict[str, float] = defaultdict(float)
    ends: list[float] = []
    total_energy = 0.0
    for step in plan.steps:
        for attribute, body in (step.bodies or {}).items():
            _verify_estimate(body, graph.by_name[step.operations[0]].bodies[attribute], costs)
        if step.bodies is None:
            time = energy = _overhead(step, graph, performance[step.device])
            times, energies, _ = by_device[step.device]
            for at in map(position.__getitem__, step.operations):
                time += times[at]
                energy += energies[at]
        else:
            trips = format_of(graph).trip_count(graph.by_name[step.operations[0]], graph)[0]
            time = trips * max(body.estimate.latency_us for body in step.bodies.values())
            energy = trips * max(body.estimate.energy for body in step.bodies.values())
        ends.append(max([free_at[step.device], *map(ends.__getitem__, step.depends_on)]) + time)
        free_at[step.device] = ends[-1]
        load[step.device] += time
        total_energy += energy
    figures = {
        "latency_us": sum(load.values()),
        "makespan_us": max(ends, default=0.0),
        "period_us": max(load.values(), default=0.0),
        "energy": total_energy,
    }
    for name, figure in figures.items():
        if not math.isclose(getattr(plan.estimate, name), figure, rel_tol=1e-6, abs_tol=1e-9):
            raise BrokenPlan(f"{name} is {figure}, not {getattr(plan.estimate, name)}")
    if plan.lower_bound > plan.cost * (1 + 1e-6) + 1e-9:
        raise BrokenPlan(f"the lower bound {plan.lower_bound} exceeds the cost {plan.cost}")
    deadline = plan.options.deadline_us
    if deadline is not None and figures["latency_us"] > deadline * (1 + 1e-6):
        raise BrokenPlan(f"the plan misses its deadline of {deadline} µs")


def _overhead(step: PlanStep, graph: Graph, device: Performance) -> float:
    if not device.transfer_gb_s:
        return device.launch_us
    names = step.inputs + step.outputs
    if graph.resident:
        inside = set(step.operations)
        names = [
            name
            for name in names
            if name not in graph.resident
            or name in step.outputs_as_inputs
            or any(op.name not in inside for op in graph.consumers.get(name, ()))
        ]
    crossing = sum([graph.operands[name].estimated_bytes for name in names])
    return device.launch_us + crossing / (device.transfer_gb_s * 1000)
