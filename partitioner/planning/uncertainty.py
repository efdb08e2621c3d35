"""What a plan's times rest on, and how far a fitted speed can be trusted for this model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from partitioner.costs.amounts import amounts, mflop
from partitioner.costs.ratios import RatioCosts
from partitioner.costs.speeds import main_class, speed_class
from partitioner.driver import Seen, Speed, System
from partitioner.graph import Graph, Operation
from partitioner.plan import PlanStep, SpeedRecord, Uncertainty, Unlike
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
            speed_class(op, inner, speeds, relaxed)
            for op, inner, on in (_placed(graph, steps) if speeds else ())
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
    for step in steps:
        own, device = speeds[step.device], step.device
        stated = RatioCosts(device, system.performance(device), device == system.host, relaxed)
        for op in map(graph.by_name.__getitem__, step.operations):
            kind = _class_of(op, graph, list(own), relaxed)
            is_given = op.name in measured.get(step.device, ()) or stated.is_stated(op)
            if is_given or kind not in own or own[kind].basis != "fitted":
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


def _placed(graph: Graph, steps: Sequence[PlanStep]) -> Iterator[tuple[Operation, Graph, str]]:
    for step in steps:
        for op in map(graph.by_name.__getitem__, step.operations):
            for attribute, body in op.bodies.items():
                whole = step.model_copy(update={"operations": list(body.by_name), "bodies": None})
                yield from _placed(body, step.bodies[attribute].steps if step.bodies else [whole])
            if not op.bodies:
                yield op, graph, step.device


def _class_of(op: Operation, graph: Graph, classes: Sequence[str], relaxed: bool) -> str:
    if op.bodies:
        return main_class(graph.segment([op.name]), classes, relaxed) or ""
    return speed_class(op, graph, classes, relaxed)


def _how_unlike(op: Operation, graph: Graph, kind: str, seen: Seen | None) -> str | None:
    amount = amounts(op, graph, kind)
    # What moves no data, or is fused, has next to no time to be wrong about.
    if seen is None or not (amount.get("activation_us_per_mb") or amount.get("weight_us_per_mb")):
        return None
    if (op.alias or op.type) not in seen.types:
        return "type"
    own = mflop(amount), amount["weight_us_per_mb"], amount["activation_us_per_mb"]
    most = seen.mflop, seen.weight_mb, seen.activation_mb
    return "size" if any(a > _REACH * b for a, b in zip(own, most, strict=True)) else None
