"""`hetplan systems`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer
import yaml

from devices.systems import (
    DEFAULT_SYSTEM,
    SIMULATING_DRIVERS,
    DeviceSpec,
    SystemSpec,
    built_in_specs,
    chip_format,
    float16_devices,
    install_command,
    read_system,
    system_kind,
)

from ..options.planning_options import JsonFlag
from ..terminal import print_json, print_table

_KINDS = {"chip": "real chip", "illustrative": "illustrative", "other": ""}
_FORMATS = {"onnx": "ONNX", "tflite": "TFLite"}


def systems(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|FILE]", help="Print this one, as a file to edit.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the built-in systems, or print one."""
    specs = [read_system(name)] if name else built_in_specs()
    documents = [spec.model_dump(mode="json", exclude_unset=True) for spec in specs]
    if as_json:
        print_json(documents[0] if name else documents)
    elif name:
        yaml.safe_dump(documents[0], sys.stdout, sort_keys=False, default_flow_style=None)
    else:
        print_table(
            ["system", "kind", "devices", ""],
            [
                [
                    spec.name + (" (default)" if spec.name == DEFAULT_SYSTEM else ""),
                    _KINDS[system_kind(spec)],
                    ", ".join(map(_label, spec.devices)),
                    _described(spec),
                ]
                for spec in specs
            ],
        )


def _described(spec: SystemSpec) -> str:
    sentences = [spec.description]
    if takes := chip_format(spec):
        floats = "; float ones need --relaxed" * bool(float16_devices(spec))
        sentences.append(f"Takes {_FORMATS[takes]} models{floats}.")
    if command := install_command(spec):
        sentences.append(f"Needs: {command}")
    return " ".join(sentences)


def _label(device: DeviceSpec) -> str:
    return f"{device.name} (simulated)" if device.driver in SIMULATING_DRIVERS else device.name
