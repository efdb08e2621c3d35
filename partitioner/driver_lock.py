"""Lets one thread at a time into a driver that is not thread-safe.

The lock belongs to the process and not to a Runtime: planning enters drivers too, and two runtimes
may hold the same one.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from partitioner.driver import Driver
from partitioner.errors import DeviceFailed

POLL_S = 0.02
# For callers that have no host to fall back on.
_PATIENCE_S = 5.0


class DeferringLock:
    """A lock that can also be left work by a thread that must not wait for it."""

    def __init__(self, abandoned: set[object] | None = None) -> None:
        # The steps that have timed out and are still going. One may hold the lock for ever.
        self.abandoned = set() if abandoned is None else abandoned
        self._lock = threading.Lock()
        self._deferred: deque[Callable[[], object]] = deque()

    def check_not_stuck(self) -> None:
        if self.abandoned:
            raise DeviceFailed("the device is still busy with a step that timed out")

    @contextmanager
    def held(self, patience_s: float = POLL_S) -> Iterator[None]:
        """All that was deferred is done first. Behind a step that timed out, it gives up."""
        while not self._lock.acquire(timeout=patience_s):
            self.check_not_stuck()
        try:
            self._work()
            yield
        finally:
            self._lock.release()
            self._work_if_free()

    def defer(self, work: Callable[[], object]) -> None:
        """For the garbage collector, which may run in the very thread that holds the lock."""
        self._deferred.append(work)
        self._work_if_free()

    def _work_if_free(self) -> None:
        while self._deferred and self._lock.acquire(blocking=False):
            try:
                self._work()
            finally:
                self._lock.release()

    def _work(self) -> None:
        while self._deferred:
            self._deferred.popleft()()


# By identity, since two systems may describe one device.
_locks: weakref.WeakValueDictionary[str, DeferringLock] = weakref.WeakValueDictionary()
_table_lock = threading.Lock()


def lock_of(driver: Driver) -> DeferringLock | None:
    if driver.thread_safe:
        return None
    with _table_lock:
        return _locks.setdefault(driver.identity, DeferringLock())


def defer(lock: DeferringLock | None, work: Callable[[], object]) -> None:
    """Do it now if the driver is free, and otherwise before anything else enters it."""
    lock.defer(work) if lock else work()


def entered(driver: Driver, patience_s: float | None = None) -> AbstractContextManager[None]:
    """Every call into a driver is made within this, unless its Device makes it."""
    lock = lock_of(driver)
    return lock.held(patience_s or _PATIENCE_S) if lock else nullcontext()
