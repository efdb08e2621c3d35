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

_WAIT_S = 0.02


class DeferringLock:
    """A lock that can also be left work by a thread that must not wait for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deferred: deque[Callable[[], None]] = deque()

    @contextmanager
    def held(self, while_waiting: Callable[[], None] | None = None) -> Iterator[None]:
        """All that was deferred is done first. `while_waiting` may raise, to give up."""
        while not self._lock.acquire(timeout=_WAIT_S if while_waiting else -1):
            if while_waiting:
                while_waiting()
        try:
            self._work()
            yield
        finally:
            self._lock.release()
            self._work_if_free()

    def defer(self, work: Callable[[], None]) -> None:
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


def entered(driver: Driver) -> AbstractContextManager[None]:
    """Every call into a driver is made within this, or within its Device's equivalent."""
    lock = lock_of(driver)
    return lock.held() if lock else nullcontext()
