"""`hetplan calibrate`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from devices.systems import LOCAL_SYSTEM
from partitioner.tuning.probing_devices import DEFAULT_SECONDS

from ... import calibrate as calibrate_system
from ...calibration import models_in
from ...errors import InvalidInput
from ..options.planning_options import JsonFlag
from ..reports.calibration_report import print_calibration
from ..terminal import check_writable, note, print_json, progress_bar, say, write_text
from .import_costs import import_times


def _per_operation(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Per-operation times")


def calibrate(
    timings: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TIMINGS]",
            help="A table of `model,ms`. Without it, generated models are timed on this machine.",
        ),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The system that has the device.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="The device that the times are of.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the result here.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Where the times are from, for the file.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(help=f"How long to time generated models for. Default: {DEFAULT_SECONDS:g}."),
    ] = None,
    relaxed: Annotated[
        bool, typer.Option("--relaxed", help="Time float16 too; with --model, it was allowed.")
    ] = False,
    model: Annotated[
        Path | None,
        _per_operation(
            "--model",
            "MODEL",
            "TIMINGS is this model's profile from ONNX Runtime or LiteRT, or `operation,us`. "
            "Write a cost file.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None, _per_operation("--shape", "NAME=1,3,…", "The shapes at which it ran.")
    ] = None,
    signature: Annotated[
        str | None, _per_operation("--signature", "NAME", "The entry point that ran.")
    ] = None,
    costs: Annotated[
        Path | None, _per_operation("--costs", "FILE", "Earlier costs, to add the device to.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a device's speed to whole models' times, or import one model's times by operation."""
    if model:
        _refuse("cannot go with --model", source=source, seconds=seconds)
        if timings is None:
            raise InvalidInput("name the file of per-operation times before --model")
        import_times(
            timings, model, system, device, shape, signature, relaxed, costs, output, as_json
        )
        return
    _refuse(
        "goes with --model, for per-operation times", shape=shape, signature=signature, costs=costs
    )
    if timings:
        _refuse("is for timing on this machine, not for a table", seconds=seconds, relaxed=relaxed)
        if system is None:
            raise InvalidInput("say which system has the device: --system NAME|FILE")
    # A pipe can be read only once.
    models = models_in(timings) if output and timings and timings.is_file() else []
    check_writable(output, sources=[timings, system, *models])
    with progress_bar("Calibrating") as progress:
        result = calibrate_system(
            timings,
            system or LOCAL_SYSTEM,
            device,
            source=source,
            relaxed=relaxed,
            seconds=DEFAULT_SECONDS if seconds is None else seconds,
            progress=progress,
        )
    if output:
        write_text(output, result.to_yaml())
    if as_json:
        print_json(result.to_dict())
    elif output:
        print_calibration(result, with_rows=timings is not None)
        say(f"Wrote {output}. Plan with it by adding --system {output}")
    else:
        # Nothing that took a minute to measure is thrown away.
        sys.stdout.write(result.to_yaml())
        for each in result.notes:
            note(f"Note: {each}.")
        note("That is the system file. With -o FILE it is saved, and the fit's errors are shown.")


def _refuse(why: str, **given: object) -> None:
    for name in (name for name, value in given.items() if value is not None and value is not False):
        raise InvalidInput(f"--{name} {why}")
