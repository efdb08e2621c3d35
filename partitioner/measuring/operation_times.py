"""Shares each step's measured time among its operations."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from partitioner.costs.roofline import host_time_us
from partitioner.driver import Driver, PrepareOptions, Value
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel, Inputs, program_for
from partitioner.runtime.devices.profiling import ProfilesOperations, scaled_to
from partitioner.runtime.devices.runtime import Runtime, device_of

if TYPE_CHECKING:
    from partitioner.measuring.benchmark import Benchmark

_log = logging.getLogger("hetplan")
_PROFILED_RUNS = 5


@dataclass(frozen=True, slots=True)
class OperationTime:
    name: str
    type: str
    step: int
    device: str
    # If so, the time is that of this machine's processor standing in.
    simulated: bool
    # Its share of the step's measured median.
    time_us: float
    # Whether the share comes from the driver's profiler or, lacking one, from the cost model.
    share_from: Literal["profile", "estimate"]
    # None where they depend on values: sizes known only at run time, branches and trips.
    flops: int | None
    gflops_per_s: float | None
    # Those that the processor stood in for, in nested plans too.
    simulated_devices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TypeTotal:
    type: str
    count: int
    time_us: float
    gflops_per_s: float | None


def operation_times(
    compiled: CompiledModel, inputs: Inputs, measured: Benchmark
) -> list[OperationTime]:
    """The slowest first. `measured` is the benchmark of these inputs."""
    values = Request(compiled.model, inputs).inputs
    program = program_for(compiled, values)
    plan, system, graph = program.plan, program.system, program.graph
    if any(fallback.scope == "model" and not fallback.within for fallback in measured.fallbacks):
        return []  # the steps did not run, so there is no time to share
    options = program.context.prepare_options
    usual = {t.index: t for t in sorted(measured.steps, key=lambda timing: timing.measured.runs)}
    last_reader = {name: step.index for step in plan.steps for name in step.inputs}
    rows = []
    for step in plan.steps:
        timing, part = usual[step.index], graph.part(step.operations, step.inputs, step.outputs)
        driver, arguments = system.driver(timing.device), [values[name] for name in step.inputs]
        weights = _profiled(compiled.settings.runtime, driver, part, options, arguments)
        guesses = {op.name: host_time_us(op, graph, system.host) for op in part.operations}
        times = scaled_to(weights or guesses, timing.measured.p50_us)
        for op in part.operations:
            flops, time_us = _flops(op, graph), times[op.name]
            rows.append(
                OperationTime(
                    *(op.name, op.type, step.index, driver.name, timing.simulated, time_us),
                    share_from="profile" if weights else "estimate",
                    flops=flops,
                    gflops_per_s=_rate(flops, time_us),
                    simulated_devices=timing.simulated_devices,
                )
            )
        if not last_reader.keys().isdisjoint(step.outputs):
            results = program.target(driver.name, part).run(arguments)
            values |= zip(step.outputs, results, strict=True)
        values = {n: value for n, value in values.items() if last_reader.get(n, -1) > step.index}
    return sorted(rows, key=lambda row: -row.time_us)


def totals_by_type(rows: Sequence[OperationTime]) -> list[TypeTotal]:
    """The slowest first."""
    groups: dict[str, list[OperationTime]] = defaultdict(list)
    for row in rows:
        groups[row.type].append(row)
    totals = []
    for name, group in groups.items():
        time_us, known = sum(row.time_us for row in group), all(r.flops is not None for r in group)
        flops = sum(row.flops or 0 for row in group) if known else None
        totals.append(TypeTotal(name, len(group), time_us, _rate(flops, time_us)))
    return sorted(totals, key=lambda total: -total.time_us)


def _profiled(
    runtime: Runtime,
    driver: Driver,
    part: Graph,
    options: PrepareOptions,
    arguments: Sequence[Value],
) -> Mapping[str, float] | None:
    if len(part.operations) == 1:
        return dict.fromkeys(part.by_name, 1.0)
    if not isinstance(driver, ProfilesOperations):
        return None
    try:
        with device_of(runtime, driver).profiling(part):
            times = driver.profile(part, options, arguments, _PROFILED_RUNS)
    except Exception as error:  # a provider may take a sub-model only when it is fused
        _log.warning("%s could not profile a step: %s", driver.name, error)
        return None
    return {name: times.get(name, 0.0) for name in part.by_name} if any(times.values()) else None


def _flops(op: Operation, graph: Graph) -> int | None:
    sized = all(graph.operands[name].static_shape is not None for name in op.reads + op.writes)
    return (
        format_of(graph).work(op, graph).flops
        if sized and not op.bodies and not op.vendor
        else None
    )


def _rate(flops: int | None, time_us: float) -> float | None:
    return flops / time_us / 1000 if flops and time_us else None
