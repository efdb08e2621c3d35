"""`hetplan verify`."""

from __future__ import annotations

import math
from typing import Annotated

import typer

from ... import verify as verify_split
from ...types import Sensitivity, TensorComparison, Verification
from ..options.compile_options import (
    check_flags,
    compiled_with_inputs,
    note_fallbacks,
)
from ..options.input_options import InputFlags
from ..options.planning_options import InputFile, JsonFlag, ModelArgument, PlanFlags, RunFlags
from ..terminal import counted, print_json, say


def verify(
    model: ModelArgument,
    planning: PlanFlags,
    running: RunFlags,
    reading: InputFlags,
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
    with compiled_with_inputs(model, inputs, planning, running, reading) as (compiled, values):
        result = verify_split(compiled, values, tolerance=tolerance)
    note_fallbacks(result.fallbacks)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_verdict(result, len(compiled.plan.steps))
    if not result.ok:
        raise typer.Exit(1)


def _print_verdict(result: Verification, step_count: int) -> None:
    first, compared = result.first_divergence, counted(len(result.comparisons), "tensor")
    steps = counted(step_count, "step")
    if first is not None:
        say(f"{_blame(first)}, at {first.tensor!r}: {_how_far(first)}.", "bold")
        if first.sensitivity:
            say(_movement(first, first.sensitivity))
        say(f"{sum(not comparison.ok for comparison in result.comparisons)} of {compared} differ.")
    elif result.gave_up:
        say("The split model failed, and the host ran it whole: nothing is verified.", "bold")
    elif result.sensitive:
        within = "within the model's own sensitivity"
        say(f"Split into {steps}, it matches the unsplit model on {compared}, {within}.", "bold")
    else:
        worst = max((comparison.error or 0 for comparison in result.comparisons), default=0)
        say(f"Split into {steps}, it matches the unsplit model on {compared}.", "bold")
        say(f"The largest difference is {worst:.1e} of a tensor's peak.")
    if result.sensitive:
        widest = max(result.sensitive, key=lambda each: each.error or math.inf)
        assert widest.sensitivity is not None
        say(f"The model is sensitive to rounding: {widest.tensor!r} differs ({_how_far(widest)}).")
        say(_movement(widest, widest.sensitivity))
        say(f"{counted(len(result.sensitive), 'tensor')} cannot be verified closer than that.")
    if result.random:
        say(f"Not compared: {counted(len(result.random), 'tensor')} that are random.")
    if result.fallbacks:
        say("What fell back ran on the host, and says nothing of the device that it was meant for.")


def _blame(first: TensorComparison) -> str:
    if first.step is not None:
        alone = " from the host's run of that step on the same inputs" * first.isolated
        return f"Step {first.step} on {first.device} first diverges{alone}"
    if first.sensitivity and first.sensitivity.explains:
        return "Every step agrees, but the model is too sensitive for this tolerance"
    return "Every step agrees, but folding or binding the shapes changes the model"


def _how_far(found: TensorComparison) -> str:
    return found.note or f"by {found.error:.1e} of its peak, over {found.tolerance:.1e}"


def _movement(found: TensorComparison, sensitivity: Sensitivity) -> str:
    subject = "That step" if found.isolated else "The unsplit model"
    size = "one ulp" if sensitivity.ulps == 1 else f"up to {sensitivity.ulps} ulps"
    effect = (
        "changes its shape"
        if sensitivity.movement is None
        else f"moves it by {sensitivity.movement:.1e} of its peak"
    )
    verdict = "explains" if sensitivity.explains else "does not explain"
    return (
        f"{subject} itself {effect} for {size} of change in its {sensitivity.perturbed}, "
        f"which {verdict} the difference."
    )
