"""How a compiled model runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from partitioner.errors import InvalidInput
from partitioner.runtime.devices.cache import PreparedCache
from partitioner.runtime.devices.runtime import Runtime
from partitioner.runtime.report import Observer


@dataclass(frozen=True)
class RunSettings:
    # Whether the host takes over from a device that fails. If not, the failure is an error.
    fallback: bool = True
    # How long a step on a device other than the host may take.
    step_timeout_s: float | None = None
    observers: Sequence[Observer] = ()
    runtime: Runtime = field(default_factory=Runtime.default)
    # In place of the runtime's.
    cache: PreparedCache | None = None
    # How many sets of input shapes, besides the planned one, stay prepared.
    max_shape_variants: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", self.cache or self.runtime.cache)
        timeout = self.step_timeout_s
        if timeout is not None and not 0 < timeout <= threading.TIMEOUT_MAX:
            raise InvalidInput(f"the step time-out must be above 0 seconds: {timeout}")
        if self.max_shape_variants < 0:
            raise InvalidInput(f"max_shape_variants cannot be negative: {self.max_shape_variants}")
