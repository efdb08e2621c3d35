"""Runs the same inputs on every device that can take the whole model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from partitioner.errors import HetplanError, NoPlan
from partitioner.measuring.divergence import how_they_differ
from partitioner.measuring.percentiles import Timing
from partitioner.planning.context import PlanningContext
from partitioner.planning.planner import settled_plan
from partitioner.runtime.compiled import CompiledModel, Inputs, Outputs
from partitioner.runtime.program import Program
from partitioner.runtime.run_settings import RunSettings

if TYPE_CHECKING:
    from partitioner.measuring.benchmark import Benchmark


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
    compiled: CompiledModel, inputs: Inputs, time: Callable[[CompiledModel], Benchmark]
) -> Iterator[DeviceResult]:
    """The host first. Fallback is off, so that no device is credited with the host's work."""
    system = compiled.system
    settings = replace(compiled.settings, fallback=False, observers=())
    expected: Outputs | None = None
    for driver in sorted(system.drivers, key=lambda driver: driver.name != system.host):
        result = DeviceResult(driver.name, driver.simulated)
        try:
            with CompiledModel(_whole_on(driver.name, compiled.context, settings)) as alone:
                first = alone.execute(inputs)
                result = replace(result, estimated_us=first.report.estimated_us)
                if not driver.simulated:
                    timed = time(alone)
                    result = replace(result, measured=timed.measured, items_per_s=timed.items_per_s)
        except HetplanError as error:
            yield DeviceResult(driver.name, driver.simulated, str(error))
            continue
        if driver.name == system.host:
            expected = first.outputs
        elif expected is not None:
            found = how_they_differ(
                list(first.outputs.values()), list(expected.values()), tolerance=0
            )
            result = replace(result, difference=found or "none")
        yield result


def _whole_on(device: str, context: PlanningContext, settings: RunSettings) -> Program:
    graph, names = context.graph, context.system.device_names
    options = replace(context.unconstrained().options, strategy="priority", pins={})
    alone = replace(context, options=options, excluded=set(names) - {device}, stored_placement={})
    refused = alone.refusals(graph)[names.index(device)]
    for name, rules in refused.items():
        raise NoPlan(
            f"it refuses {len(refused):,} of {len(graph.operations):,} operations, such as "
            f"{name!r}: {rules[0].reason}"
        )
    return Program(*settled_plan(alone), settings)
