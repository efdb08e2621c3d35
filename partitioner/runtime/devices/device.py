"""A device as it is in use: one way in, a queue, and prepared steps within its memory."""

from __future__ import annotations

import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from partitioner.driver import Driver, Prepared, Run, Value, bind
from partitioner.driver_lock import POLL_S, DeferringLock, defer, lock_of
from partitioner.errors import DeviceFailed, OutOfMemory
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array
from partitioner.runtime.devices.ledger import Charge, Ledger, charge_of, plan_of
from partitioner.runtime.devices.step_source import StepSource
from partitioner.runtime.devices.timeouts import Watchdog

__all__ = ["Device", "DeviceStep", "StepSource"]

_log = logging.getLogger("hetplan")
_clock = itertools.count()
_NO_LOCK = nullcontext()


def _nothing() -> None:
    pass


class DeviceStep:
    """A prepared step. Unless it has state, its device may evict it between runs."""

    def __init__(self, device: Device, is_stateful: bool) -> None:
        self.device, self.is_stateful = device, is_stateful
        self.prepared: Prepared | None = None
        # Kept here, since what is bound holds the evicted step's memory too.
        self.bound: weakref.WeakKeyDictionary[_GuardedRun, Run] = weakref.WeakKeyDictionary()
        self.running, self.last_run, self.is_leaving, self.is_idle = 0, 0, False, False

    def bind(self, source: StepSource) -> Run:
        """A `run` for one pool."""
        if self.device.is_unguarded and self.prepared is not None:
            return bind(self.prepared)
        return _GuardedRun(self, source)

    def close(self) -> None:
        self.device.release(self)


