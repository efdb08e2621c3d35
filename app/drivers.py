"""What it takes to write a driver, and to check one."""

from devices import BaseDriver, DeviceSpec
from devices.conformance import Case, Conformance, check_driver
from partitioner.driver import (
    DeviceBuffer,
    Driver,
    Performance,
    Prepared,
    PrepareOptions,
    Ratio,
    Refusal,
    Value,
)
from partitioner.formats.onnx.writer import write_whole_onnx
from partitioner.graph import Operand, Operation
from partitioner.runtime.devices.profiling import DriverEvent

__all__ = [
    "BaseDriver",
    "Case",
    "Conformance",
    "DeviceBuffer",
    "DeviceSpec",
    "Driver",
    "DriverEvent",
    "Operand",
    "Operation",
    "Performance",
    "PrepareOptions",
    "Prepared",
    "Ratio",
    "Refusal",
    "Value",
    "check_driver",
    "write_whole_onnx",
]
