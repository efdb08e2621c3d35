"""Turns a profile's rows into one device's entry in a cost file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from partitioner.costs.measured import check_measurements
from partitioner.costs.roofline import host_time_us
from partitioner.driver import System
from partitioner.errors import InvalidInput, suggest
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, Shapes
from partitioner.graph import Graph, format_shape
from partitioner.graph.rewriting import nested_operations
from partitioner.planning.context import PlanningContext
from partitioner.tuning.cost_file import MOST_US, Costs, DeviceCosts, costs_for, with_costs
from partitioner.tuning.importing.fusions import clusters_of
from partitioner.tuning.importing.profile import CPU, Profile, ProfileRow, ReadProfile
from partitioner.tuning.importing.report import FusedTime, ImportedCosts, UnusedRow


def import_profile(
    model: Graph,
    system: System,
    device: str,
    read: ReadProfile,
    label: str,
    shapes: Shapes | None,
    relaxed: bool,
    earlier: Costs | None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> ImportedCosts:
    """`label` names the file in errors."""
    shapes = {**(earlier.model.shapes if earlier else {}), **(shapes or {})}
    context = PlanningContext.new(model, system, shapes, None, limits, relaxed=relaxed)
    graph = context.graph
    if device not in system.device_names:
        known = suggest(device, system.device_names)
        raise InvalidInput(f"system {system.name!r} has no device {device!r}{known}")
    _check_sized(graph)
    base = earlier or costs_for(graph, system, relaxed)
    if earlier and (measurements := with_costs(system, earlier).measurements):
        check_measurements(measurements, graph, relaxed)
    profile = read(context.model, graph)
    if sum(row.us for row in profile.rows) > MOST_US:
        raise InvalidInput(f"{label}: the times add up to decades; check their unit")
    provider = _provider_of(device, system, profile, label)
    _check_something_matches(profile, provider, graph, label)
    result = _attributed(profile, provider, graph, system.host, device, base)
    return replace(result, notes=[*profile.notes, *_notes(result, base, system.host)])


def _check_sized(graph: Graph) -> None:
    for name in graph.inputs:
        operand = graph.operands[name]
        if operand.kind == "tensor" and operand.static_shape is None:
            raise InvalidInput(
                f"times hold at one size, and input {name!r} is {format_shape(operand.shape)}; "
                f"give the shape at which it was timed, as in --shape {name}=1,3,224,224"
            )


def _provider_of(device: str, system: System, profile: Profile, label: str) -> str | None:
    """What a runtime leaves on the processor was not timed on the accelerator."""
    providers = sorted({row.provider for row in profile.rows if row.provider})
    others = [name for name in providers if name != CPU]
    if not others:
        return CPU if providers else None
    options = {each["name"]: each.get("options") for each in system.document.get("devices", ())}
    clues = f"{device} {options.get(device) or ''}".lower()
    named = [name for name in others if name.lower() in clues]
    possible = named or ([CPU] if device == system.host else others)
    if len(possible) == 1 and possible[0] in providers:
        return possible[0]
    raise InvalidInput(
        f"{label} ran on {' and '.join(providers)}, and nothing says which is {device!r}; name "
        "another device, or put the provider's name into this one's"
    )


def _check_something_matches(
    profile: Profile, provider: str | None, graph: Graph, label: str
) -> None:
    own = [row for row in profile.rows if row.provider == provider]
    if any(row.operation in graph.by_name for row in own):
        return
    where = f" that ran on {provider}" if provider else ""
    longest = max(own, key=lambda row: row.us, default=None)
    example = ""
    if longest and graph.operations:
        example = f" (it has {longest.name[:80]!r}, and the model {graph.operations[0].name!r})"
    raise InvalidInput(
        f"{label}: no row{where} names an operation that {graph.name!r} runs{example}; "
        f"{profile.if_nothing_matches}"
    )


def _attributed(
    profile: Profile, provider: str | None, graph: Graph, host: str, device: str, base: Costs
) -> ImportedCosts:
    rows, times, used = profile.rows, dict[str, float](), set[int]()
    alone, fused = set[str](), []
    for cluster in clusters_of(rows, graph, profile.is_complete):
        if any(rows[at].provider != provider for at in cluster.rows):
            continue
        used.update(cluster.rows)
        us = math.fsum(rows[at].us for at in cluster.rows)
        times |= _shared(us, cluster.operations, graph, host)
        if len(cluster.operations) == 1:
            alone.update(cluster.operations)
        else:
            fused.append(FusedTime([rows[at].name for at in cluster.rows], cluster.operations, us))
    in_order = {name: times[name] for name in graph.by_name if name in times}
    entry = DeviceCosts(operations_us=in_order, imported_from=profile.source)
    # A plan that was timed whole would outrank the new times.
    costs = base.model_copy(update={"devices": base.devices | {device: entry}, "fastest": None})
    total_us = math.fsum(row.us for row in rows)
    left = [row for at, row in enumerate(rows) if at not in used]
    return ImportedCosts(
        costs=costs,
        device=device,
        source=profile.source,
        provider=provider,
        total_us=total_us,
        matched=[name for name in graph.by_name if name in alone],
        fused=fused,
        untimed=[name for name in graph.by_name if name not in times],
        notes=[],
        **_unused(left, provider, graph, total_us),
    )


def _shared(us: float, names: Sequence[str], graph: Graph, host: str) -> dict[str, float]:
    weights = [host_time_us(graph.by_name[name], graph, host) or 1.0 for name in names]
    whole = math.fsum(weights)
    return {name: us * (weight / whole) for name, weight in zip(names, weights, strict=True)}


def _unused(
    rows: Sequence[ProfileRow], provider: str | None, graph: Graph, total_us: float
) -> dict[str, list[UnusedRow]]:
    """By the report's field, the longest first."""
    never_run = dict.fromkeys(graph.folded, "is computed ahead of time")
    never_run |= dict.fromkeys(graph.dropped, "is needed by no output")
    holders = {
        inner.name: op.name
        for op in graph.operations
        for body in op.bodies.values()
        for inner in nested_operations(body)
    }
    unused: dict[str, list[UnusedRow]] = {"unmatched": [], "folded": [], "elsewhere": []}
    for row in sorted(rows, key=lambda row: -row.us):
        if row.provider != provider:
            kind, reason = "elsewhere", f"ran on {row.provider}"
        elif row.operation in never_run:
            kind, reason = "folded", never_run[row.operation]
        elif row.operation in holders:
            kind, reason = "unmatched", f"is in a body; give {holders[row.operation]!r} one time"
        elif row.operation in graph.by_name:
            kind, reason = "unmatched", "cannot be told from what ran on another provider"
        else:
            kind, reason = "unmatched", row.remark or "names no operation"
        share = row.us / total_us if total_us else 0.0
        unused[kind].append(UnusedRow(row.name, row.line, row.us, share, reason))
    return unused


def _notes(result: ImportedCosts, earlier: Costs, host: str) -> list[str]:
    notes, device = [], result.device
    if result.provider == CPU and device != host:
        notes.append(f"every row ran on the CPU; check that this is what {device!r} stands for")
    if device in earlier.devices:
        notes.append(f"the earlier costs of {device!r} are replaced")
    if earlier.fastest:
        notes.append(
            "the plan that tuning kept is left out, since it was chosen without these times"
        )
    return notes
