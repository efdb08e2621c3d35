"""`hetplan devices`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from devices.systems import LOCAL_SYSTEM, discover

from ... import load_system
from ...errors import InvalidInput
from ..options.planning_options import JsonFlag
from ..terminal import print_json, print_table, say


def devices(
    check: Annotated[
        bool, typer.Option("--check", help="Run the conformance kit on each device.")
    ] = False,
    system: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="With --check: this system's devices instead."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show this machine's devices, which `--system local` uses."""
    if check:
        _check(system or LOCAL_SYSTEM, as_json)
    elif system:
        raise InvalidInput("--system goes with --check; `hetplan systems NAME` prints a system")
    else:
        _show(as_json)


def _show(as_json: bool) -> None:
    drivers = discover()
    found = [device for driver in drivers for device in driver.devices]
    if as_json:
        print_json(
            {
                "devices": [device.model_dump(mode="json", exclude_unset=True) for device in found],
                "drivers": [
                    {
                        "name": each.driver,
                        "version": each.version,
                        "problem": each.problem,
                        "left_out": each.left_out,
                        "warning": each.warning,
                    }
                    for each in drivers
                ],
            }
        )
        return
    print_table(["device", "driver", ""], [[d.name, d.driver, d.description] for d in found])
    say()
    print_table(
        ["driver", "version", ""],
        [[each.driver, each.version or "", each.problem or "ready"] for each in drivers],
    )
    say()
    for each in drivers:
        for name, reason in each.left_out.items():
            say(f"The {each.driver} driver leaves out {name}: {reason}")
        if each.warning:
            say(f"warning: {each.warning}", "yellow")
    say("Use them with --system local. `hetplan tune MODEL` measures how fast they are.", "dim")


def _check(source: str, as_json: bool) -> None:
    from ...drivers import check_driver

    results = [check_driver(driver) for driver in load_system(source).drivers]
    if as_json:
        print_json([asdict(result) | {"ok": result.ok} for result in results])
    else:
        statuses, rows = ("passed", "refused", "failed"), []
        for result in results:
            counts: Counter[str] = Counter(outcome.status for outcome in result.outcomes)
            rows.append([result.device, *(counts[status] for status in statuses)])
        print_table(["device", *(f">{status}" for status in statuses)], rows)
        for result in results:
            if relaxed := sum(outcome.relaxed for outcome in result.outcomes):
                say(f"{result.device} takes {relaxed} of these only with --relaxed, in float16.")
            for failure in result.failures:
                say(f"{result.device}: {failure}")
    if not all(result.ok for result in results):
        raise typer.Exit(1)
