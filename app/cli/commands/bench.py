"""`hetplan bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from partitioner.measuring import check_counts, traced_runs

from ... import benchmark
from ...errors import InvalidInput
from ..options.compile_options import (
    check_flags,
    compiled_with_inputs,
    files_of,
    note_fallbacks,
)
from ..options.input_options import InputFlags
from ..options.planning_options import InputFile, JsonFlag, PlanFlags, RunFlags
from ..options.run_options import save_trace
from ..reports.bench_report import print_benchmark, print_devices, print_operations
from ..terminal import check_writable, print_json, progress_bar
from .run import RunnableArgument


def bench(
    model: RunnableArgument,
    planning: PlanFlags,
    running: RunFlags,
    reading: InputFlags,
    inputs: InputFile = None,
    runs: Annotated[int, typer.Option(metavar="N", help="Timed runs, over all streams.")] = 50,
    warmup: Annotated[int, typer.Option(metavar="N", help="Runs of each stream before those.")] = 3,
    streams: Annotated[int, typer.Option(metavar="N", help="Threads that run at once.")] = 1,
    per_op: Annotated[
        bool, typer.Option("--per-op", help="Add each operation's time and GFLOP/s.")
    ] = False,
    each_device: Annotated[
        bool, typer.Option("--each-device", help="Add each device that can take the whole model.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a Chrome trace, for Perfetto.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time a model on this machine: whole, by step, by operation and by device."""
    check_flags(planning, running)
    check_counts(runs, warmup, streams)
    reading.check(has_inputs=inputs is not None)
    if per_op and streams > 1:
        raise InvalidInput(
            "--per-op cannot go with --streams: a step's time would include waiting for the others"
        )
    check_writable(trace, sources=[*files_of(model, planning, running), inputs])
    counts = {"runs": runs, "warmup": warmup, "streams": streams}
    with compiled_with_inputs(model, inputs, planning, running, reading) as (compiled, values):
        with progress_bar("Timing") as progress:
            result = benchmark(
                compiled,
                values,
                per_op=per_op,
                each_device=each_device,
                progress=progress,
                **counts,
            )
        if trace:
            save_trace(trace, traced_runs(compiled, values, runs, streams))
    note_fallbacks(result.fallbacks)
    if as_json:
        print_json(result.to_dict())
        return
    print_benchmark(result)
    if result.operations:
        print_operations(result.operations, result.operation_types)
    if result.devices:
        print_devices(result.devices)
