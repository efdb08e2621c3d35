"""The system `local`: whatever the installed drivers find on this machine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from devices.registry import driver_factory, driver_names
from devices.systems.schema import DeviceSpec
from partitioner.documents import validate
from partitioner.errors import InvalidSystem, describe
from partitioner.graph.rewriting import Names

LOCAL_SYSTEM = "local"


@dataclass(frozen=True)
class Installation:
    driver: str
    version: str | None = None
    devices: tuple[DeviceSpec, ...] = ()
    # Why it cannot be used, and what to do about that.
    problem: str | None = None


def discover() -> list[Installation]:
    """Every driver's devices. The first of all is the processor, through ONNX Runtime."""
    names = Names()
    return [_installation(driver, names) for driver in driver_names()]


def local_system() -> dict[str, Any]:
    devices = [device for each in discover() for device in each.devices]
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
    except Exception as error:  # one broken driver must not hide the others
        return Installation(driver, problem=describe(error))
    return Installation(driver, str(getattr(factory, "version", "")) or None, devices)
