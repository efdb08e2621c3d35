"""The `simulated` driver."""

from devices.simulated.simulated_driver import SimulatedDriver

__all__ = ["SimulatedDriver"]
