"""Fitted speeds, and how well they predict, for a person."""

from __future__ import annotations

from ... import Calibration
from ...types import ClassFit, DeviceFit
from ..terminal import counted, format_us, print_table, say

# Beyond this, a row is more likely wrong, or of another kind of model, than merely noisy.
_SUSPECT_FACTOR = 2.0


def print_calibration(result: Calibration, *, with_rows: bool) -> None:
    for device in result.devices:
        say(f"The speed of {device.device}", "bold")
        _print_terms(device)
        for fit in device.classes:
            say()
            _print_errors(fit, with_rows)
        say()
    for each in result.notes:
        say(f"Note: {each}.")


def _print_terms(device: DeviceFit) -> None:
    terms = dict.fromkeys(term for fit in device.classes for term in fit.terms)
    print_table(
        ["term", *(f">{fit.precision}" for fit in device.classes)],
        [[term, *(f"{fit.terms.get(term, 0):.4g}" for fit in device.classes)] for term in terms],
    )


def _print_errors(fit: ClassFit, with_rows: bool) -> None:
    rows = f"{fit.precision}, {counted(len(fit.predictions), 'timing')}"
    if (most := fit.error_of_nine_in_ten) is None:
        say(f"{rows}: no leave-one-out error, which takes two models.")
        return
    say(f"{rows}: leave-one-out error {fit.error:.1%} (median); nine in ten within {most:.0%}.")
    table = []
    for each in fit.predictions if with_rows else ():
        if each.left_out_us is not None:
            ratio = each.left_out_us / each.measured_us
            remark = "check this row" if max(ratio, 1 / ratio) > _SUSPECT_FACTOR else ""
            times = map(format_us, (each.measured_us, each.left_out_us))
            table.append([each.model, *times, f"{ratio - 1:+.0%}", remark])
    if table:
        print_table(["model", ">measured", ">predicted without it", ">error", ""], table)
