"""Lets one thread at a time into a driver that is not thread-safe."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from partitioner.driver import Driver, Prepared, PrepareOptions, Run, Value
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array


class _Gate:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._to_close: deque[Prepared] = deque()

    @contextmanager
    def entered(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            self._close_if_free()

    def close(self, prepared: Prepared) -> None:
        # Closing can come from the garbage collector, in any thread, so it must never wait.
        self._to_close.append(prepared)
        self._close_if_free()

    def _close_if_free(self) -> None:
        if self._to_close and self._lock.acquire(blocking=False):
            try:
                while self._to_close:
                    self._to_close.popleft().close()
            finally:
                self._lock.release()


# By identity, since two systems that describe one device share its prepared steps too.
_gates: weakref.WeakValueDictionary[str, _Gate] = weakref.WeakValueDictionary()
_gates_lock = threading.Lock()


def prepare_safely(driver: Driver, sub_model: Graph, options: PrepareOptions) -> Prepared:
    if driver.thread_safe:
        return driver.prepare(sub_model, options)
    with _gates_lock:
        gate = _gates.setdefault(driver.identity, _Gate())
    with gate.entered():
        return _Serialised(driver.prepare(sub_model, options), gate)


def bind(prepared: Prepared) -> Run:
    """A `run` for one pool."""
    binder: Callable[[], Run] | None = getattr(prepared, "bind", None)
    return binder() if binder else prepared.run


class _Serialised:
    def __init__(self, inner: Prepared, gate: _Gate) -> None:
        self.inner, self._gate = inner, gate

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        with self._gate.entered():
            return self.inner.run(inputs, outputs)

    def bind(self) -> Run:
        bound: Run | None = None

        # Bound on first use, so that a time-out also covers the wait for the lock.
        def run(inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
            nonlocal bound
            with self._gate.entered():
                bound = bound or bind(self.inner)
                return bound(inputs, outputs)

        return run

    def close(self) -> None:
        self._gate.close(self.inner)
