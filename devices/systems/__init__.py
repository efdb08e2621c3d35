"""System files: their schema, how they are read, and the built-in ones."""

from devices.systems.local import LOCAL_SYSTEM, discover
from devices.systems.reach import SELF_CONTAINED_DRIVERS, SIMULATING_DRIVERS, far_reaching_options
from devices.systems.schema import DeviceSpec, SystemSpec
from devices.systems.system_files import DEFAULT_SYSTEM, build_system, read_system
from devices.systems.traits import (
    SystemKind,
    built_in_specs,
    chip_format,
    float16_devices,
    install_command,
    system_kind,
)

__all__ = [
    "DEFAULT_SYSTEM",
    "LOCAL_SYSTEM",
    "SELF_CONTAINED_DRIVERS",
    "SIMULATING_DRIVERS",
    "DeviceSpec",
    "SystemKind",
    "SystemSpec",
    "build_system",
    "built_in_specs",
    "chip_format",
    "discover",
    "far_reaching_options",
    "float16_devices",
    "install_command",
    "read_system",
    "system_kind",
]
