"""Finds a driver by the name that a system file gives it. Each is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from devices.systems.schema import DeviceSpec
from partitioner.driver import Driver
from partitioner.errors import HetplanError, InvalidSystem, describe, install_hint, suggest

ENTRY_POINT_GROUP = "hetplan.drivers"
BUILT_IN = {
    "onnxruntime": "devices.onnxruntime.ort_driver:OnnxRuntimeDriver",
    "simulated": "devices.simulated.simulated_driver:SimulatedDriver",
    "openvino": "devices.openvino.openvino_driver:OpenVinoDriver",
    "dask": "devices.dask.dask_driver:DaskDriver",
    "litert": "devices.litert.litert_driver:LiteRtDriver",
    "ethos-u": "devices.ethos_u.ethos_driver:EthosUDriver",
    "qnn": "devices.qnn.qnn_driver:QnnDriver",
}
# By driver: the module that it needs, and the extra that brings it.
_EXTRAS = {
    "openvino": ("openvino", "openvino"),
    "dask": ("distributed", "cluster"),
    "litert": ("ai_edge_litert", "tflite"),
    "ethos-u": ("ethosu", "ethos-u"),
    "qnn": ("onnxruntime_qnn", "qnn"),
}

DriverFactory = Callable[[DeviceSpec], Driver]


def driver_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(_installed())]))


def missing_extra(name: str) -> str | None:
    """The extra that this driver needs, unless it is installed."""
    return _EXTRAS[name][1] if name in _EXTRAS and find_spec(_EXTRAS[name][0]) is None else None


def driver_factory(name: str) -> DriverFactory:
    """Raises InvalidSystem, saying what to install, if the driver cannot be loaded."""
    if extra := missing_extra(name):
        raise InvalidSystem(f"the {name} driver is not installed; run: {install_hint(extra)}")
    # No package can take over the name of a built-in driver.
    if name in BUILT_IN:
        entry = EntryPoint(name, BUILT_IN[name], ENTRY_POINT_GROUP)
    elif name in (installed := _installed()):
        entry = installed[name]
    else:
        raise InvalidSystem(f"unknown driver {name!r}{suggest(name, driver_names())}")
    try:
        factory: DriverFactory = entry.load()
    except Exception as cause:
        raise InvalidSystem(
            f"the {name} driver ({entry.value}) cannot be loaded: {describe(cause)}"
        ) from cause
    return factory


def create_driver(spec: DeviceSpec) -> Driver:
    try:
        factory = driver_factory(spec.driver)
    except InvalidSystem as cause:
        raise InvalidSystem(f"device {spec.name!r}: {cause}") from cause
    try:
        return factory(spec)
    except HetplanError:
        raise
    except Exception as cause:
        raise InvalidSystem(
            f"device {spec.name!r}: the {spec.driver} driver did not start: {describe(cause)}"
        ) from cause


def _installed() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
