"""`hetplan run`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from partitioner import load_model
from partitioner.dtypes import dtype_of
from partitioner.graph import format_shape
from partitioner.runtime.compiled import RunResult

from ..npz import write_npz
from .compiling import check_flags, compile_for, made_up_inputs, note_fallbacks, read_inputs
from .options import JsonFlag, ModelArgument, Planning, Running
from .terminal import (
    check_writable,
    counted,
    format_us,
    print_json,
    print_table,
    replacing,
    say,
    write_text,
)


def run(
    model: ModelArgument,
    planning: Planning,
    running: Running,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .npz file. Default: seeded inputs.")
    ] = None,
    outputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the outputs as .npz.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan and step times as JSON.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Plan a model and run it."""
    check_flags(planning, running)
    check_writable(outputs, report, sources=[model, inputs, running.plan, planning.system])
    graph = load_model(model)
    given = read_inputs(inputs, graph)
    with compile_for(graph, given, planning, running) as compiled:
        result = compiled.execute(made_up_inputs(compiled, running) if given is None else given)
    note_fallbacks(result.report.fallbacks)
    if outputs:
        with replacing(outputs) as file:
            write_npz(file, result.outputs)
    if report:
        write_text(report, json.dumps(result.report.to_dict(), indent=2) + "\n")
    if as_json:
        print_json(result.report.to_dict())
    else:
        _print_result(result)


def _print_result(result: RunResult) -> None:
    report = result.report
    plan = report.plan
    say(
        f"Ran {plan.model.name} on {plan.system.name} in {counted(len(plan.steps), 'step')}.",
        "bold",
    )
    print_table(
        ["output", "dtype", "shape"],
        [
            [name, dtype_of(value), format_shape(value.shape)]
            if hasattr(value, "shape")
            else [name, type(value).__name__, ""]
            for name, value in result.outputs.items()
        ],
    )
    say(f"Measured on this machine: {format_us(report.wall_us)} (one run, without warm-up).")
    say(f"Estimated by the cost model: {format_us(report.estimated_us)}.")
    simulated = sorted({step.device for step in report.steps if step.simulated})
    if simulated:
        say(
            f"Simulated devices ({', '.join(simulated)}) compute on this machine's processor, so "
            "the measured time shows no speed-up.",
            "dim",
        )
