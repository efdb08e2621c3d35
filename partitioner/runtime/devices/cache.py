"""Prepared steps, shared by content across plans."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar


class Closable(Protocol):
    def close(self) -> None: ...


Step = TypeVar("Step", bound=Closable)


@dataclass(frozen=True, slots=True)
class CacheStats:
    hits: int
    misses: int
    evictions: int
    in_use: int
    idle: int
    idle_bytes: int


@dataclass
class _CacheEntry:
    size_bytes: int
    ready: Future[Any] = field(default_factory=Future)
    references: int = 0


class Lease(Generic[Step]):
    """Keeps a prepared step open for as long as anything refers to this object."""

    def __init__(self, key: Hashable, prepared: Step) -> None:
        self.key, self.prepared = key, prepared


def _mark(step: object, *, is_idle: bool) -> None:
    """A device's step wants to know when no model refers to it."""
    if hasattr(step, "is_idle"):
        step.is_idle = is_idle


class PreparedCache:
    """What is in use is never evicted. Of the rest, the most recently used stay, within bounds."""

    def __init__(self, max_idle: int = 256, max_idle_bytes: int = 256 << 20) -> None:
        self._max_idle, self._max_idle_bytes = max_idle, max_idle_bytes
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._idle: OrderedDict[Hashable, _CacheEntry] = OrderedDict()
        self._released: deque[tuple[Hashable, _CacheEntry]] = deque()
        self._hits = self._misses = self._evictions = self._idle_bytes = 0

    def acquire(self, key: Hashable, size_bytes: int, prepare: Callable[[], Step]) -> Lease[Step]:
        """When threads race for a key, one prepares and the others wait. Failures are not kept."""
        with self._lock:
            is_new = key not in self._entries
            entry = self._entries.setdefault(key, _CacheEntry(size_bytes))
            entry.references += 1
            if self._idle.pop(key, None):
                self._idle_bytes -= entry.size_bytes
            self._hits += not is_new
            self._misses += is_new
        if is_new:
            try:
                entry.ready.set_result(prepare())
            except BaseException as error:
                with self._lock:
                    del self._entries[key]
                entry.ready.set_exception(error)
        lease: Lease[Step] = Lease(key, entry.ready.result())
        _mark(lease.prepared, is_idle=False)
        weakref.finalize(lease, self._release, key, entry).atexit = False
        self._settle()
        return lease

    def stats(self) -> CacheStats:
        self._settle()
        with self._lock:
            idle = len(self._idle)
            in_use = len(self._entries) - idle
            return CacheStats(
                self._hits, self._misses, self._evictions, in_use, idle, self._idle_bytes
            )

    def clear(self) -> None:
        """Close all that is idle."""
        self._settle()
        with self._lock:
            evicted = [self._evict_oldest() for _ in range(len(self._idle))]
        for prepared in evicted:
            prepared.close()

    def _release(self, key: Hashable, entry: _CacheEntry) -> None:
        self._released.append((key, entry))
        self._settle()

    def _settle(self) -> None:
        # The garbage collector may release a lease while this very thread holds the lock. What
        # cannot be settled now stays queued for the next call.
        if not self._lock.acquire(blocking=False):
            return
        evicted = []
        try:
            while self._released:
                key, entry = self._released.popleft()
                entry.references -= 1
                if not entry.references:
                    _mark(entry.ready.result(), is_idle=True)
                    self._idle[key] = entry
                    self._idle_bytes += entry.size_bytes
            while len(self._idle) > self._max_idle or self._idle_bytes > self._max_idle_bytes:
                evicted.append(self._evict_oldest())
        finally:
            self._lock.release()
        for prepared in evicted:
            prepared.close()

    def _evict_oldest(self) -> Closable:
        key, entry = self._idle.popitem(last=False)
        del self._entries[key]
        self._idle_bytes -= entry.size_bytes
        self._evictions += 1
        step: Closable = entry.ready.result()
        return step
