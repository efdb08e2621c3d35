"""How a compiled model runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.errors import InvalidInput
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.runtime.devices.cache import SHARED_CACHE, PreparedCache
from partitioner.runtime.report import Observer


@dataclass(frozen=True)
class RunSettings:
    # Whether the host takes over from a device that fails. If not, the failure is an error.
    fallback: bool = True
    # How long a step on a device other than the host may take.
    step_timeout_s: float | None = None
    observers: Sequence[Observer] = ()
    cache: PreparedCache = SHARED_CACHE
    # How many sets of input shapes, besides the planned one, stay prepared.
    max_shape_variants: int = 8
    limits: ModelLimits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        timeout = self.step_timeout_s
        if timeout is not None and not 0 < timeout <= threading.TIMEOUT_MAX:
            raise InvalidInput(f"the step time-out must be above 0 seconds: {timeout}")
        if self.max_shape_variants < 0:
            raise InvalidInput(f"max_shape_variants cannot be negative: {self.max_shape_variants}")
