"""Checks that a driver keeps the promises that the planner and the runtime rely on."""

from devices.conformance.case import Case
from devices.conformance.checks import Conformance, check_driver

__all__ = ["Case", "Conformance", "check_driver"]
