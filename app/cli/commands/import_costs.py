"""`hetplan calibrate --model`: per-operation times become a cost file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ... import import_costs
from ...errors import InvalidInput
from ...types import ImportedCosts, UnusedRow
from ..options.planning_options import PlanFlags
from ..terminal import check_writable, counted, format_us, print_json, print_table, say, write_text

_SOURCES = {
    "onnxruntime": "ONNX Runtime's profile",
    "litert": "LiteRT's profile",
    "table": "a table",
}
_MOST_SHOWN = 10


def import_times(
    times: Path,
    model: Path,
    system: str | None,
    device: str | None,
    shape: list[str] | None,
    signature: str | None,
    relaxed: bool,
    earlier: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """`output` may be `earlier`, which then gains the device."""
    flags = PlanFlags(system=system, signature=signature, shape=shape, costs=earlier)
    output = output or Path(f"{model.stem}.costs.json")
    check_writable(output, sources=[times, model, system])
    board = flags.load_system()
    if device is None:
        raise InvalidInput(f"say whose times these are: --device {'|'.join(board.device_names)}")
    result = import_costs(
        flags.load_model(model),
        board,
        device,
        times,
        shapes=flags.shapes,
        relaxed=relaxed,
        costs=flags.measured,
    )
    write_text(output, result.costs.to_json() + "\n")
    if as_json:
        print_json(result.to_dict())
        return
    _print_report(result)
    say(
        f"Saved the costs. Plan or run with them by adding --costs {output}{' --relaxed' * relaxed}"
    )


def _print_report(result: ImportedCosts) -> None:
    costs, on = result.costs, f", on {result.provider}" if result.provider else ""
    times = costs.devices[result.device].operations_us
    operations = counted(len(times) + len(result.untimed), "operation")
    say(f"{costs.model.name} on {result.device} of {costs.system.name}", "bold")
    say(
        f"Imported from {_SOURCES[result.source]}{on}: times for {len(times):,} of {operations}, "
        f"{format_us(sum(times.values()))} in all."
    )
    if sizes := [len(each.operations) for each in result.fused]:
        say(
            f"{sum(sizes):,} of them ran fused, in {counted(len(sizes), 'group')} of up to "
            f"{max(sizes):,}. Each group's time is shared among its operations by estimate."
        )
    if untimed := result.untimed:
        more = f" and {len(untimed) - _MOST_SHOWN:,} more" if untimed[_MOST_SHOWN:] else ""
        say(f"Without a time, so still estimated: {', '.join(untimed[:_MOST_SHOWN])}{more}.")
    _print_rows("Not matched", result.unmatched)
    _print_rows("Never run by a plan", result.folded)
    _print_rows("From another provider", result.elsewhere)
    say()
    for note in result.notes:
        say(f"Note: {note}.")


def _print_rows(title: str, rows: Sequence[UnusedRow]) -> None:
    if not rows:
        return
    say()
    say(f"{title}: {counted(len(rows), 'row')}, {sum(row.share for row in rows):.1%} of the time.")
    print_table(
        [">line", "row", ">time", ">share", ""],
        [
            [row.line or "", row.name, format_us(row.us), f"{row.share:.1%}", row.reason]
            for row in rows[:_MOST_SHOWN]
        ],
    )
    if rows[_MOST_SHOWN:]:
        say("--json lists the others.")
