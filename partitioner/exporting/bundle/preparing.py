"""Makes a compiled model of a bundle, without planning."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.driver import Driver, PrepareOptions, Refusal, System
from partitioner.errors import BrokenPlan, InvalidModel, InvalidSystem
from partitioner.exporting.bundle.reading import Bundle, read_bundle
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.verifier import verify_structure
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.compiling import prepare_steps
from partitioner.runtime.devices.cache import SHARED_CACHE, PreparedCache
from partitioner.runtime.program import Program
from partitioner.runtime.refitting import note_refusals
from partitioner.runtime.report import Observer
from partitioner.runtime.run_settings import RunSettings


def load_bundle(
    path: str | os.PathLike[str],
    system: System,
    *,
    fallback: bool = True,
    step_timeout_s: float | None = None,
    observers: Sequence[Observer] = (),
    cache: PreparedCache = SHARED_CACHE,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> CompiledModel:
    """Check a bundle, and prepare its steps on the devices of `system` that bear their names."""
    settings = RunSettings(fallback, step_timeout_s, tuple(observers), cache, limits=limits)
    return compile_bundle(read_bundle(path, limits), system, settings)


def compile_bundle(bundle: Bundle, system: System, settings: RunSettings) -> CompiledModel:
    """Any system will do that has the plan's devices, by name, with room for their steps."""
    for device in sorted(_devices(bundle.plan) - set(system.device_names)):
        raise InvalidSystem(
            f"{bundle.folder} runs steps on {device!r}, and system {system.name!r} has no such "
            "device"
        )
    # What a device refuses on this machine is a matter for fallback, not a fault in the bundle.
    lenient = replace(system, drivers=tuple(map(_TakesAll, system.drivers)))
    try:
        verify_structure(bundle.plan, bundle.graph, lenient, [{} for _ in system.drivers])
    except BrokenPlan as cause:
        raise InvalidModel(
            f"{bundle.folder}: its plan does not fit its steps or system {system.name!r}: {cause}"
        ) from cause
    # A vendor operation that the planning machine only simulated may have a driver here.
    changed = system.sha256 != bundle.plan.system.sha256
    plan = bundle.plan.model_copy(update={"runnable": True}) if changed else bundle.plan
    program = Program(bundle.graph, plan, system, settings)
    if changed:
        note_refusals(program)
    prepare_steps(program)
    return CompiledModel(bundle.graph, program)


def _devices(plan: Plan) -> set[str]:
    bodies = (body for step in plan.steps for body in (step.bodies or {}).values())
    return {step.device for step in plan.steps}.union(*map(_devices, bodies))


class _TakesAll:
    """A device with its limits, and none of its refusals."""

    def __init__(self, driver: Driver) -> None:
        self.name, self.identity, self.prepare = driver.name, driver.identity, driver.prepare
        self.simulated, self.thread_safe = driver.simulated, driver.thread_safe
        self.performance = replace(driver.performance, classes=None)

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        return {}
