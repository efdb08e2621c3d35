"""`hetplan export`."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from partitioner.analysis import drawings
from partitioner.exporting import (
    check_annotated,
    check_deployable,
    check_destination,
    session_file,
    write_annotated,
    write_bundle,
    write_deployable,
)
from partitioner.planning import PlanningContext, settled_plan

from ... import Graph, Plan, System
from ...errors import InvalidInput
from ...types import Deployment
from ..options.compile_options import stored_plan
from ..options.planning_options import ModelArgument, PlanFlags
from ..reports.plan_report import print_compiled
from ..terminal import check_writable, counted, format_bytes, note, progress_bar, say, write_text


def _file(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


def export(
    model: ModelArgument,
    planning: PlanFlags,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "--bundle", "-o", metavar="FOLDER", help="Write a bundle that `run` loads."
        ),
    ] = None,
    deploy: Annotated[
        Path | None,
        _file("Write one model that ONNX Runtime or an Ethos-U runs as planned."),
    ] = None,
    annotated: Annotated[
        Path | None, _file("Write the model with each node's device in its metadata, for Netron.")
    ] = None,
    node_data: Annotated[Path | None, _file("Write node data for Model Explorer.")] = None,
    dot: Annotated[Path | None, _file("Write the steps and operations for Graphviz.")] = None,
    plan: Annotated[Path | None, _file("Export this stored plan instead of planning.")] = None,
) -> None:
    """Write a plan as a file for the device, as a bundle, or for a graph viewer."""
    files = [path for path in (deploy, annotated, node_data, dot) if path]
    sources = [model, plan, planning.system, planning.costs]
    if not (output or files):
        raise InvalidInput(
            "say what to write: -o FOLDER, --deploy, --annotated, --node-data or --dot"
        )
    planning.keywords()
    if plan:
        planning.refuse_beside("--plan")
    check_writable(*files, sources=sources)
    if deploy:
        check_writable(*files, session_file(deploy), sources=sources)
    if output:
        check_destination(output)
        _check_outside(output, [*files, *(Path(source) for source in sources if source)])
    source = planning.load_model(model)
    check_writable(*files, sources=source.data_files)
    if annotated:
        check_annotated(source, annotated)
    stored, system = stored_plan(plan, planning, source) if plan else (None, planning.load_system())
    if deploy:
        check_deployable(source, system, deploy)
    context, result = _planned(source, system, planning, stored)
    graph = context.graph
    deployment = write_deployable(context, result, deploy) if deploy else None

    if output:
        write_bundle(context, result, output)
        size = format_bytes(sum(path.stat().st_size for path in output.iterdir()))
        steps = counted(len(result.steps), "step")
        say(f"Wrote the bundle {output}: {steps} for {system.name}, {size}.")
        _note_unknown_rank(graph, result)
    if annotated:
        write_annotated(source, graph, result, annotated)
    if node_data:
        write_text(node_data, json.dumps(drawings.node_data(result, graph), indent=2) + "\n")
    if dot:
        write_text(dot, drawings.dot(result, graph))
    for path in (path for path in files if path != deploy):
        say(f"Wrote {path}.")
    if deployment:
        _print_deployment(deployment, result)


def _print_deployment(deployment: Deployment, plan: Plan) -> None:
    say(f"Wrote {' and '.join(map(str, deployment.files))}.")
    if plan.compiler:
        operators = counted(deployment.compiled_steps, "ethos-u operator")
        say(f"It has {operators}, and was read back against the plan.")
        print_compiled(plan.compiler)
    elif deployment.session:
        devices = Counter(plan.placement.values())
        shares = ", ".join(f"{counted(n, 'operation')} on {name}" for name, n in devices.items())
        compiled = deployment.compiled_steps
        held = f"; {counted(compiled, 'step')} compiled to EPContext nodes" if compiled else ""
        say(f"It has {shares or 'no operation'}{held}.")
        if deployment.checked:
            say("ONNX Runtime opened it here, and assigned its nodes as planned.")
    for each in deployment.notes:
        say(f"Note: {each}.", "yellow")
    if plan.compiler or (deployment.compiled_steps and plan.system.simulated):
        note("No file that hetplan exported has yet been run on a board: test it on yours.")


def _check_outside(folder: Path, paths: list[Path]) -> None:
    for path in paths:
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise InvalidInput(f"{path} cannot be in {folder}, which the bundle takes for itself")


def _note_unknown_rank(graph: Graph, plan: Plan) -> None:
    for operand in (graph.operands[name] for step in plan.steps for name in step.inputs):
        if operand.kind == "tensor" and operand.shape is None:
            note(
                f"The rank of {operand.name!r} is known only at run time. ONNX Runtime accepts the "
                "steps that exchange it, but onnx.checker will not."
            )
            return


def _planned(
    model: Graph, system: System, planning: PlanFlags, stored: Plan | None
) -> tuple[PlanningContext, Plan]:
    if stored:
        return PlanningContext.reopen(stored, model, system), stored
    keywords = planning.keywords()
    with progress_bar("Planning") as keywords["progress"]:
        context = PlanningContext.new(model, system, planning.shapes, planning.hints, **keywords)
        return settled_plan(context)
