"""A device as it is in use: one way in, a queue, and prepared steps within its memory."""

from __future__ import annotations

import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from partitioner.driver import Driver, Prepared, PrepareOptions, Run, Value, bind
from partitioner.driver_lock import POLL_S, DeferringLock, defer, lock_of
from partitioner.errors import DeviceFailed
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array
from partitioner.runtime.devices.ledger import Charge, Ledger, charges_of
from partitioner.runtime.devices.timeouts import Watchdog

_log = logging.getLogger("hetplan")
_clock = itertools.count()


@dataclass(frozen=True)
class StepSource:
    """All that preparing a step takes. Its users keep this, so that an idle step keeps no model."""

    driver: Driver
    sub_model: Graph
    options: PrepareOptions
    # The ledger counts a constant once among the steps that share this. None is not counted.
    owner: object = field(default_factory=object)
    prepare_with: Callable[[Driver, Graph, PrepareOptions], Prepared] | None = None

    def prepare(self) -> Prepared:
        if self.prepare_with:
            return self.prepare_with(self.driver, self.sub_model, self.options)
        return self.driver.prepare(self.sub_model, self.options)


class DeviceStep:
    """A prepared step. Unless it has state, its device may evict it between runs."""

    def __init__(self, device: Device, is_stateful: bool) -> None:
        self.device, self.is_stateful = device, is_stateful
        self.prepared: Prepared | None = None
        # Kept here, since what is bound holds the evicted step's memory too.
        self.bound: weakref.WeakKeyDictionary[_GuardedRun, Run] = weakref.WeakKeyDictionary()
        self.running, self.last_run, self.is_leaving = 0, 0, False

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
        step = self._step
        with step.device.running(step, self._source) as prepared:
            if self not in step.bound:
                step.bound[self] = bind(prepared)
            return step.bound[self](inputs, outputs)


class Device:
    """Its locks are taken in this order: the queue, loading, the driver's, the steps' state."""

    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        # Pipelined requests take turns here, whichever model they are for.
        self.queue = threading.Lock()
        limit = driver.performance.memory_bytes
        self.ledger: Ledger[DeviceStep] | None = None if limit is None else Ledger(limit)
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
            self._make_room(charges_of(sub_model, object()))
            with self.entered():
                yield

    def prepare(self, source: StepSource) -> DeviceStep:
        step = DeviceStep(self, format_of(source.sub_model).is_stateful(source.sub_model))
        self._load(step, source)
        self._leave(step)
        return step

    def reload(self, step: DeviceStep, source: StepSource) -> None:
        """If it was evicted. A run would see to that too, but within its own time-out."""
        if step.prepared is None:
            self._warn_of_swapping()
            self._load(step, source)
            self._leave(step)

    @contextmanager
    def running(self, step: DeviceStep, source: StepSource) -> Iterator[Prepared]:
        prepared = self._enter(step)
        if prepared is None:
            self._warn_of_swapping()
            prepared = self._load(step, source)
        try:
            with self._driver_lock.held(-1) if self._driver_lock else nullcontext():
                yield prepared
        finally:
            self._leave(step)

    def release(self, step: DeviceStep) -> None:
        """Close a step that nobody refers to. This never waits."""
        self._loading.defer(partial(self._unload, step))

    def _enter(self, step: DeviceStep) -> Prepared | None:
        with self._state:
            if step.prepared is None or step.is_leaving:
                return None
            step.running, step.last_run = step.running + 1, next(_clock)
            return step.prepared

    def _leave(self, step: DeviceStep) -> None:
        with self._state:
            step.running -= 1
            self._state.notify()

    def _load(self, step: DeviceStep, source: StepSource) -> Prepared:
        """The step counts as running from here on, so that it cannot be evicted before its turn."""
        charges = [] if source.owner is None else charges_of(source.sub_model, source.owner)
        with self._changing_ledger():
            # Another thread may have prepared it again meanwhile.
            if (prepared := self._enter(step)) is not None:
                return prepared
            self._make_room(charges)
            with self.entered():
                prepared = source.prepare()
            if self.ledger:
                self.ledger.add(step, charges)
            with self._state:
                step.prepared, step.running, step.last_run = prepared, 1, next(_clock)
            return prepared

    def _changing_ledger(self) -> AbstractContextManager[None]:
        return self._loading.held() if self.ledger else nullcontext()

    def _make_room(self, charges: list[Charge]) -> None:
        if (ledger := self.ledger) is None or not charges:
            return
        owner = charges[0].owner
        needed = sum(charge.size_bytes for charge in charges)
        if needed > ledger.limit_bytes:
            raise DeviceFailed(
                f"the step has {needed:,} bytes of constants, and the memory_bytes of {self.name} "
                f"is {ledger.limit_bytes:,}"
            )
        while not ledger.fits(charges):
            holders = [(step, its) for step, its in ledger.holders() if not step.is_stateful]
            if not holders:
                raise DeviceFailed(
                    f"{ledger.held_bytes:,} of the {ledger.limit_bytes:,} memory_bytes of "
                    f"{self.name} are held by steps with state, which cannot be prepared again"
                )
            # Other plans' steps go first, the idle before the running, the longest unused first.
            victim, _ = min(holders, key=lambda h: (h[1] is owner, h[0].running > 0, h[0].last_run))
            self._evict(victim)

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
                "warning: %s cannot hold all the models and shapes in use within its memory_bytes, "
                "so it prepares steps again as they take turns",
                self.name,
            )
