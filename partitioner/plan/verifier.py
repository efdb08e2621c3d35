"""Checks a plan against the graph and the system alone.

It is deliberately naive, and shares none of the planner's bookkeeping.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from partitioner.costs.roofline import host_time_us, trip_count
from partitioner.driver import Refusal, System
from partitioner.errors import BrokenPlan, InvalidInput
from partitioner.graph import Graph
from partitioner.plan import Plan, PlanStep
from partitioner.plan.options import PlanOptions
from partitioner.plan.pool_verifier import verify_pool
from partitioner.plan.refusals import (
    Refusals,
    ask_drivers,
    binds_stored_plans,
    performance_class,
    why_whole,
)

# Whether a device's refusals of an operation rule out a plan that puts it there.
Binds = Callable[[Sequence[Refusal]], bool]


def verify_plan(plan: Plan, graph: Graph, system: System, refusals: Refusals) -> None:
    """Raises BrokenPlan, naming the first rule that is broken."""
    _verify_steps(plan, graph, system, refusals, plan, bool)
    _verify_limits(plan, graph, system)
    _verify_estimate(plan, graph, system)


def verify_origin(plan: Plan, model: Graph, system: System | None = None) -> None:
    """Raises InvalidInput if the plan was made for another model or system."""
    for what, recorded, actual in (("model", plan.model, model), ("system", plan.system, system)):
        if actual is not None and recorded.sha256 != actual.sha256:
            raise InvalidInput(
                f"the plan was made for another {what}: {recorded.name!r} "
                f"({recorded.sha256[:12]}), not {actual.name!r} ({actual.sha256[:12]})"
            )


def verify_structure(plan: Plan, graph: Graph, system: System, refusals: Refusals) -> None:
    """All that running the plan relies on. A stored plan may rest on other costs than today's."""
    _verify_steps(plan, graph, system, refusals, plan, binds_stored_plans)
    _verify_limits(plan, graph, system)


def _verify_steps(
    plan: Plan, graph: Graph, system: System, refusals: Refusals, top: Plan, binds: Binds
) -> None:
    by_device = dict(zip(system.device_names, refusals, strict=True))
    step_of = _verify_placement(plan, graph, by_device, binds)
    outputs = set(graph.outputs)
    for step in plan.steps:
        _verify_boundary(step, graph, outputs, step_of)
    if plan.kind != ("empty", "simple", "compound")[min(len(plan.steps), 2)]:
        raise BrokenPlan(f"a plan of {len(plan.steps)} steps is not {plan.kind}")
    verify_pool(plan, graph)
    if top.options.pool_limit is not None and plan.pool.size > top.options.pool_limit:
        raise BrokenPlan(f"the pool is larger than {top.options.pool_limit} bytes")
    for step in plan.steps:
        if step.bodies is not None:
            _verify_nested(step, graph, system, by_device[step.device], top, binds)


def _verify_nested(
    step: PlanStep,
    graph: Graph,
    system: System,
    refused: Mapping[str, Sequence[Refusal]],
    top: Plan,
    binds: Binds,
) -> None:
    op = graph.by_name[step.operations[0]]
    if step.device != system.host:
        raise BrokenPlan(f"step {step.index} has nested plans, and is not on the host")
    if obstacle := why_whole(op, top.options.pins, refused.get(op.name, ())):
        raise BrokenPlan(f"operation {op.name!r} cannot have nested plans: {obstacle}")
    for attribute, plan in (step.bodies or {}).items():
        body = op.bodies[attribute]
        pins = {name: pin for name, pin in top.options.pins.items() if name in body.by_name}
        options = PlanOptions(objective=top.objective, relaxed=top.options.relaxed, pins=pins)
        try:
            if plan.options.relaxed != top.options.relaxed:
                raise BrokenPlan("it differs from the outer plan in `relaxed`")
            _verify_steps(plan, body, system, ask_drivers(body, system, options), top, binds)
        except BrokenPlan as cause:
            raise BrokenPlan(f"in {attribute} of {op.name!r}: {cause}") from cause


def _verify_placement(
    plan: Plan, graph: Graph, refusals: Mapping[str, Mapping[str, Sequence[Refusal]]], binds: Binds
) -> dict[str, int]:
    step_of: dict[str, int] = {}
    for index, step in enumerate(plan.steps):
        if step.index != index or not step.operations or step.device not in refusals:
            raise BrokenPlan(f"step {index} is misnumbered, empty, or on an unknown device")
        for name in step.operations:
            if name not in graph.by_name or name in step_of:
                raise BrokenPlan(f"operation {name!r} is unknown or placed twice")
            if binds(refusals[step.device].get(name, ())) and step.bodies is None:
                raise BrokenPlan(f"{step.device} refuses operation {name!r}")
            for operand in graph.by_name[name].reads:
                if operand in graph.producers and graph.producers[operand].name not in step_of:
                    raise BrokenPlan(f"operation {name!r} reads {operand!r} before it is written")
            step_of[name] = index
    for op in graph.operations:
        if op.name not in step_of:
            raise BrokenPlan(f"operation {op.name!r} is in no step")
    for op in graph.operations:
        if op.group and step_of[op.name] != step_of[op.group.name]:
            raise BrokenPlan(f"the quantised group of {op.group.name!r} is cut")
    return step_of


