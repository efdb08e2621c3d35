"""`hetplan systems`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer
import yaml

from devices.systems import DEFAULT_SYSTEM, SIMULATING_DRIVERS, DeviceSpec, read_system

from ... import built_in_systems
from ..options.planning_options import JsonFlag
from ..terminal import print_json, print_table


def systems(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|FILE]", help="Print this one, as a file to edit.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the built-in systems, or print one."""
    specs = [read_system(source) for source in ([name] if name else built_in_systems())]
    documents = [spec.model_dump(mode="json", exclude_unset=True) for spec in specs]
    if as_json:
        print_json(documents[0] if name else documents)
    elif name:
        yaml.safe_dump(documents[0], sys.stdout, sort_keys=False, default_flow_style=None)
    else:
        print_table(
            ["system", "devices", ""],
            [
                [
                    spec.name + (" (default)" if spec.name == DEFAULT_SYSTEM else ""),
                    ", ".join(map(_label, spec.devices)),
                    spec.description,
                ]
                for spec in specs
            ],
        )


def _label(device: DeviceSpec) -> str:
    return f"{device.name} (simulated)" if device.driver in SIMULATING_DRIVERS else device.name