class _GuardedRun:
    """It binds on first use, so that a time-out also covers the wait for the lock."""

    def __init__(self, step: DeviceStep, source: StepSource) -> None:
        self._step, self._source = step, source

    def __call__(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        step, device = self._step, self._step.device
        prepared = device.begin_run(step, self._source)
        try:
            with device.in_turn():
                run = step.bound.get(self) or step.bound.setdefault(self, bind(prepared))
                return run(inputs, outputs)
        finally:
            device.end_run(step)


class Device:
    """Its locks are taken in this order: the queue, loading, the driver's, the steps' state."""

    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        # Pipelined requests take turns here, whichever model they are for.
        self.queue = threading.Lock()
        limits = driver.performance.memory_bytes, driver.performance.capacity_bytes
        self.ledger: Ledger[DeviceStep] | None = None if limits == (None, None) else Ledger(*limits)
        self._counts_state = driver.performance.capacity_bytes is not None
        # Of every step that is not closed, whether or not it is prepared now.
        self._charges: dict[DeviceStep, Charge] = {}
        self._driver_lock = lock_of(driver)
        self.is_unguarded = self.ledger is None and self._driver_lock is None
        # Held while the ledger changes, which takes in the evicting and preparing that it records.
        self._loading = DeferringLock(self._driver_lock.abandoned if self._driver_lock else None)
        self.watchdog = Watchdog(self._loading.abandoned)
        self._state = threading.Condition()
        self._has_warned = False

    def entered(self) -> AbstractContextManager[None]:
        """For a call into the driver. It does not wait behind a step that has timed out."""
        return self._driver_lock.held() if self._driver_lock else nullcontext()

    @contextmanager
    def profiling(self, sub_model: Graph) -> Iterator[None]:
        """For a call in which the driver prepares a sub-model for itself, and closes it again."""
        with self._changing_ledger():
            self._make_room(charge_of(sub_model, object()))
            with self.entered():
                yield

    def prepare(self, source: StepSource) -> DeviceStep:
        step = DeviceStep(self, format_of(source.sub_model).is_stateful(source.sub_model))
        self._load(step, source)
        self.end_run(step)
        return step

    def reload(self, step: DeviceStep, source: StepSource) -> None:
        """If it was evicted. A run would see to that too, but within its own time-out."""
        if step.prepared is None:
            self._warn_of_swapping()
            self._load(step, source)
            self.end_run(step)

    def begin_run(self, step: DeviceStep, source: StepSource) -> Prepared:
        """The step cannot be evicted until `end_run`."""
        prepared = self._enter(step)
        if prepared is None:
            self._warn_of_swapping()
            prepared = self._load(step, source)
        return prepared

    def in_turn(self) -> AbstractContextManager[None]:
        """For a run, whose own time-out covers the wait."""
        return self._driver_lock.held(-1) if self._driver_lock else _NO_LOCK

    def end_run(self, step: DeviceStep) -> None:
        with self._state:
            step.running -= 1
            if step.is_leaving:
                self._state.notify()

    def hold_state(self, size_bytes: int) -> Callable[[], None]:
        """Counts a session's state against `capacity_bytes`, until the result is called.

        That never waits, and does nothing a second time, so a finalizer may call it.
        """
        if (ledger := self.ledger) is None or not self._counts_state or not size_bytes:
            return _nothing
        with self._loading.held():
            # State must leave room for all of a plan's steps, or each run would prepare them again.
            plans: dict[object, list[Charge]] = {None: []}
            for step, charge in self._charges.items():
                if not step.is_idle:
                    plans.setdefault(plan_of(charge.owner), []).append(charge)
            needs = [[*steps, *self._pinned(ledger)] for steps in plans.values()]
            if not all(ledger.fit_alone(each, size_bytes) for each in needs):
                raise OutOfMemory(
                    f"{self.name} has no room for another {size_bytes:,} bytes of state: of its "
                    f"capacity_bytes of {ledger.capacity_bytes:,}, open sessions hold "
                    f"{ledger.state_bytes:,}, and the rest is for the steps. Close a session or "
                    "a model"
                )
            self._evict_until_it_fits(ledger, Charge(), size_bytes)
            ledger.state_bytes += size_bytes
        held = [size_bytes]

        def strike_off() -> None:
            ledger.state_bytes -= held.pop() if held else 0

        return partial(self._loading.defer, strike_off)

    def release(self, step: DeviceStep) -> None:
        """Close a step that nobody refers to. This never waits."""
        self._loading.defer(partial(self._unload, step))
        self._loading.defer(partial(self._charges.pop, step, None))

    def _enter(self, step: DeviceStep) -> Prepared | None:
        with self._state:
            if step.prepared is None or step.is_leaving:
                return None
            step.running, step.last_run = step.running + 1, next(_clock)
            return step.prepared

    def _load(self, step: DeviceStep, source: StepSource) -> Prepared:
        """The step counts as running from here on, so that it cannot be evicted before its turn."""
        with self._changing_ledger():
            # Another thread may have prepared it again meanwhile.
            if (prepared := self._enter(step)) is not None:
                return prepared
            if self.ledger:
                self._make_room(source.charge)
            with self.entered():
                prepared = source.prepare()
            if self.ledger:
                self.ledger.add(step, source.charge)
                self._charges[step] = source.charge
            with self._state:
                step.prepared, step.running, step.last_run = prepared, 1, next(_clock)
            return prepared

    def _changing_ledger(self) -> AbstractContextManager[None]:
        return self._loading.held() if self.ledger else nullcontext()

    def _make_room(self, charge: Charge) -> None:
        if (ledger := self.ledger) is None or not charge.total_bytes:
            return
        if reason := ledger.why_no_room(charge, self._pinned(ledger), self.name):
            raise DeviceFailed(reason)
        self._evict_until_it_fits(ledger, charge)

    @staticmethod
    def _pinned(ledger: Ledger[DeviceStep]) -> list[Charge]:
        return [charge for step, charge in ledger.steps.items() if step.is_stateful]

    def _evict_until_it_fits(
        self, ledger: Ledger[DeviceStep], charge: Charge, state_bytes: int = 0
    ) -> None:
        """Other plans' steps go first, the idle before the running, the longest unused first."""

        def rank(step: DeviceStep) -> tuple[bool, bool, int]:
            return ledger.steps[step].owner == charge.owner, step.running > 0, step.last_run

        while not ledger.fits(charge, state_bytes):
            holders = (
                s for s, its in ledger.steps.items() if its.total_bytes and not s.is_stateful
            )
            self._evict(min(holders, key=rank))

    def _evict(self, step: DeviceStep) -> None:
        """Runs that have begun end first, and no other begins."""
        step.is_leaving = True
        try:
            with self._state:
                while not self._state.wait_for(lambda: not step.running, POLL_S):
                    self._loading.check_not_stuck()
            self._unload(step)
        finally:
            step.is_leaving = False

    def _unload(self, step: DeviceStep) -> None:
        prepared, step.prepared = step.prepared, None
        step.bound.clear()
        if self.ledger:
            self.ledger.remove(step)
        if prepared is not None:
            # It is closed before anything else enters the driver, and so before its bytes are used.
            defer(self._driver_lock, partial(self._close, prepared))

    def _close(self, prepared: Prepared) -> None:
        try:
            prepared.close()
        except Exception:  # whoever happens to be making room is not at fault
            _log.exception("%s could not close a step", self.name)

    def _warn_of_swapping(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "warning: %s cannot hold all the models and shapes in use within its %s, "
                "so it prepares steps again as they take turns",
                self.name,
                "capacity_bytes" if self._counts_state else "memory_bytes",
            )
