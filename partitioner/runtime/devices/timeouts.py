"""Runs a step in another thread, so that it can be abandoned."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from partitioner.errors import DeviceFailed

T = TypeVar("T")

# Each holds a thread and a pool. A device with this many is not given more until one ends.
MAX_ABANDONED = 8

_abandoned: Counter[str] = Counter()
_lock = threading.Lock()


def within(
    seconds: float, device_identity: str, work: Callable[[], T], abandon: Callable[[], None]
) -> T:
    """`abandon` is called if the work may still be going on when this returns."""
    if _abandoned[device_identity] >= MAX_ABANDONED:
        raise DeviceFailed(f"it is still busy with {MAX_ABANDONED} steps that timed out")
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def count(change: int) -> None:
        with _lock:
            _abandoned[device_identity] += change

    # A daemon, because a step that never ends must not keep the process alive.
    threading.Thread(target=attempt, name="hetplan-step", daemon=True).start()
    try:
        wait([outcome], seconds)
    finally:
        finished = outcome.done()
        if not finished:
            abandon()
            count(+1)
            outcome.add_done_callback(lambda _: count(-1))
    if not finished:
        raise DeviceFailed(f"timed out after {seconds:g} s")
    return outcome.result()
