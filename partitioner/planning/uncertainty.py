"""What a plan's times rest on, and how far a fitted speed can be trusted for this model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from partitioner.costs.amounts import amounts, mflop
from partitioner.costs.ratios import RatioCosts
from partitioner.costs.speeds import SpeedChoice, SpeedCosts, main_class
from partitioner.driver import Seen, Speed, System
from partitioner.graph import Graph, Operation
from partitioner.plan import PlanStep, SpeedRecord, Uncertainty, Unlike
from partitioner.plan.placed import placed
from partitioner.planning.context import PlanningContext

# A sum of linear terms holds for some way beyond the sizes that it was fitted on.
_REACH = 4


def speed_records(
    system: System, graph: Graph, steps: Sequence[PlanStep], relaxed: bool
) -> list[SpeedRecord]:
    """The host's are among them whether or not it has a step, since its baseline rests on them."""
    records = []
    for device in system.device_names:
        speeds = system.performance(device).speed or {}
        used = {
            kind
            for _, kind, on in _chosen(graph, steps, speeds, relaxed)
            if device in (on, system.host)
        }
        records += [
            SpeedRecord(
                device=device, performance_class=kind, basis=s.basis, source=s.source, error=s.error
            )
            for kind, s in speeds.items()
            if kind in used
        ]
    return records


def beyond_the_fits(
    system: System, graph: Graph, steps: Sequence[PlanStep], relaxed: bool
) -> Iterator[str]:
    """Assumptions, for operations on a calibrated device that its fits do not price."""
    for device in system.device_names:
        speeds = system.performance(device).speed or {}
        if any(speed.basis == "fitted" for speed in speeds.values()):
            chosen = _chosen(graph, steps, speeds, relaxed)
            if count := sum(kind is None and on == device for _, kind, on in chosen):
                basis = "a generic estimate" if device == system.host else "a ratio to the host"
                subject = f"{count} operation(s) on {device}"
                yield f"{subject} are of a class never timed, and are priced by {basis}"


def uncertainty(
    context: PlanningContext, graph: Graph, steps: Sequence[PlanStep]
) -> Uncertainty | None:
    system, relaxed = context.system, context.options.relaxed
    speeds = {name: system.performance(name).speed or {} for name in system.device_names}
    if not any(each.basis == "fitted" for own in speeds.values() for each in own.values()):
        return None
    measured = system.measurements.times if system.measurements else {}
    costs = dict(zip(speeds, context.costs.operation_costs(graph), strict=True))
    position = {name: at for at, name in enumerate(graph.by_name)}
    parts: list[tuple[Speed, float]] = []
    unlike: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    choices = {device: SpeedChoice(graph, own, relaxed) for device, own in speeds.items()}
    for step in steps:
        own, device = speeds[step.device], step.device
        stated = RatioCosts(device, system.performance(device), device == system.host, relaxed)
        by_speed = SpeedCosts(stated, own)
        for op in map(graph.by_name.__getitem__, step.operations):
            whole = op.bodies and main_class(graph.segment([op.name]), own, relaxed)
            kind = whole or choices[device](op)
            is_given = op.name in measured.get(device, ()) or by_speed.is_given(op)
            if is_given or kind is None or own[kind].basis != "fitted":
                continue
            time_us = min(costs[step.device].time[position[op.name]], step.estimate.compute_us)
            parts.append((own[kind], time_us))
            if reason := _how_unlike(op, graph, kind, own[kind].seen):
                unlike[step.device, op.type, reason].append(time_us)
        launches = (s for s in own.values() if s.launch_us == step.estimate.launch_us)
        parts += [(s, step.estimate.launch_us) for s in launches if s.basis == "fitted"][:1]
    if not (fitted_us := sum(us for _, us in parts)):
        return None
    is_known = all(speed.error is not None for speed, _ in parts)
    error = sum((speed.error or 0) * us for speed, us in parts) / fitted_us
    rows = [
        Unlike(device=device, type=kind, reason=why, operations=len(times), time_us=sum(times))
        for (device, kind, why), times in unlike.items()
    ]
    return Uncertainty(
        error=round(error, 4) if is_known else None,
        fitted_share=round(min(1.0, fitted_us / sum(s.estimate.time_us for s in steps)), 4),
        unlike=sorted(rows, key=lambda row: -row.time_us),
    )


def _chosen(
    graph: Graph, steps: Sequence[PlanStep], speeds: Mapping[str, Speed], relaxed: bool
) -> Iterator[tuple[Operation, str | None, str]]:
    """Each plain operation, with the class of these speeds that would price it, and its device."""
    choices: dict[int, SpeedChoice] = {}
    for op, inner, device in placed(graph, steps) if speeds else ():
        if id(inner) not in choices:
            choices[id(inner)] = SpeedChoice(inner, speeds, relaxed)
        if not op.bodies:
            yield op, choices[id(inner)](op), device


def _how_unlike(op: Operation, graph: Graph, kind: str, seen: Seen | None) -> str | None:
    if op.bodies:
        inner = (_how_unlike(o, b, kind, seen) for b in op.bodies.values() for o in b.operations)
        return next(filter(None, inner), None)
    amount = amounts(op, graph, kind)
    # What moves no data, or is fused, has next to no time to be wrong about.
    if seen is None or not (amount.get("activation_us_per_mb") or amount.get("weight_us_per_mb")):
        return None
    if (op.alias or op.type) not in seen.types:
        return "type"
    own = mflop(amount), amount["weight_us_per_mb"], amount["activation_us_per_mb"]
    most = seen.mflop, seen.weight_mb, seen.activation_mb
    return "size" if any(a > _REACH * b for a, b in zip(own, most, strict=True)) else None
