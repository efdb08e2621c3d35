"""One sub-model on one device, prepared when it is first needed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from partitioner.driver import Run, Value
from partitioner.errors import DeviceFailed, describe
from partitioner.formats import format_of
from partitioner.runtime.devices.cache import Lease, PreparedCache
from partitioner.runtime.devices.device import DeviceStep, StepSource
from partitioner.runtime.devices.runtime import device_of
from partitioner.runtime.run_settings import RunSettings


class Target:
    """What `bind` gives stays prepared for as long as the target lives."""

    def __init__(
        self, source: StepSource, settings: RunSettings, check: Callable[[], None] | None = None
    ) -> None:
        """`check` raises DeviceFailed if the device must not be given the sub-model."""
        self.driver, self.sub_model = source.driver, source.sub_model
        self.device = device_of(settings.runtime, source.driver)
        self.source, self.check, self._settings = source, check, settings
        self._cache = settings.cache or settings.runtime.cache
        self._lock = threading.Lock()
        self._lease: Lease[DeviceStep] | None = None
        self._failure: str | None = None

    def prepare(self) -> DeviceStep:
        """Raises DeviceFailed."""
        with self._lock:
            if self._failure is not None:
                raise DeviceFailed(self._failure)
            if self._lease is None:
                if self.check:
                    self.check()
                self._lease = self._acquire()
            return self._lease.prepared

    def prepare_ahead(self) -> None:
        """So that no run has to. Raises DeviceFailed."""
        self.prepare()

    def bind(self) -> Run:
        return self.prepare().bind(self.source)

    def reload(self) -> None:
        self.device.reload(self.prepare(), self.source)

    def run(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """Once, into new values."""
        return self.bind()(inputs, [None] * len(self.sub_model.outputs))

    def twin(self) -> Target:
        """The same step, not yet prepared. If it has state, that is the twin's own."""
        return Target(self.source, self._settings, self.check)

    def refuse(self, reason: str) -> None:
        """From now on, fail without asking the driver."""
        self._failure = reason

    def _acquire(self) -> Lease[DeviceStep]:
        source, form = self.source, format_of(self.sub_model)
        try:
            # Two compiled models must not advance each other's state, such as a seeded generator's.
            cache = PreparedCache(max_idle=0) if form.is_stateful(self.sub_model) else self._cache
            key = (self.device, source.options, source.prepare_with, form.digest(self.sub_model))
            return cache.acquire(
                key, self.sub_model.constant_bytes, lambda: self.device.prepare(source)
            )
        except Exception as error:
            raise DeviceFailed(f"cannot prepare: {describe(error)}") from error
