"""System files: their schema, how they are read, and the built-in ones."""

from devices.systems.local import LOCAL_SYSTEM, discover
from devices.systems.schema import DeviceSpec, SystemSpec
from devices.systems.system_files import DEFAULT_SYSTEM, build_system, read_system

__all__ = [
    "DEFAULT_SYSTEM",
    "LOCAL_SYSTEM",
    "DeviceSpec",
    "SystemSpec",
    "build_system",
    "discover",
    "read_system",
]
