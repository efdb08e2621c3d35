"""Drivers, and the system files that describe a machine."""

from devices.base import BaseDriver
from devices.loading import built_in_systems, load_system
from devices.schema import DeviceSpec

__all__ = ["BaseDriver", "DeviceSpec", "built_in_systems", "load_system"]
