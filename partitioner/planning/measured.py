"""Planning with times that were measured: they become the operations' stated costs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from partitioner.costs.roofline import host_time_us
from partitioner.driver import Measurements, System
from partitioner.errors import InvalidInput
from partitioner.graph import Graph, Operation, format_shape
from partitioner.plan import CostsRecord, Plan
from partitioner.plan.options import PlanOptions
from partitioner.planning.warm_start import Seed, SeedStep


def with_measured_times(graph: Graph, system: System, relaxed: bool) -> Graph:
    """Raises InvalidInput unless the system's measurements are of this very graph."""
    measurements = system.measurements
    if measurements is None:
        return graph
    _check(measurements, graph, relaxed)

    def costed(op: Operation) -> Operation:
        measured = {
            d: times[op.name] for d, times in measurements.times.items() if op.name in times
        }
        if not measured:
            return op
        stated = op.cost_us if isinstance(op.cost_us, Mapping) else {}
        on_host = host_time_us(op, graph, system.host)
        return replace(op, cost_us={system.host: on_host, **stated, **measured})

    return replace(graph, operations=tuple(map(costed, graph.operations)))


def timed_steps(measurements: Measurements, options: PlanOptions) -> Seed:
    """The steps that were fastest when timed whole, if they were planned under these options."""
    timed, asked = measurements.timed, (options.objective, options.pins, options.pool_limit)
    if timed is None or asked != (timed.objective, timed.pins, timed.pool_limit):
        return []
    steps = timed.steps if options.strategy == "search" else ()
    return [SeedStep(device, names, split=False) for device, names in steps]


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
        measured=list(measurements.times),
        timed_us=timed.measured_us if timed and is_the_one else None,
    )
    return plan.model_copy(update={"costs": record})


def _check(measurements: Measurements, graph: Graph, relaxed: bool) -> None:
    def refuse(reason: str) -> InvalidInput:
        return InvalidInput(f"the costs were measured {reason}; run `hetplan tune` for this case")

    if measurements.model_sha256 != graph.sha256:
        raise refuse(
            f"for another model: {measurements.model_name!r} ({measurements.model_sha256[:12]}), "
            f"not {graph.name!r} ({graph.sha256[:12]})"
        )
    for name in graph.inputs:
        then, now = measurements.shapes.get(name), graph.operands[name].shape
        if then != now:
            raise refuse(f"with {name!r} as {format_shape(then)}, not {format_shape(now)}")
    if measurements.relaxed != relaxed:
        raise refuse(f"{'with' if measurements.relaxed else 'without'} relaxed precision")
    for device, times in measurements.times.items():
        if unknown := times.keys() - {*graph.by_name, *graph.folded}:
            raise refuse(f"on {device} for {min(unknown)!r}, which the model does not run")
