"""Turns run reports into a Chrome trace, which Perfetto opens."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partitioner.runtime.devices.profiling import DriverEvent
from partitioner.runtime.report import RunReport, StepReport

Event = dict[str, Any]

_PROCESS = 1
_MAX_NAMED_OPERATIONS = 20


@dataclass
class _Slice:
    name: str
    category: str
    # Whole nanoseconds, so that rounding cannot make neighbours overlap.
    start: int
    end: int
    details: Mapping[str, Any]
    thread: int = 0


def chrome_trace(
    reports: Iterable[RunReport], driver_events: Mapping[str, Iterable[DriverEvent]] | None = None
) -> dict[str, Any]:
    """One timeline for the runs of one process, whichever threads ran them.

    Each device has a lane, and as many more as it had steps running at once. `driver_events` go by
    device name, and get lanes beneath their device's.
    """
    runs = sorted(reports, key=lambda report: report.started_us)
    origin_us = runs[0].started_us if runs else 0.0
    by_device: dict[str, list[_Slice]] = defaultdict(list)
    whole_runs, arrows = [], []
    pool_changes: Counter[int] = Counter()
    for number, report in enumerate(runs, 1):
        began_us = report.started_us - origin_us
        whole_runs.append(_run_slice(number, report, began_us))
        steps = {step.index: _step_slice(number, report, step, began_us) for step in report.steps}
        for step in report.steps:
            by_device[step.device].append(steps[step.index])
            sources = report.plan.steps[step.index].depends_on
            arrows += [(steps[index], steps[step.index]) for index in sources if index in steps]
        for moment, change in _pool_changes(report, steps):
            pool_changes[moment] += change

    simulated = {name for report in runs for name in report.simulated_devices}
    lanes = [("runs", whole_runs)]
    for device, slices in by_device.items():
        label = f"{device} (simulated on this processor)" if device in simulated else device
        own = [
            _Slice(e.name, "driver", *_span(e.started_us - origin_us, e.wall_us), e.details)
            for e in (driver_events or {}).get(device, ())
            if e.started_us >= origin_us
        ]
        lanes += [(label, slices), (f"{label}: driver", own)]

    title = f"{runs[0].plan.model.name} on {runs[0].plan.system.name}" if runs else "hetplan"
    events = [_metadata("process_name", 0, name=title)]
    threads = itertools.count(1)
    for label, slices in lanes:
        events += _lane_events(label, slices, threads)
    for number, (source, target) in enumerate(arrows, 1):
        events += _arrow(number, source, target)
    live = 0
    for moment, change in sorted(pool_changes.items()):
        live += change
        events.append(_event("C", "pool", 0, moment, args={"live bytes": live}))
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _span(started_us: float, wall_us: float) -> tuple[int, int]:
    start = round(started_us * 1000)
    return start, start + max(1, round(wall_us * 1000))


def _run_slice(number: int, report: RunReport, began_us: float) -> _Slice:
    details = {
        "measured_us": report.wall_us,
        "estimated_us": report.estimated_us,
        "pool_bytes": report.plan.pool.size,
    }
    return _Slice(f"run {number}", "run", *_span(began_us, report.wall_us), details)


def _step_slice(number: int, report: RunReport, step: StepReport, began_us: float) -> _Slice:
    operations = report.plan.steps[step.index].operations
    details = {
        "run": number,
        "operation_count": len(operations),
        "operations": operations[:_MAX_NAMED_OPERATIONS],
        "measured_us": step.wall_us,
        "estimated_us": step.estimated_us,
        "simulated": step.simulated,
        "simulated_devices": list(step.simulated_devices),
    }
    name = f"step {step.index}"
    if step.fell_back:
        name += f" (fell back from {step.planned_device})"
        details["cause"] = step.cause
    return _Slice(name, "step", *_span(began_us + step.started_us, step.wall_us), details)


def _pool_changes(report: RunReport, steps: Mapping[int, _Slice]) -> Iterator[tuple[int, int]]:
    """A temporary is live from the start of its writer to the end of whichever reader ends last."""
    last_use: dict[str, int] = {}
    for index, ran in steps.items():
        planned = report.plan.steps[index]
        for name in planned.temps_as_inputs + planned.temps_as_outputs:
            last_use[name] = max(ran.end, last_use.get(name, 0))
    for slot in report.plan.pool.temporaries:
        if slot.first_step in steps:
            yield steps[slot.first_step].start, slot.size
            yield last_use[slot.name], -slot.size


def _lane_events(label: str, slices: Sequence[_Slice], threads: Iterator[int]) -> Iterator[Event]:
    """Viewers take slices that overlap in one row to be nested, so those get rows of their own."""
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for item in sorted(slices, key=lambda item: (item.start, -item.end)):
        while busy and busy[0][0] <= item.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(next(threads))
            name = f"{label} #{len(busy) + 1}" if busy else label
            yield _metadata("thread_name", free[0], name=name)
            yield _metadata("thread_sort_index", free[0], sort_index=free[0])
        item.thread = heapq.heappop(free)
        heapq.heappush(busy, (item.end, item.thread))
        extra = {"cat": item.category, "dur": (item.end - item.start) / 1000}
        yield _event("X", item.name, item.thread, item.start, args=dict(item.details), **extra)


def _arrow(number: int, source: _Slice, target: _Slice) -> list[Event]:
    # Each end attaches to the slice that encloses it, so it must lie inside and not on an edge.
    leaves = source.end - (source.end - source.start + 99) // 100
    arrives = target.start + (target.end - target.start) // 100
    return [
        _event("s", "data", source.thread, leaves, cat="data", id=number),
        _event("f", "data", target.thread, arrives, cat="data", id=number, bp="e"),
    ]


def _event(phase: str, name: str, thread: int, nanoseconds: int, **fields: Any) -> Event:
    where = {"pid": _PROCESS, "tid": thread, "ts": nanoseconds / 1000}
    return {"ph": phase, "name": name, **where, **fields}


def _metadata(kind: str, thread: int, **values: Any) -> Event:
    return _event("M", kind, thread, 0, args=values)
