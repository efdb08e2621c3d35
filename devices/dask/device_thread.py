"""A thread for each device on a worker. Dask has one for all its actors, which one could block."""

from __future__ import annotations

import asyncio
import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from partitioner.errors import DeviceFailed

STILL_BUSY = "it is still busy with a call that timed out"
# How often a call in the queue looks whether the one under way is overdue.
_POLL_S = 0.1


class StillBusy(DeviceFailed):
    """An earlier call is in the way, so this one may succeed later."""


def no_answer(timeout_s: float) -> str:
    return f"it gave no answer in {timeout_s:g} s"


@dataclass
class _QueuedCall:
    work: Callable[[], Any]
    timeout_s: float
    outcome: Future[Any] = field(default_factory=Future)


@dataclass
class _Clock:
    """Apart from the DeviceThread, which its own thread must not keep alive."""

    # When the job under way began, and its time-out.
    current: tuple[float, float] | None = None

    def is_overdue(self, limit_s: float = math.inf) -> bool:
        current = self.current
        return current is not None and time.monotonic() - current[0] > min(current[1], limit_s)


class DeviceThread:
    """Does one thing at a time, in order. While that one is overdue it refuses all calls."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[_QueuedCall | None] = SimpleQueue()
        self._clock = _Clock()
        # A daemon, because a step that never ends must not keep the worker alive.
        threading.Thread(
            target=_serve,
            args=[self._queue, self._clock],
            name="hetplan-device-thread",
            daemon=True,
        ).start()
        weakref.finalize(self, self._queue.put, None)

    def post(self, work: Callable[[], object], timeout_s: float) -> None:
        """To be done in its turn, however late. The garbage collector may call this."""
        self._queue.put(_QueuedCall(work, timeout_s))

    async def call(self, work: Callable[[], Any], timeout_s: float) -> Any:
        """Raises DeviceFailed if the work is not done in time. If it has not begun, it never is."""
        # By this call's limit too, or every run would wait out its own behind a stuck `prepare`.
        if self._clock.is_overdue(timeout_s):
            raise StillBusy(STILL_BUSY)
        job, deadline = _QueuedCall(work, timeout_s), time.monotonic() + timeout_s
        self._queue.put(job)
        outcome = asyncio.wrap_future(job.outcome)
        while (left_s := deadline - time.monotonic()) > 0:
            await asyncio.wait([outcome], timeout=min(left_s, _POLL_S))
            if outcome.done():
                return outcome.result()
            if self._clock.is_overdue() and job.outcome.cancel():
                raise StillBusy(STILL_BUSY)
        job.outcome.cancel()
        raise DeviceFailed(no_answer(timeout_s))


def _serve(queue: SimpleQueue[_QueuedCall | None], clock: _Clock) -> None:
    while job := queue.get():
        if job.outcome.set_running_or_notify_cancel():
            clock.current = time.monotonic(), job.timeout_s
            try:
                job.outcome.set_result(job.work())
            except Exception as error:
                job.outcome.set_exception(error)
            clock.current = None
        # Or an idle thread would keep its last actor, and so itself, alive.
        del job


_threads: weakref.WeakValueDictionary[str, DeviceThread] = weakref.WeakValueDictionary()
_threads_lock = threading.Lock()


def thread_of(device: str) -> DeviceThread:
    """All clients' actors for a device share its thread, and so learn at once that it is stuck."""
    with _threads_lock:
        thread = _threads.get(device)
        if thread is None:
            _threads[device] = thread = DeviceThread()
        return thread