def _verify_boundary(
    step: PlanStep, graph: Graph, outputs: set[str], step_of: Mapping[str, int]
) -> None:
    ops = [graph.by_name[name] for name in step.operations]
    written = {name for op in ops for name in op.writes}
    read = {name for op in ops for name in op.reads if not graph.operands[name].constant} - written
    computed = {name for name in read if name in graph.producers}
    expected = {
        "model_inputs": read - computed,
        "temps_as_inputs": computed - outputs,
        "outputs_as_inputs": computed & outputs,
        "model_outputs": written & outputs,
        "temps_as_outputs": {
            name
            for name in written - outputs
            if any(step_of[op.name] != step.index for op in graph.consumers.get(name, ()))
        },
    }
    for field, names in expected.items():
        if sorted(getattr(step, field)) != sorted(names):
            raise BrokenPlan(f"step {step.index}: {field} should be {sorted(names)}")
    writers = sorted({step_of[graph.producers[name].name] for name in computed})
    if step.depends_on != writers:
        raise BrokenPlan(f"step {step.index}: depends_on should be {writers}")
    if step.bodies is not None and (len(ops) > 1 or step.bodies.keys() != ops[0].bodies.keys()):
        raise BrokenPlan(f"step {step.index}: its bodies are not those of its one operation")


def _verify_limits(plan: Plan, graph: Graph, system: System) -> None:
    step_counts: Counter[str] = Counter()
    held: dict[str, dict[str, int]] = defaultdict(dict)

    def tally(plan: Plan, graph: Graph) -> None:
        for step in plan.steps:
            if step.bodies is not None:
                for attribute, body in graph.by_name[step.operations[0]].bodies.items():
                    tally(step.bodies[attribute], body)
                continue
            step_counts[step.device] += 1
            for name in step.operations:
                for operand in map(graph.operands.__getitem__, graph.by_name[name].reads):
                    if operand.constant:
                        held[step.device][operand.name] = operand.estimated_bytes

    tally(plan, graph)
    for driver in system.drivers:
        limits = driver.performance
        if limits.max_steps is not None and step_counts[driver.name] > limits.max_steps:
            raise BrokenPlan(f"{driver.name} runs more than {limits.max_steps} steps")
        if (
            limits.memory_bytes is not None
            and sum(held[driver.name].values()) > limits.memory_bytes
        ):
            raise BrokenPlan(f"{driver.name} holds more than {limits.memory_bytes} bytes")


def _verify_estimate(plan: Plan, graph: Graph, system: System) -> None:
    load: dict[str, float] = defaultdict(float)
    free_at: dict[str, float] = defaultdict(float)
    ends: list[float] = []
    total_energy = 0.0
    for step in plan.steps:
        for attribute, body in (step.bodies or {}).items():
            _verify_estimate(body, graph.by_name[step.operations[0]].bodies[attribute], system)
        time, energy = _step_cost(step, graph, system, plan.options.relaxed)
        ends.append(max([free_at[step.device], *(ends[i] for i in step.depends_on)]) + time)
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


def _step_cost(step: PlanStep, graph: Graph, system: System, relaxed: bool) -> tuple[float, float]:
    if step.bodies is not None:
        trips = trip_count(graph.by_name[step.operations[0]], graph)[0]
        estimates = [body.estimate for body in step.bodies.values()]
        return trips * max(e.latency_us for e in estimates), trips * max(
            e.energy for e in estimates
        )
    device = system.driver(step.device).performance
    time = device.launch_us
    if device.transfer_gb_s:
        crossing = sum(graph.operands[name].estimated_bytes for name in step.inputs + step.outputs)
        time += crossing / (device.transfer_gb_s * 1000)
    energy = time
    for op in map(graph.by_name.__getitem__, step.operations):
        ratios = {"time": 1.0, "energy": 1.0}
        if step.device != system.host:
            if device.classes and (
                ratio := device.classes.get(performance_class(op, graph, device, relaxed))
            ):
                ratios = {"time": ratio.time, "energy": ratio.energy}
            ratios.update(device.by_type.get(op.type, {}))
        on_host = host_time_us(op, graph, system.host)
        stated = op.cost_us if isinstance(op.cost_us, Mapping) else {}
        time += stated.get(step.device, on_host * ratios["time"])
        energy += on_host * ratios["energy"]
    return time, energy
