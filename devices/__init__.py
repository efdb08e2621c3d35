"""Drivers, and the system files that describe a machine."""

from devices.base import BaseDriver
from devices.systems.schema import DeviceSpec
from devices.systems.system_files import built_in_systems, load_system

__all__ = ["BaseDriver", "DeviceSpec", "built_in_systems", "load_system"]
