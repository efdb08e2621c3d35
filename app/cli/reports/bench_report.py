"""Prints a benchmark. Measured, estimated and simulated figures are never mixed."""

from __future__ import annotations

from collections.abc import Sequence

from ...types import Benchmark, DeviceResult, OperationTime, StepTiming, Timing, TypeTotal
from ..options.compile_options import note_simulated
from ..terminal import counted, format_us, print_table, say

_MAX_ROWS = 30
_TIMES = [">best", ">mean", ">p50", ">p99"]


def print_benchmark(result: Benchmark) -> None:
    plan, runs = result.plan, counted(result.measured.runs, "run")
    say(f"{plan.model.name} on {plan.system.name}, in {counted(len(plan.steps), 'step')}.", "bold")
    say(f"Measured on this machine, over {runs} in {counted(result.streams, 'stream')}:")
    print_table(
        [*_TIMES, ">items a second", ">items a run"],
        [[*_times(result.measured), f"{result.items_per_s:,.1f}", result.items_per_run]],
    )
    if warm := result.warmup_us:
        say(
            f"Left out: {counted(len(warm), 'warm-up run')}, the first of {format_us(warm[0])} and "
            f"the last of {format_us(warm[-1])}."
        )
    say(f"Estimated by the cost model: {format_us(result.estimated_us)} a run.")
    note_simulated(result.simulated)
    if not result.steps:
        return
    slowest = sorted(result.steps, key=lambda step: -step.measured.p50_us)[:_MAX_ROWS]
    say()
    print_table(
        [">step", "device", ">operations", ">estimated", ">measured p50", ">p99", "measured on"],
        [_step_row(result, step) for step in sorted(slowest, key=lambda step: step.index)],
    )
    _say_left_out(len(result.steps), "quicker step")


def _step_row(result: Benchmark, step: StepTiming) -> list[object]:
    where = _measured_on(step.device, step.simulated_devices)
    if step.device != step.planned_device:
        where += f" (fell back in {counted(step.measured.runs, 'run')})"
    operations = len(result.plan.steps[step.index].operations)
    times = [format_us(step.estimated_us), *_times(step.measured)[2:]]
    return [step.index, step.planned_device, operations, *times, where]


def print_operations(rows: Sequence[OperationTime], totals: Sequence[TypeTotal]) -> None:
    total_us = sum(row.time_us for row in rows) or 1.0

    def figures(time_us: float, rate: float | None) -> list[str]:
        return [format_us(time_us), f"{time_us / total_us:.1%}", f"{rate:,.2f}" if rate else "-"]

    say()
    print_table(
        ["operation", "type", ">step", ">time", ">share", ">GFLOP/s", "measured on"],
        [
            [
                *(row.name, row.type, row.step),
                *figures(row.time_us, row.gflops_per_s),
                _measured_on(row.device, row.simulated_devices)
                + (" (share estimated)" if row.share_from == "estimate" else ""),
            ]
            for row in rows[:_MAX_ROWS]
        ],
    )
    _say_left_out(len(rows), "quicker operation")
    say()
    print_table(
        ["type", ">count", ">time", ">share", ">GFLOP/s"],
        [[t.type, t.count, *figures(t.time_us, t.gflops_per_s)] for t in totals],
    )
    say("Each step's measured p50 is shared among its operations by its driver's profile.", "dim")
    if unprofiled := sorted({row.device for row in rows if row.share_from == "estimate"}):
        say(f"On {', '.join(unprofiled)}, with no profiler, the cost model shares it out.", "dim")


def print_devices(results: Sequence[DeviceResult]) -> None:
    say()
    say("The whole model on each device:", "bold")
    print_table(
        ["device", ">estimated", *_TIMES, ">items a second", "difference from the host"],
        [
            [
                f"{result.device} (simulated)" if result.simulated else result.device,
                format_us(result.estimated_us or 0),
                *(_times(result.measured) if result.measured else "-" * len(_TIMES)),
                f"{result.items_per_s:,.1f}" if result.items_per_s else "-",
                result.difference or "",
            ]
            for result in results
            if result.reason is None
        ],
    )
    for result in results:
        if result.reason is not None:
            say(f"Not on {result.device}: {result.reason}")


def _measured_on(device: str, simulated: Sequence[str]) -> str:
    return f"the processor, simulating {', '.join(simulated)}" if simulated else device


def _times(timing: Timing) -> list[str]:
    return [format_us(us) for us in (timing.best_us, timing.mean_us, timing.p50_us, timing.p99_us)]


def _say_left_out(count: int, noun: str) -> None:
    if count > _MAX_ROWS:
        say(f"… and {counted(count - _MAX_ROWS, noun)}; --json has them all.", "dim")
