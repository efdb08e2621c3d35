"""What the compiled models of a process share."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from partitioner.driver import Driver
from partitioner.errors import InvalidInput
from partitioner.lru import LruCache
from partitioner.runtime.devices.cache import PreparedCache
from partitioner.runtime.devices.device import Device


class Runtime:
    """The models compiled on one runtime share its devices' memory and its prepared steps.

    `max_variant_bytes` bounds the weights and pools that they keep, all together, for input shapes
    other than the planned ones. The shapes in use at the moment are always kept.
    """

    def __init__(
        self, *, cache: PreparedCache | None = None, max_variant_bytes: int = 512 << 20
    ) -> None:
        if max_variant_bytes < 0:
            raise InvalidInput(f"max_variant_bytes cannot be negative: {max_variant_bytes}")
        self.cache = cache or PreparedCache()
        self.max_variant_bytes = max_variant_bytes
        self._devices: weakref.WeakValueDictionary[object, Device] = weakref.WeakValueDictionary()
        # Each compiled model's own, which go when it does.
        self._variants: weakref.WeakSet[LruCache[Any]] = weakref.WeakSet()
        self._lock = threading.Lock()

    @staticmethod
    def default() -> Runtime:
        """The one that is used where none is given."""
        return _DEFAULT


_DEFAULT = Runtime()


def device_of(runtime: Runtime, driver: Driver) -> Device:
    """Systems that describe one device, with the same memory, share it."""
    limits = driver.performance.memory_bytes, driver.performance.capacity_bytes
    key = (driver.name, driver.identity, driver.thread_safe, limits)
    with runtime._lock:
        return runtime._devices.get(key) or runtime._devices.setdefault(key, Device(driver))


def make_room_for_variant(runtime: Runtime, among: LruCache[Any], size_bytes: int) -> None:
    """Drop the least recently used variants, of any model, before a new one is prepared."""
    with runtime._lock:
        runtime._variants.add(among)
        caches = list(runtime._variants)
    while (
        any(caches) and sum(c.size_bytes for c in caches) > runtime.max_variant_bytes - size_bytes
    ):
        oldest = min(caches, key=lambda cache: cache.oldest_use)
        oldest.keep_newest(len(oldest) - 1)
