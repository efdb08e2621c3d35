"""What someone who picks a system should know of it, without starting its drivers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, get_args

from devices.registry import missing_extra
from devices.systems.schema import DeviceSpec, SystemSpec
from devices.systems.system_files import built_in_systems, read_system
from partitioner.errors import install_hint

# The drivers that ask a vendor's compiler about a real chip, and the format that each takes.
_CHIP_FORMATS = {"ethos-u": "tflite", "qnn": "onnx"}

SystemKind = Literal["chip", "other", "illustrative"]


def built_in_specs() -> list[SystemSpec]:
    """Chips first, and the illustrative ones last."""
    specs = map(read_system, built_in_systems())
    return sorted(specs, key=lambda spec: get_args(SystemKind).index(system_kind(spec)))


def system_kind(spec: SystemSpec) -> SystemKind:
    if chip_format(spec):
        return "chip"
    # By its devices, so that a copy under another name is no more real.
    return "illustrative" if spec.devices in _made_up_devices() else "other"


def chip_format(spec: SystemSpec) -> str | None:
    """None unless it is a real chip. A model of another format stays on the chip's CPU."""
    drivers = (device.driver for device in spec.devices)
    return next((_CHIP_FORMATS[name] for name in drivers if name in _CHIP_FORMATS), None)


def float16_devices(spec: SystemSpec) -> list[str]:
    """Those that take float32 operations only under `relaxed`."""
    classes = {device.name: set(_classes(device)) for device in spec.devices}
    return [name for name, has in classes.items() if "relaxed" in has and "float32" not in has]


def install_command(spec: SystemSpec) -> str | None:
    """Adds the first extra that its drivers need and lack."""
    extras = (missing_extra(device.driver) for device in spec.devices)
    return next(map(install_hint, filter(None, extras)), None)


@cache
def _made_up_devices() -> list[Sequence[DeviceSpec]]:
    return [
        spec.devices
        for spec in map(read_system, built_in_systems())
        if not chip_format(spec) and any(device.driver == "simulated" for device in spec.devices)
    ]


def _classes(device: DeviceSpec) -> Iterator[str]:
    for table in filter(None, (device.performance, device.speed)):
        yield from (name for name, figures in table if figures is not None)
