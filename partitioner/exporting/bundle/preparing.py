"""Makes a compiled model of a bundle, without planning."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidModel, InvalidSystem
from partitioner.exporting.bundle.reading import Bundle, read_bundle
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.plan.verifier import verify_structure
from partitioner.planning.context import PlanningContext
from partitioner.planning.runnable import as_runnable_here
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.compiling import prepare_steps
from partitioner.runtime.devices.cache import PreparedCache
from partitioner.runtime.devices.runtime import Runtime
from partitioner.runtime.program import Program
from partitioner.runtime.report import Observer
from partitioner.runtime.run_settings import RunSettings


def load_bundle(
    path: str | os.PathLike[str],
    system: System,
    *,
    fallback: bool = True,
    step_timeout_s: float | None = None,
    observers: Sequence[Observer] = (),
    runtime: Runtime | None = None,
    cache: PreparedCache | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> CompiledModel:
    """Check a bundle, and prepare its steps on the devices of `system` that bear their names."""
    settings = RunSettings(
        fallback, step_timeout_s, tuple(observers), runtime or Runtime.default(), cache
    )
    return compile_bundle(read_bundle(path, limits), system, settings, limits)


def compile_bundle(
    bundle: Bundle, system: System, settings: RunSettings, limits: ModelLimits = DEFAULT_LIMITS
) -> CompiledModel:
    """Any system will do that has the plan's devices, by name, with room for their steps."""
    plan, system = bundle.plan, system.at_revision(bundle.plan.system.sha256)
    devices = {step.device for each in plan.with_nested() for step in each.steps}
    for device in sorted(devices - set(system.device_names)):
        raise InvalidSystem(
            f"{bundle.folder} runs steps on {device!r}, and system {system.name!r} has no such "
            "device"
        )
    unmeasured = replace(system, measurements=None)
    context = PlanningContext(bundle.graph, bundle.graph, unmeasured, plan.planned_with, limits)
    try:
        # What a device refuses on this machine is a matter for fallback, not a fault in the bundle.
        verify_structure(plan, bundle.graph, context.costs, lambda _: [{} for _ in system.drivers])
    except BrokenPlan as cause:
        raise InvalidModel(
            f"{bundle.folder}: its plan does not fit its steps or system {system.name!r}: {cause}"
        ) from cause
    # A device that could not be asked where the bundle was made is asked here.
    unasked = system.sha256 != plan.system.sha256 or not plan.runnable
    plan = as_runnable_here(plan, bundle.graph, system)
    program = Program(context, plan, settings, ask_devices=unasked)
    prepare_steps(program)
    return CompiledModel(program)
