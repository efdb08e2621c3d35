"""The one cache that forgets what was least recently used."""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

V = TypeVar("V")


@dataclass(slots=True)
class _Cached(Generic[V]):
    value: V
    size_bytes: int
    used: float = field(default_factory=time.monotonic)


class LruCache(Generic[V]):
    """Any number of threads may use it. None is not a value."""

    def __init__(self, max_count: float = math.inf) -> None:
        self._max_count = max_count
        # The least recently used first.
        self._entries: OrderedDict[Hashable, _Cached[V]] = OrderedDict()
        # Letting go of a value may run its finaliser, which may come back here.
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size_bytes(self) -> int:
        with self._lock:
            return sum(entry.size_bytes for entry in self._entries.values())

    @property
    def oldest_use(self) -> float:
        """On the clock of `time.monotonic`; infinite if it is empty."""
        with self._lock:
            return next((entry.used for entry in self._entries.values()), math.inf)

    def values(self) -> list[V]:
        with self._lock:
            return [entry.value for entry in self._entries.values()]

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            entry.used = time.monotonic()
            return entry.value

    def put(self, key: Hashable, value: V, size_bytes: int = 0) -> V:
        with self._lock:
            self._entries[key] = _Cached(value, size_bytes)
            self._entries.move_to_end(key)
            self.keep_newest(self._max_count)
        return value

    def keep_newest(self, count: float) -> None:
        with self._lock:
            while len(self._entries) > max(count, 0):
                self._entries.popitem(last=False)

    def discard(self, stale: Callable[[V], bool], used_before: float = -math.inf) -> bool:
        """Drop the values that are stale or long unused. Gives whether there were any."""
        with self._lock:
            keys = [k for k, e in self._entries.items() if e.used < used_before or stale(e.value)]
            for key in keys:
                del self._entries[key]
        return bool(keys)
