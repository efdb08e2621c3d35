"""`hetplan run`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from partitioner.documents import replacing
from partitioner.graph import format_shape
from partitioner.graph.dtypes import dtype_of
from partitioner.runtime import BatchItem, Stacker, shapes_note

from ...errors import InvalidInput, TooLarge
from ...files.input_files import InputReader
from ...files.npz import write_npz
from ...files.top_k import format_rows
from ...types import RunResult
from ..options.compile_options import (
    check_flags,
    files_of,
    made_up_inputs,
    note_fallbacks,
    note_simulated,
    open_model,
    read_inputs,
    stated_shapes,
)
from ..options.input_options import InputFlags
from ..options.planning_options import JsonFlag, PlanFlags, RunFlags
from ..options.run_options import BatchFlags, ResultFlags, RunCommand
from ..options.sources import (
    STANDARD_INPUT,
    Source,
    check_output_folder,
    listed,
    streamed,
    with_outputs,
)
from ..terminal import check_writable, counted, format_us, note, print_json, print_table, say
from .run_many import run_many

RunnableArgument = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="An ONNX or TFLite file, a JSON description or a bundle."),
]


def run(
    model: RunnableArgument,
    planning: PlanFlags,
    running: RunFlags,
    reading: InputFlags,
    batching: BatchFlags,
    results: ResultFlags,
    more_inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="[INPUTS]...", help="As for --inputs.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="An .npz, .npy, JSON or image file, a folder of them, or - for file names on "
            "standard input. Default: seeded inputs.",
        ),
    ] = None,
    session: Annotated[
        bool,
        typer.Option(
            "--session", help="Carry state from each input to the next. --state does too."
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Plan a model, or load a bundle, and run it on one input or many."""
    given = [*(inputs or ()), *(more_inputs or ())]
    is_stream = STANDARD_INPUT in given
    many = is_stream or len(given) > 1 or any(map(os.path.isdir, given))
    if is_stream and len(given) > 1:
        raise InvalidInput("names on standard input (-) cannot go with other inputs")
    check_flags(planning, running)
    reading.check(has_inputs=bool(given))
    batching.check(has_inputs=bool(given), streamed=is_stream)
    results.check(has_inputs=bool(given))
    read = [*files_of(model, planning, running), results.labels]
    written = [results.report, results.trace, results.ranges]
    folder = results.outputs if many else None
    if folder:
        check_output_folder(folder, [*given, model])
    known = [] if is_stream else listed(given, [*read, folder])
    read += [source.path for source in known]
    check_writable(None if many else results.outputs, *written, sources=[*read, folder])

    job = RunCommand(open_model(model, planning, running), planning, running, results, session)
    if job.in_session and (batching.batch or batching.workers > 1 or results.ranges):
        raise InvalidInput(
            "state takes the inputs one at a time, in order, so it cannot go with --batch, "
            "--workers or --ranges"
        )
    reader = reading.reader(job.graph, stated_shapes(planning, running, job.graph))
    if many:
        sources: Iterable[Source] = streamed() if is_stream else known
        sources = with_outputs(sources, folder, [*read, *written]) if folder else sources
        run_many(job, sources, None if is_stream else len(known), reader, batching, as_json)
    else:
        _run_one(job, given[0] if given else None, reader, batching.batch, as_json)


def _run_one(
    job: RunCommand, path: Path | None, reader: InputReader, batch: int | None, as_json: bool
) -> None:
    stacker = Stacker(job.graph, batch) if batch else None
    entries = [_entry(stacker, reader, path)] if stacker and path else []
    given = stacker.join(entries) if stacker else read_inputs(path, job.graph, reader)
    with job.compile(given) as compiled:
        values = made_up_inputs(compiled, job.running) if given is None else given
        result = job.execute(compiled, job.without_state(values) if given is None else values)
        result = RunResult(result.outputs, compiled.repriced(result.report))
        if remark := shapes_note(compiled, result.report):
            note(remark)
    if stacker:
        result = RunResult(stacker.split(result.outputs, entries)[0], result.report)
    note_fallbacks(result.report.fallbacks)
    if job.results.outputs:
        with replacing(job.results.outputs) as file:
            write_npz(file, result.outputs)
    report, best = result.report.to_dict(), job.top.of(result.outputs) if job.top else []
    if job.top:
        report["top"] = [[choice.to_dict() for choice in row] for row in best]
    job.save(report)
    if as_json:
        print_json(report)
        return
    _print_result(result)
    for line in format_rows(best):
        say(line)


def _entry(stacker: Stacker, reader: InputReader, path: Path) -> BatchItem:
    try:
        return stacker.entry(reader.read(path))
    except (InvalidInput, TooLarge) as cause:
        raise type(cause)(f"{path}: {cause}") from cause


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
    note_simulated(report.simulated_devices)
