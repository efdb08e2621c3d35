"""`hetplan verify`."""

from __future__ import annotations

from typing import Annotated

import typer

import partitioner

from .compiling import (
    check_flags,
    compile_for,
    graph_of,
    made_up_inputs,
    note_fallbacks,
    open_model,
    read_inputs,
    stated_shapes,
)
from .input_options import Reading
from .options import InputFile, JsonFlag, ModelArgument, Planning, Running
from .terminal import counted, print_json, say


def verify(
    model: ModelArgument,
    planning: Planning,
    running: Running,
    reading: Reading,
    inputs: InputFile = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="As a share of each tensor's peak. Default: by dtype."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a model split and unsplit, and name the first tensor that diverges."""
    check_flags(planning, running)
    reading.check(has_inputs=inputs is not None)
    opened = open_model(model, planning, running)
    graph = graph_of(opened)
    given = read_inputs(inputs, graph, reading.reader(graph, stated_shapes(planning, running)))
    with compile_for(opened, given, planning, running) as compiled:
        values = made_up_inputs(compiled, running) if given is None else given
        result = partitioner.verify(compiled, values, tolerance=tolerance)
    note_fallbacks(result.fallbacks)
    first, compared = result.first_divergence, counted(len(result.comparisons), "tensor")
    if as_json:
        print_json(result.to_dict())
    elif first is None and result.gave_up:
        say("The split model failed, and the host ran it whole: nothing is verified.", "bold")
    elif first is None:
        worst = max((comparison.error or 0 for comparison in result.comparisons), default=0)
        steps = counted(len(compiled.plan.steps), "step")
        say(f"Split into {steps}, it matches the unsplit model on {compared}.", "bold")
        say(f"The largest difference is {worst:.1e} of a tensor's peak.")
    else:
        how = first.note or f"by {first.error:.1e} of its peak, over {first.tolerance:.1e}"
        where = f"Step {first.step} on {first.device} first diverges"
        if first.step is None:
            where = "Every step agrees, but folding or binding the shapes changes the model"
        say(f"{where}, at {first.tensor!r}: {how}.", "bold")
        say(f"{sum(not comparison.ok for comparison in result.comparisons)} of {compared} differ.")
    if result.random and not as_json:
        say(f"Not compared: {counted(len(result.random), 'tensor')} that are random.")
    if result.fallbacks and not as_json:
        say("What fell back ran on the host, and says nothing of the device that it was meant for.")
    if not result.ok:
        raise typer.Exit(1)
