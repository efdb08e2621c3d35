"""System files: their schema, how they are read, and the built-in ones."""

from devices.systems.local import LOCAL_SYSTEM, discover
from devices.systems.reach import SELF_CONTAINED_DRIVERS, SIMULATING_DRIVERS, far_reaching_options
from devices.systems.schema import DeviceSpec, SystemSpec
from devices.systems.system_files import DEFAULT_SYSTEM, build_system, read_system

__all__ = [
    "DEFAULT_SYSTEM",
    "LOCAL_SYSTEM",
    "SELF_CONTAINED_DRIVERS",
    "SIMULATING_DRIVERS",
    "DeviceSpec",
    "SystemSpec",
    "build_system",
    "discover",
    "far_reaching_options",
    "read_system",
]
