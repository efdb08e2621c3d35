"""Writes the one file that a device's stock runtime loads, and that follows the plan."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from partitioner.costs.compiler import CompiledStep, CompilesWholeModels, compiler_of
from partitioner.documents import replacing
from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidInput, NotRunnable, UserError
from partitioner.exporting.deployment import Deployment, overlap_note
from partitioner.exporting.stock.provider import CPU_PROVIDER
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.listed_sizes import check_sizes_stay_free

_FORMATS = {".onnx": "ONNX", ".tflite": "TFLite"}


def export_deployable(
    model: Graph, system: System, plan: Plan, path: str | os.PathLike[str]
) -> Deployment:
    """Write the model as the plan places it: for ONNX Runtime, or as TFLite for an Ethos-U.

    The file is read back first, and nothing is written if it departs from the plan.
    """
    return write_deployable(PlanningContext.reopen(plan, model, system), plan, Path(path))


def write_deployable(context: PlanningContext, plan: Plan, path: Path) -> Deployment:
    check_deployable(context.model, context.system, path)
    with tempfile.TemporaryDirectory(prefix="hetplan-") as scratch, ExitStack() as stack:
        made = deployment_in(context, plan, Path(scratch, path.name))
        files = [path.with_name(each.name) for each in made.files]
        # It may well be where the model keeps its own weights.
        for taken in filter(os.path.lexists, files[2:]):
            raise InvalidInput(f"cannot write {taken}, for the weights: it exists already")
        # None replaces an earlier export's until all are whole.
        for source, target in zip(made.files, files, strict=True):
            with source.open("rb") as content:
                shutil.copyfileobj(content, stack.enter_context(replacing(target)))
    return replace(made, files=files)


def check_deployable(model: Graph, system: System, path: Path | None = None) -> None:
    """Raises what can be told before planning."""
    suffix = format_of(model).suffix
    if path and path.suffix.lower() in _FORMATS.keys() - {suffix}:
        raise InvalidInput(
            f"the deployable file is {_FORMATS.get(suffix)}, like the model, so it cannot be "
            f"called {path}"
        )
    if path and os.path.realpath(path) in model.data_files:
        raise InvalidInput(f"cannot write {path}: the model keeps its weights there")
    if not _is_for_onnxruntime(model):
        _compiler(model, system)
    elif "hetplan.session" in model.metadata and any(op.vendor for op in model.operations):
        raise InvalidInput(f"{model.name} is a deployed file already; export the original model")


def why_not_deployable(context: PlanningContext, plan: Plan) -> str | None:
    """As far as can be told without compiling the file."""
    try:
        check_deployable(context.model, context.system)
        _check_plan(context, plan)
    except UserError as cause:
        return str(cause)
    return None


def what_loads(context: PlanningContext, plan: Plan) -> str:
    """The stock runtime, in words, for a plan that can be deployed."""
    if not _is_for_onnxruntime(context.graph):
        return "stock TFLite Micro, or LiteRT with Arm's Ethos-U delegate"
    from partitioner.exporting.stock.layout import providers_of

    providers = providers_of(context.system, plan, context.prepare_options).values()
    names = " and ".join(each.name for each in providers if each.name != CPU_PROVIDER)
    return f"stock ONNX Runtime{f' with {names}' * bool(names)}, given the .session.json beside it"


def deployment_in(context: PlanningContext, plan: Plan, path: Path) -> Deployment:
    """`path` is in a folder of scratch, since a failure may leave files behind."""
    _check_plan(context, plan)
    if _is_for_onnxruntime(context.graph):
        # Not at the top: importing the library imports no format.
        from partitioner.exporting.stock.onnx_file import write_onnx_deployment

        return write_onnx_deployment(context, plan, path)
    compiler = _compiler(context.graph, context.system)
    steps = [CompiledStep(step.device == compiler.name, step.operations) for step in plan.steps]
    try:
        path.write_bytes(compiler.deployable(context.graph, steps))
    except BrokenPlan as cause:
        raise InvalidInput(
            f"the file that {compiler.compiler} compiled does not follow the plan, so it was not "
            f"written: {cause}. If the plan was edited, or made with another version, plan again"
        ) from cause
    notes = [note] if (note := overlap_note(plan)) else []
    return Deployment([path], True, None, sum(step.on_device for step in steps), notes)


def _check_plan(context: PlanningContext, plan: Plan) -> None:
    graph, system = context.graph, context.system
    check_sizes_stay_free(graph, "a deployable file")
    for step in (step for step in plan.steps if step.sizes):
        raise InvalidInput(
            f"{step.device} needs static shapes, and a deployable file holds its steps at one "
            "size; export once for each listed size, or export a bundle, which keeps them all"
        )
    if _is_for_onnxruntime(graph):
        from partitioner.exporting.stock.layout import providers_of

        for operand in (o for o in graph.operands.values() if o.constant and o.data is None):
            raise NotRunnable(f"the constant {operand.name!r} has a size but no data to deploy")
        providers_of(system, plan, context.prepare_options)
        return
    compiler, host = _compiler(graph, system), system.host
    for step in (step for step in plan.steps if step.device not in (host, compiler.name)):
        raise InvalidInput(
            f"step {step.index} is on {step.device}, and a deployable file has a place only for "
            f"{host} and {compiler.name}; plan on a system without it, or export a bundle"
        )


def _is_for_onnxruntime(model: Graph) -> bool:
    return format_of(model).engine == "onnxruntime"


def _compiler(model: Graph, system: System) -> CompilesWholeModels:
    if (compiler := compiler_of(system, model)) is None:
        raise InvalidInput(
            f"a deployable TFLite file needs a model with operations, and a system with an ethos-u "
            f"device; for {model.name} on {system.name}, export a bundle, which has a "
            f"{format_of(model).suffix} file for each step"
        )
    return compiler
