"""Times a compiled model: whole and step by step, from one thread or several."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from partitioner.errors import InvalidInput
from partitioner.measuring.each_device import DeviceResult, on_each_device
from partitioner.measuring.operation_times import (
    OperationTime,
    TypeTotal,
    operation_times,
    totals_by_type,
)
from partitioner.measuring.percentiles import Timing
from partitioner.plan import Plan
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel, Inputs
from partitioner.runtime.report import Fallback, RunReport, StepReport
from partitioner.runtime.scheduling.stacking import batch_axes

FORMAT_VERSION = 1
MAX_STREAMS = 256


@dataclass(frozen=True, slots=True)
class StepTiming:
    """A step that fell back in some runs has two of these."""

    index: int
    # Where it ran.
    device: str
    planned_device: str
    # If so, `measured` is this machine's processor standing in, not the device.
    simulated: bool
    estimated_us: float
    measured: Timing
    # Those that the processor stood in for, in nested plans too.
    simulated_devices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Benchmark:
    plan: Plan
    streams: int
    warmup_us: list[float]
    # Of one run, from its start to its end.
    measured: Timing
    estimated_us: float
    # Over all streams together.
    runs_per_s: float
    items_per_run: int
    steps: list[StepTiming]
    fallbacks: list[Fallback]
    # Only when asked for: each operation, the slowest first; each device, with the whole model.
    operations: list[OperationTime] | None = None
    devices: list[DeviceResult] | None = None

    @property
    def operation_types(self) -> list[TypeTotal]:
        return totals_by_type(self.operations or ())

    @property
    def items_per_s(self) -> float:
        return self.runs_per_s * self.items_per_run

    @property
    def simulated(self) -> list[str]:
        """The devices that the processor stood in for."""
        return sorted({name for step in self.steps for name in step.simulated_devices})

    def to_dict(self) -> dict[str, Any]:
        document = {name: value for name, value in asdict(self).items() if value is not None}
        if self.operations is not None:
            document["operation_types"] = list(map(asdict, self.operation_types))
        return {
            "format_version": FORMAT_VERSION,
            **document,
            "plan": self.plan.to_dict(),
            "items_per_s": self.items_per_s,
            "simulated": self.simulated,
        }


def benchmark(
    compiled: CompiledModel,
    inputs: Inputs,
    *,
    runs: int = 50,
    warmup: int = 3,
    streams: int = 1,
    per_op: bool = False,
    each_device: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Benchmark:
    """Each stream is a thread that warms up `warmup` times. Then they share `runs` timed runs."""
    check_counts(runs, warmup, streams)
    if per_op and streams > 1:
        raise InvalidInput(
            "per_op needs one stream: a step's time would include waiting for others"
        )
    checked = Request(compiled.model, inputs).inputs
    warm = _repeat(compiled, checked, warmup * streams, streams, None)
    began = time.perf_counter()
    timed = _repeat(compiled, checked, runs, streams, progress)
    elapsed_s = time.perf_counter() - began
    assert timed.last is not None
    last = compiled.repriced(timed.last)
    estimates = (last.priced or last.plan).steps
    leading = next(iter(batch_axes(compiled.model)), None)
    # A lone vector is one item, not a batch of numbers.
    is_batch = leading is not None and checked[leading].ndim > 1
    result = Benchmark(
        plan=last.plan,
        streams=streams,
        warmup_us=warm.wall_us,
        measured=Timing.of(timed.wall_us),
        estimated_us=last.estimated_us,
        runs_per_s=runs / elapsed_s,
        items_per_run=len(checked[str(leading)]) if is_batch else 1,
        steps=[
            StepTiming(
                *(*key, step.planned_device, step.simulated),
                estimated_us=estimates[step.index].estimate.time_us,
                measured=Timing.of(us),
                simulated_devices=step.simulated_devices,
            )
            for key, (step, us) in sorted(timed.steps.items())
        ],
        fallbacks=list(warm.fallbacks | timed.fallbacks),
    )
    time_alone = partial(benchmark, inputs=inputs, runs=runs, warmup=warmup, streams=streams)
    return replace(
        result,
        operations=operation_times(compiled, inputs, result) if per_op else None,
        devices=list(on_each_device(compiled, inputs, time_alone)) if each_device else None,
    )


def check_counts(runs: int, warmup: int, streams: int) -> None:
    if runs < 1 or warmup < 0:
        raise InvalidInput(f"runs must be 1 or more and warm-up runs 0 or more: {runs}, {warmup}")
    if not 1 <= streams <= MAX_STREAMS:
        raise InvalidInput(f"the number of streams must be from 1 to {MAX_STREAMS}: {streams}")
    if runs < streams:
        raise InvalidInput(f"{streams} streams need at least as many runs, not {runs}")


@dataclass
class _Samples:
    wall_us: list[float] = field(default_factory=list)
    # By index and device.
    steps: dict[tuple[int, str], tuple[StepReport, list[float]]] = field(default_factory=dict)
    fallbacks: dict[Fallback, None] = field(default_factory=dict)
    last: RunReport | None = None

    def add(self, report: RunReport) -> None:
        self.last = report
        self.wall_us.append(report.wall_us)
        self.fallbacks |= dict.fromkeys(report.fallbacks)
        for step in report.steps:
            self.steps.setdefault((step.index, step.device), (step, []))[1].append(step.wall_us)


def _repeat(
    compiled: CompiledModel,
    inputs: Inputs,
    count: int,
    streams: int,
    progress: Callable[[float], None] | None,
) -> _Samples:
    samples, lock, stopped = _Samples(), threading.Lock(), threading.Event()

    def stream(share: int) -> None:
        for _ in itertools.takewhile(lambda _: not stopped.is_set(), range(share)):
            report = compiled.execute(inputs).report
            with lock:
                samples.add(report)
                if progress:
                    progress(len(samples.wall_us) / count)

    if streams == 1:
        stream(count)
        return samples
    with ThreadPoolExecutor(streams, "hetplan-bench") as threads:
        try:
            shares = (len(range(first, count, streams)) for first in range(streams))
            started = [threads.submit(stream, share) for share in shares]
            for ended in wait(started, return_when=FIRST_EXCEPTION).done:
                ended.result()
        finally:
            stopped.set()
    return samples
