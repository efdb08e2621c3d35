"""`hetplan tune`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from devices.systems import LOCAL_SYSTEM
from partitioner.graph import format_shape
from partitioner.plan.options import PlanOptions, figure_of
from partitioner.tuning.tuner import DEFAULT_SECONDS, check_tunable

from ... import load_system
from ... import tune as tune_model
from ...errors import InvalidInput
from ...types import DeviceCosts, Finalist, Tuning
from ..options.compile_options import read_inputs
from ..options.planning_options import JsonFlag, ModelArgument, PlanFlags, _planning
from ..terminal import (
    check_writable,
    counted,
    format_us,
    note,
    print_json,
    print_table,
    progress_bar,
    say,
    write_text,
)

# Above this, the machine was too busy for the figures to mean much.
_NOISY = 0.1


@dataclass(frozen=True)
class TuneFlags(PlanFlags):
    system: Annotated[
        str | None,
        _planning(
            "--system", f"A built-in system or a file. Default: {LOCAL_SYSTEM}.", "NAME|FILE"
        ),
    ] = None


def tune(
    model: ModelArgument,
    planning: TuneFlags,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure on these. Default: seeded inputs.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: NAME.costs.json, here."),
    ] = None,
    save_plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the fastest plan as JSON.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="S", help="How long to time each device and each finalist.")
    ] = DEFAULT_SECONDS,
    as_json: JsonFlag = False,
) -> None:
    """Measure a model on the real devices, keep the fastest plan, and save the costs."""
    if planning.costs:
        raise InvalidInput("--costs cannot go with tune, which makes them; name the file with -o")
    if inputs and planning.shape:
        raise InvalidInput("--shape cannot go with --inputs, which have their own shapes")
    keywords, shapes, hints = planning.keywords(), planning.shapes, planning.hints
    check_tunable(PlanOptions(**keywords), seconds)
    output = output or Path(f"{model.stem}.costs.json")
    check_writable(output, save_plan, sources=[model, inputs, planning.system])
    system, graph = load_system(planning.system or LOCAL_SYSTEM), planning.load_model(model)
    given = read_inputs(inputs, graph)
    with progress_bar("Measuring") as keywords["progress"]:
        result = tune_model(
            graph, system, given, shapes=shapes, hints=hints, seconds=seconds, **keywords
        )
    write_text(output, result.costs.to_json() + "\n")
    if save_plan:
        write_text(save_plan, result.plan.to_json(indent=2) + "\n")
    if given is None:
        made_up = [f"{name} {format_shape(s)}" for name, s in result.costs.model.shapes.items()]
        note(f"No --inputs were given, so they are random: {', '.join(made_up)}.")
    if as_json:
        print_json(result.to_dict())
    else:
        _print_tuning(result)
        say(f"Saved the costs. Plan or run with them by adding --costs {output}")


def _print_tuning(result: Tuning) -> None:
    plan, kept = result.plan, result.kept
    figure = figure_of(plan.objective)
    how = f"measured {figure}" if kept.timing else f"estimated {figure}"
    time = format_us(kept.timing.us if kept.timing else plan.cost)
    say(f"{plan.model.name} on {plan.system.name}: {kept.label}, {how} {time}", "bold")
    say()
    rows = [_device_row(name, costs) for name, costs in result.costs.devices.items()]
    rows += [[name, "", "", "", "", "simulated, so not measured"] for name in plan.system.simulated]
    print_table(["device", ">launch", ">transfer", ">ops", ">compute", ""], rows)
    say()
    print_table(
        ["finalist", ">steps", ">predicted", ">measured", ">noise", ">error", ""],
        [_finalist_row(each, each is kept) for each in result.finalists],
    )
    say()
    say(_verdict(result))
    if kept.timing and kept.timing.noise > _NOISY:
        say("The noise is high. Tune again when the machine is idle, or with more --seconds.")


def _device_row(name: str, costs: DeviceCosts) -> list[object]:
    launch = transfer = "as stated"
    if overhead := costs.overhead:
        launch = format_us(overhead.launch_us)
        transfer = f"{overhead.transfer_gb_s:.3g} GB/s" if overhead.transfer_gb_s else "free"
    remark = ""
    if costs.failed:
        cause = next(iter(costs.failed.values()))
        remark = f"failed on {counted(len(costs.failed), 'operation')}: {cause}"
    compute = format_us(sum(costs.operations_us.values()))
    return [name, launch, transfer, len(costs.operations_us), compute, remark]


def _finalist_row(finalist: Finalist, kept: bool) -> list[object]:
    timing, predicted = finalist.timing, finalist.plan.cost
    cells = ["", "", ""]
    if timing:
        cells = [format_us(timing.us), f"±{timing.noise:.1%}", f"{predicted / timing.us - 1:+.1%}"]
    remarks = ["kept"] * kept + ([f"not timed: {finalist.untimed}"] if finalist.untimed else [])
    return [
        finalist.label,
        len(finalist.plan.steps),
        format_us(predicted),
        *cells,
        "; ".join(remarks),
    ]


def _verdict(result: Tuning) -> str:
    rival = result.best_unsplit
    if result.kept.timing is None:
        return "The kept plan uses a simulated device, so its time is an estimate and no win."
    if rival is None:
        return "No device ran the whole model, so there is no unsplit time to compare with."
    if result.mixed_speedup:
        return (
            f"The mixed plan was measured {result.mixed_speedup:.2f}× as fast as the best unsplit "
            f"device, {rival.devices[0]}."
        )
    return f"No mixed plan was measured faster than {rival.devices[0]} alone, beyond the noise."
