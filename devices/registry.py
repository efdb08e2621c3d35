"""Finds a driver by the name that a system file gives it. Each is imported on first use."""

from __future__ import annotations

import importlib

from devices.schema import DeviceSpec
from partitioner.driver import Driver
from partitioner.errors import InvalidSystem, suggest

BUILT_IN = {
    "onnxruntime": "devices.ort:OnnxRuntimeDriver",
    "simulated": "devices.simulated:SimulatedDriver",
}


def create_driver(spec: DeviceSpec) -> Driver:
    if spec.driver not in BUILT_IN:
        raise InvalidSystem(
            f"device {spec.name!r}: unknown driver {spec.driver!r}{suggest(spec.driver, BUILT_IN)}"
        )
    module, _, name = BUILT_IN[spec.driver].partition(":")
    driver: Driver = getattr(importlib.import_module(module), name)(spec)
    return driver
