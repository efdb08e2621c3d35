"""A thread for each device on a worker. Dask has one for all its actors, which one could block."""

from __future__ import annotations

import asyncio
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


def no_answer(timeout_s: float) -> str:
    return f"it gave no answer in {timeout_s:g} s"


@dataclass(eq=False)
class _Job:
    work: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)
    started: float | None = None


class Lane:
    """Does one thing at a time, in order. While a call is overdue it refuses all others."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._awaited: set[_Job] = set()
        self._overdue: Future[Any] | None = None
        # A daemon, because a step that never ends must not keep the worker alive.
        threading.Thread(
            target=_serve, args=[self._queue], name="hetplan-lane", daemon=True
        ).start()
        weakref.finalize(self, self._queue.put, None)

    def post(self, work: Callable[[], object]) -> None:
        """To be done in its turn, however late. The garbage collector may call this."""
        self._queue.put(_Job(work))

    async def call(self, work: Callable[[], Any], timeout_s: float) -> Any:
        """Raises DeviceFailed if the work is not done in time. If it has not begun, it never is."""
        if self._overdue and not self._overdue.done():
            raise DeviceFailed(STILL_BUSY)
        job = _Job(work)
        self._awaited.add(job)
        self._queue.put(job)
        try:
            await asyncio.wait([asyncio.wrap_future(job.outcome)], timeout=timeout_s)
        finally:
            self._awaited.discard(job)
        if job.outcome.cancelled():
            raise DeviceFailed(STILL_BUSY)
        if job.outcome.done():
            return job.outcome.result()
        if not job.outcome.cancel():
            # Time spent in the queue is no sign that the device is stuck.
            left_s = timeout_s - (time.monotonic() - job.started if job.started else 0)
            asyncio.get_running_loop().call_later(left_s, self._refuse_until_done, job.outcome)
        raise DeviceFailed(no_answer(timeout_s))

    def _refuse_until_done(self, overdue: Future[Any]) -> None:
        if not overdue.done():
            self._overdue = overdue
            for job in list(self._awaited):
                job.outcome.cancel()


def _serve(queue: SimpleQueue[_Job | None]) -> None:
    while job := queue.get():
        if job.outcome.set_running_or_notify_cancel():
            job.started = time.monotonic()
            try:
                job.outcome.set_result(job.work())
            except Exception as error:
                job.outcome.set_exception(error)
        # Or an idle lane would keep its last actor, and so itself, alive.
        del job


_lanes: weakref.WeakValueDictionary[str, Lane] = weakref.WeakValueDictionary()
_lanes_lock = threading.Lock()


def lane_of(device: str) -> Lane:
    """Every client's actor for a device shares its lane, and so learns at once that it is stuck."""
    with _lanes_lock:
        lane = _lanes.get(device)
        if lane is None:
            _lanes[device] = lane = Lane()
        return lane
