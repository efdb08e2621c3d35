"""Gathers what a trace needs while a model runs: its reports, and its drivers' own events."""

from __future__ import annotations

import logging
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from partitioner.driver import Driver, Prepared, PrepareOptions, System
from partitioner.driver_lock import POLL_S, defer, entered, lock_of
from partitioner.errors import DeviceFailed
from partitioner.graph import Graph
from partitioner.measuring.benchmark import benchmark
from partitioner.measuring.trace import chrome_trace
from partitioner.runtime.compiled import CompiledModel, Inputs
from partitioner.runtime.devices.profiling import DriverEvent, OffersEvents
from partitioner.runtime.program import Program
from partitioner.runtime.report import Observer, RunReport

_log = logging.getLogger("hetplan")

# Viewers struggle with more, and a long job must not fill the memory with its trace.
MAX_STEPS = 100_000
# A driver's events can number thousands a run.
_RUNS_WITH_DRIVER_EVENTS = 20
_TRACED_RUNS_PER_STREAM = 5


class Tracer(Observer):
    """Pass it among `observers`. For drivers' own events, also compile for `watch(system)`."""

    def __init__(self) -> None:
        self.runs_left_out = 0
        self._reports: list[RunReport] = []
        self._steps = 0
        self._traced_steps: list[_TracedStep] = []
        # A dropped controller may be collected, and so report, in a thread that holds this.
        self._lock = threading.RLock()

    def watch(self, system: System) -> System:
        """The same system, whose steps are prepared afresh and asked for their events."""
        return replace(system, prepare_with=partial(_prepare_traced, self._traced_steps))

    def run_stopped(self, run: int, report: RunReport, error: BaseException | None) -> None:
        with self._lock:
            if self._steps >= MAX_STEPS:
                self.runs_left_out += 1
                return
            self._steps += len(report.steps) + 1
            self._reports.append(report)
            enough = len(self._reports) == _RUNS_WITH_DRIVER_EVENTS
        for traced in list(self._traced_steps) if enough else ():
            defer(lock_of(traced.driver), traced.take_events)

    def to_dict(self) -> dict[str, Any]:
        """A Chrome trace of the runs so far."""
        events: dict[str, list[DriverEvent]] = defaultdict(list)
        for traced in list(self._traced_steps):
            # A device that is stuck in a step has no events to give.
            with suppress(DeviceFailed), entered(traced.driver, POLL_S):
                events[traced.driver.name] += traced.take_events()
        return chrome_trace(list(self._reports), events)


def traced_runs(compiled: CompiledModel, inputs: Inputs, runs: int, streams: int) -> Tracer:
    """A few runs of their own, because a driver that records its events is slower."""
    tracer = Tracer()
    settings = replace(compiled.settings, observers=(tracer,))
    context = replace(compiled.context, system=tracer.watch(compiled.system))
    with CompiledModel(Program(context, compiled.plan, settings), compiled.fallbacks) as twin:
        count = min(runs, _TRACED_RUNS_PER_STREAM * streams)
        benchmark(twin, inputs, runs=count, warmup=1, streams=streams)
    return tracer


class _TracedStep:
    """A prepared step that is asked for its events once, and at the latest when it is closed."""

    def __init__(self, driver: Driver, prepared: Any) -> None:
        self.driver, self._prepared = driver, prepared
        self._events: list[DriverEvent] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._prepared, name)

    def close(self) -> None:
        """Its device calls this, from within the driver's lock."""
        self.take_events()
        self._prepared.close()
        self._prepared = None

    def take_events(self) -> list[DriverEvent]:
        if self._events is None:
            self._events = []
            try:
                self._events = list(self._prepared.events())
            except Exception:
                _log.exception("%s could not give its events", self.driver.name)
        return self._events


def _prepare_traced(
    traced_steps: list[_TracedStep], driver: Driver, sub_model: Graph, options: PrepareOptions
) -> Prepared:
    prepared: Prepared = getattr(driver, "prepare_traced", driver.prepare)(sub_model, options)
    if not isinstance(prepared, OffersEvents):
        return prepared
    traced_steps.append(traced := _TracedStep(driver, prepared))
    return traced
