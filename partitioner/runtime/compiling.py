"""From a model and a system to a compiled model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from partitioner.driver import System
from partitioner.errors import DeviceFailed, InvalidInput, NoPlan, UserError
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, Shapes
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords
from partitioner.planning.context import Hints, PlanningContext
from partitioner.planning.planner import settled_plan
from partitioner.planning.runnable import as_runnable_here
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.devices.cache import PreparedCache
from partitioner.runtime.devices.runtime import Runtime
from partitioner.runtime.program import Program, Stage
from partitioner.runtime.report import Fallback, Observer
from partitioner.runtime.run_settings import RunSettings


def compile_model(
    model: Graph,
    system: System,
    *,
    shapes: Shapes | None = None,
    hints: Hints | None = None,
    plan: Plan | None = None,
    fallback: bool = True,
    step_timeout_s: float | None = None,
    observers: Sequence[Observer] = (),
    runtime: Runtime | None = None,
    cache: PreparedCache | None = None,
    max_shape_variants: int = RunSettings.max_shape_variants,
    limits: ModelLimits = DEFAULT_LIMITS,
    **options: Unpack[PlanKeywords],
) -> CompiledModel:
    """Plan the model and prepare each step on its device.

    With `plan`, that very plan is used, after a check that it belongs to the model and the system.
    An initializer that the file lists as an input too can be fed if `shapes` names it.
    """
    runtime = runtime or Runtime.default()
    settings = RunSettings(
        fallback, step_timeout_s, tuple(observers), runtime, cache, max_shape_variants
    )
    if plan is None:
        return _planned(
            PlanningContext.new(model, system, shapes, hints, limits, **options), settings
        )
    given = [*options, *(["shapes"] if shapes else []), *(["hints"] if hints else [])]
    if given:
        raise InvalidInput(f"a plan is run as it is, and cannot go with {', '.join(given)}")
    context = PlanningContext.reopen(plan, model, system, limits)
    program = Program(context, as_runnable_here(plan, context.graph, context.system), settings)
    prepare_steps(program)
    return CompiledModel(program)


def _planned(context: PlanningContext, settings: RunSettings) -> CompiledModel:
    unsettled, (context, plan) = context, settled_plan(context)
    program = Program(context, plan, settings)
    avoided: list[Fallback] = []
    while failures := prepare_steps(program):
        attempt = avoided + [Fallback(name, "replanned", cause) for name, cause in failures.items()]
        try:
            context, plan = settled_plan(replace(unsettled, excluded=[e.device for e in attempt]))
        except NoPlan:  # pins or limits need the device, so the host stands in step by step
            break
        program, avoided = Program(context, plan, settings), attempt
    return CompiledModel(program, avoided)


def prepare_steps(program: Program) -> dict[str, str]:
    """Prepare every step. Gives the devices that failed, each with its first cause."""
    failures: dict[str, str] = {}
    for stage in program.all_stages() if program.plan.runnable else ():
        device = stage.step.device
        try:
            stage.target.prepare_ahead()
        except DeviceFailed as error:
            if isinstance(error.__cause__, UserError) and not _host_can_prepare(stage):
                # The model is at fault, not the device. Its plan stands, and running it says why.
                return {}
            if not program.settings.fallback or stage.vendor_operation is not None:
                raise DeviceFailed(
                    f"step {stage.step.index} failed on {device}: {error}"
                ) from error
            stage.target.refuse(str(error))
            failures.setdefault(device, str(error))
    return failures


def _host_can_prepare(stage: Stage) -> bool:
    try:
        stage.on_host.prepare()
    except DeviceFailed:
        return False
    return True
