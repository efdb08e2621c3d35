"""Gathers what a trace needs while a model runs: its reports, and its drivers' own events."""

from __future__ import annotations

import logging
import threading
import uuid
from collections import defaultdict
from dataclasses import replace
from typing import Any

from partitioner.driver import Driver, Prepared, PrepareOptions, System
from partitioner.graph import Graph
from partitioner.measuring.trace import chrome_trace
from partitioner.runtime.devices.profiling import DriverEvent, OffersEvents
from partitioner.runtime.report import Observer, RunReport

_log = logging.getLogger("hetplan")

# Viewers struggle with more, and a long job must not fill the memory with its trace.
MAX_STEPS = 100_000
# A driver's events can number thousands a run.
_RUNS_WITH_DRIVER_EVENTS = 20


class Tracer(Observer):
    """Pass it among `observers`. For drivers' own events, also compile for `watch(system)`."""

    def __init__(self) -> None:
        self.runs_left_out = 0
        self._reports: list[RunReport] = []
        self._steps = 0
        self._sources: list[_Source] = []
        self._lock = threading.Lock()

    def watch(self, system: System) -> System:
        """The same system, whose steps are prepared afresh and asked for their events."""
        drivers: list[Any] = [_Watched(driver, self._sources) for driver in system.drivers]
        return replace(system, drivers=tuple(drivers))

    def run_stopped(self, run: int, report: RunReport, error: BaseException | None) -> None:
        with self._lock:
            if self._steps >= MAX_STEPS:
                self.runs_left_out += 1
                return
            self._steps += len(report.steps) + 1
            self._reports.append(report)
            enough = len(self._reports) == _RUNS_WITH_DRIVER_EVENTS
        for source in list(self._sources) if enough else ():
            source.collect()

    def to_dict(self) -> dict[str, Any]:
        """A Chrome trace of the runs so far."""
        events: dict[str, list[DriverEvent]] = defaultdict(list)
        for source in list(self._sources):
            events[source.device] += source.collect()
        with self._lock:
            return chrome_trace(self._reports, events)


class _Source:
    """A prepared step that is asked for its events once, and at the latest when it is closed."""

    def __init__(self, device: str, prepared: Any) -> None:
        self.device, self._prepared = device, prepared
        self._events: list[DriverEvent] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._prepared, name)

    def collect(self) -> list[DriverEvent]:
        if self._events is None:
            self._events = []
            try:
                self._events = list(self._prepared.events())
            except Exception:
                _log.exception("%s could not give its events", self.device)
        return self._events

    def close(self) -> None:
        self.collect()
        self._prepared.close()


class _Watched:
    def __init__(self, driver: Driver, sources: list[_Source]) -> None:
        self._driver, self._sources = driver, sources
        # Its steps record, so they must not be shared through the cache.
        self.identity = f"{driver.identity} traced {uuid.uuid4()}"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        prepare = getattr(self._driver, "prepare_traced", self._driver.prepare)
        prepared: Prepared = prepare(sub_model, options)
        if not isinstance(prepared, OffersEvents):
            return prepared
        self._sources.append(source := _Source(self._driver.name, prepared))
        return source
