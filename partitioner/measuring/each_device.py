"""Runs the same inputs on every device that can take the whole model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from partitioner.errors import HetplanError, NoPlan
from partitioner.measuring.benchmark import Timing, benchmark
from partitioner.measuring.divergence import compare
from partitioner.plan import Plan
from partitioner.plan.refusals import ask_drivers
from partitioner.planning.planner import plan_graph
from partitioner.runtime.compiled import CompiledModel, Inputs, Outputs
from partitioner.runtime.program import Program
from partitioner.runtime.refitting import options_of


@dataclass(frozen=True, slots=True)
class DeviceResult:
    device: str
    simulated: bool
    # Why it did not run. If there is a reason, the figures are absent.
    reason: str | None = None
    estimated_us: float | None = None
    # Absent for a simulated device, whose time here would be the processor's.
    measured: Timing | None = None
    items_per_s: float | None = None
    # How its outputs differ from the host's: `none`, or in words. Absent if not compared.
    difference: str | None = None


def on_each_device(
    compiled: CompiledModel, inputs: Inputs, *, runs: int, warmup: int, streams: int
) -> Iterator[DeviceResult]:
    """The host first. Fallback is off, so that no device is credited with the host's work."""
    system, graph = compiled.system, compiled.graph
    settings = replace(compiled.settings, fallback=False, observers=())
    expected: Outputs | None = None
    for driver in sorted(system.drivers, key=lambda driver: driver.name != system.host):
        result = DeviceResult(driver.name, driver.simulated)
        try:
            program = Program(graph, _whole_on(driver.name, compiled), system, settings)
            with CompiledModel(compiled.model, program) as alone:
                first = alone.execute(inputs)
                result = replace(result, estimated_us=first.report.estimated_us)
                if not driver.simulated:
                    timed = benchmark(alone, inputs, runs=runs, warmup=warmup, streams=streams)
                    result = replace(result, measured=timed.measured, items_per_s=timed.items_per_s)
        except HetplanError as error:
            yield DeviceResult(driver.name, driver.simulated, str(error))
            continue
        if driver.name == system.host:
            expected = first.outputs
        elif expected is not None:
            found = compare(list(first.outputs.values()), list(expected.values()), tolerance=0)
            result = replace(result, difference=found or "none")
        yield result


def _whole_on(device: str, compiled: CompiledModel) -> Plan:
    system, graph = compiled.system, compiled.graph
    options = replace(options_of(compiled.plan, graph), strategy="priority", pins={})
    refused = ask_drivers(graph, system, options)[system.device_names.index(device)]
    for name, rules in refused.items():
        raise NoPlan(
            f"it refuses {len(refused):,} of {len(graph.operations):,} operations, such as "
            f"{name!r}: {rules[0].reason}"
        )
    return plan_graph(graph, system, options, without=set(system.device_names) - {device})
