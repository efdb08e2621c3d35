"""The system `local`: whatever the installed drivers find on this machine."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from devices.registry import driver_factory, driver_names
from devices.systems.schema import DeviceSpec
from partitioner.documents import validate
from partitioner.errors import InvalidSystem, describe
from partitioner.graph.rewriting import Names

LOCAL_SYSTEM = "local"

_log = logging.getLogger("hetplan")


@dataclass(frozen=True)
class Installation:
    driver: str
    version: str | None = None
    devices: tuple[DeviceSpec, ...] = ()
    # Why it cannot be used, and what to do about that.
    problem: str | None = None
    # By name, what is installed and is no device of this machine, and why.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # A fault of the installation that it works in spite of, and how to mend that.
    warning: str | None = None


def discover() -> list[Installation]:
    """Every driver's devices. The first of all is the processor, through ONNX Runtime."""
    names = Names()
    return [_installation(driver, names) for driver in driver_names()]


def local_system() -> dict[str, Any]:
    drivers = discover()
    for warning in filter(None, (each.warning for each in drivers)):
        _log.warning("warning: %s", warning)
    devices = [device for each in drivers for device in each.devices]
    return {
        "name": LOCAL_SYSTEM,
        "description": "This machine. Speeds are guesses until `hetplan tune` measures them.",
        "host": devices[0].name,
        "devices": [device.model_dump(exclude_unset=True) for device in devices],
    }


def _installation(driver: str, names: Names) -> Installation:
    try:
        factory = driver_factory(driver)
        devices = tuple(
            validate(
                DeviceSpec,
                {**found, "name": names.claim(found.get("name", driver)), "driver": driver},
                InvalidSystem,
            )
            for found in getattr(factory, "discover", tuple)()
        )
        left_out = dict(getattr(factory, "left_out", dict)())
        warning = getattr(factory, "installation_warning", lambda: None)()
    except Exception as error:  # one broken driver must not hide the others
        return Installation(driver, problem=describe(error))
    version = str(getattr(factory, "version", "")) or None
    return Installation(driver, version, devices, left_out=left_out, warning=warning)
