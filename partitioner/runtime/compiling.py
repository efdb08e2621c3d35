"""From a model and a system to a compiled model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Unpack

from partitioner.driver import System
from partitioner.errors import BrokenPlan, DeviceFailed, InvalidInput, NoPlan, UserError
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.onnx.passes.specialise import Shapes, specialise
from partitioner.graph import Graph
from partitioner.graph.rewriting import with_inputs
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions
from partitioner.plan.verifier import verify_origin, verify_structure
from partitioner.planning.control_flow.scope import survey
from partitioner.planning.planner import check_loaded, plan_graph
from partitioner.planning.replay import planned_graph
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.devices.cache import SHARED_CACHE, PreparedCache
from partitioner.runtime.program import Program, Stage
from partitioner.runtime.refitting import options_of
from partitioner.runtime.report import Fallback, Observer
from partitioner.runtime.run_settings import RunSettings


def compile_model(
    model: Graph,
    system: System,
    *,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    plan: Plan | None = None,
    fallback: bool = True,
    step_timeout_s: float | None = None,
    observers: Sequence[Observer] = (),
    cache: PreparedCache = SHARED_CACHE,
    max_shape_variants: int = RunSettings.max_shape_variants,
    limits: ModelLimits = DEFAULT_LIMITS,
    **options: Unpack[PlanKeywords],
) -> CompiledModel:
    """Plan the model and prepare each step on its device.

    With `plan`, that very plan is used, after a check that it belongs to the model and the system.
    An initializer that the file lists as an input too can be fed if `shapes` names it.
    """
    check_loaded(model, system)
    model = with_inputs(model, (plan.model.shapes if plan else shapes) or ())
    settings = RunSettings(
        fallback, step_timeout_s, tuple(observers), cache, max_shape_variants, limits
    )
    if plan is None:
        checked = PlanOptions(**options)
        return _planned(model, specialise(model, shapes, hints, limits), system, checked, settings)
    given = [*options, *(["shapes"] if shapes else []), *(["hints"] if hints else [])]
    if given:
        raise InvalidInput(f"a plan is run as it is, and cannot go with {', '.join(given)}")
    program = Program(graph_of_plan(plan, model, system, limits), plan, system, settings, model)
    prepare_steps(program)
    return CompiledModel(model, program)


def graph_of_plan(
    plan: Plan, model: Graph, system: System, limits: ModelLimits = DEFAULT_LIMITS
) -> Graph:
    """The graph that a stored plan was made for. Raises InvalidInput unless the plan is sound."""
    verify_origin(plan, model, system)
    graph = planned_graph(plan, model, limits)
    try:
        verify_structure(
            plan, graph, system, survey(graph, system, options_of(plan, graph)).refusals
        )
    except BrokenPlan as cause:
        raise InvalidInput(f"the plan is not valid for this model and system: {cause}") from cause
    return graph


def _planned(
    model: Graph, graph: Graph, system: System, options: PlanOptions, settings: RunSettings
) -> CompiledModel:
    program = Program(graph, plan_graph(graph, system, options), system, settings, model)
    avoided: list[Fallback] = []
    while failures := prepare_steps(program):
        attempt = avoided + [Fallback(name, "replanned", cause) for name, cause in failures.items()]
        try:
            plan = plan_graph(graph, system, options, without=[event.device for event in attempt])
        except NoPlan:  # pins or limits need the device, so the host stands in step by step
            break
        program, avoided = Program(graph, plan, system, settings, model), attempt
    return CompiledModel(model, program, avoided)


def prepare_steps(program: Program) -> dict[str, str]:
    """Prepare every step. Gives the devices that failed, each with its first cause."""
    failures: dict[str, str] = {}
    for stage in program.all_stages() if program.plan.runnable else ():
        device = stage.step.device
        try:
            stage.target.lease()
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
        stage.on_host.lease()
    except DeviceFailed:
        return False
    return True
