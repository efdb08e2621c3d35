"""Runs a step in another thread, so that it can be abandoned."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from partitioner.errors import DeviceFailed

T = TypeVar("T")

# Each holds a thread and a pool. A device with this many is not given more until one ends.
MAX_ABANDONED = 8


class Watchdog:
    """One device's."""

    def __init__(self, abandoned: set[object]) -> None:
        # The steps that have timed out and are still going.
        self.abandoned = abandoned

    def within(self, seconds: float, work: Callable[[], T], abandon: Callable[[], None]) -> T:
        """`abandon` is called if the work may still be going on when this returns."""
        if len(self.abandoned) >= MAX_ABANDONED:
            raise DeviceFailed(f"it is still busy with {MAX_ABANDONED} steps that timed out")
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, because a step that never ends must not keep the process alive.
        threading.Thread(target=attempt, name="hetplan-step", daemon=True).start()
        try:
            wait([outcome], seconds)
        finally:
            finished = outcome.done()
            if not finished:
                abandon()
                self.abandoned.add(outcome)
                outcome.add_done_callback(self.abandoned.discard)
        if not finished:
            raise DeviceFailed(f"timed out after {seconds:g} s")
        return outcome.result()
