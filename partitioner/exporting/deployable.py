"""Writes the one file that a device's stock runtime loads, and that follows the plan."""

from __future__ import annotations

import os
from pathlib import Path

from partitioner.costs.compiler import CompiledStep, CompilesWholeModels, compiler_of
from partitioner.documents import replacing
from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidInput
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext


def export_deployable(
    model: Graph, system: System, plan: Plan, path: str | os.PathLike[str]
) -> None:
    """Write the model as the plan places it, for TFLite Micro or LiteRT with Arm's delegate.

    The file is read back first, and nothing is written unless it follows the plan.
    """
    write_deployable(PlanningContext.reopen(plan, model, system), plan, Path(path))


def write_deployable(context: PlanningContext, plan: Plan, path: Path) -> None:
    check_deployable(context.graph, context.system, path)
    content = deployable_file(context, plan)
    with replacing(path) as file:
        file.write(content)


def check_deployable(model: Graph, system: System, path: Path | None = None) -> CompilesWholeModels:
    """Raises what can be told before planning."""
    if (compiler := compiler_of(system, model)) is None:
        raise InvalidInput(
            f"a deployable file needs a TFLite model with operations, and a system with an ethos-u "
            f"device; for {model.name} on {system.name}, export a bundle, which has a "
            f"{format_of(model).suffix} file for each step"
        )
    if path and path.suffix.lower() == ".onnx":
        raise InvalidInput(f"the deployable file is TFLite, so it cannot be called {path}")
    return compiler


def deployable_file(context: PlanningContext, plan: Plan) -> bytes:
    compiler, host = check_deployable(context.graph, context.system), context.system.host
    for step in (step for step in plan.steps if step.device not in (host, compiler.name)):
        raise InvalidInput(
            f"step {step.index} is on {step.device}, and a deployable file has a place only for "
            f"{host} and {compiler.name}; plan on a system without it, or export a bundle"
        )
    steps = [CompiledStep(step.device == compiler.name, step.operations) for step in plan.steps]
    try:
        return compiler.deployable(context.graph, steps)
    except BrokenPlan as cause:
        raise InvalidInput(
            f"the file that {compiler.compiler} compiled does not follow the plan, so it was not "
            f"written: {cause}. If the plan was edited, or made with another version, plan again"
        ) from cause
