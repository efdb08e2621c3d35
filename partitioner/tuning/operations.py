"""Measures each operation's time on each real device.

Runtimes fuse operations, so an operation timed alone says little. Whole segments are timed instead,
and each one's time is shared among its operations by the driver's profile.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from partitioner.driver import Driver, PrepareOptions, System, Value
from partitioner.graph import Graph
from partitioner.planning.host_time import host_time_us
from partitioner.planning.options import Progress
from partitioner.planning.plan import Plan
from partitioner.planning.scope import Scope
from partitioner.planning.solving import share_of
from partitioner.runtime.profiling import ProfilesOperations, scaled_to
from partitioner.runtime.program import describe
from partitioner.tuning.costs import DeviceCosts
from partitioner.tuning.overheads import crossing_bytes, measure_overhead
from partitioner.tuning.segments import Units, loads, operations_of, slices
from partitioner.tuning.timing import time_in_turns
from partitioner.tuning.trials import ready, real_values

_PROFILED_RUNS = 7
# For a driver without a profiler, a segment is timed again in this many slices.
_SLICES = 12
# Of the time given to each device: what goes to its overhead, and to all of one segment's slices.
_MINOR_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class _Segment:
    driver: Driver
    model: Graph
    slices: Sequence[Graph]


def measure_devices(
    scope: Scope,
    system: System,
    reference: Plan,
    inputs: Mapping[str, Value],
    seconds: float,
    progress: Progress | None,
) -> dict[str, DeviceCosts]:
    """`reference` is any plan that runs. It gives each segment true inputs."""
    by_device = [
        [
            [_segment(scope, device, driver, units) for units in load]
            for load in loads(scope.problem, device)
        ]
        for device, driver in enumerate(system.drivers)
        if not driver.simulated
    ]
    batches = [
        [segment for load in together for segment in load]
        for together in itertools.zip_longest(*by_device, fillvalue=[])
    ]
    models = [model for batch in batches for s in batch for model in (s.model, *s.slices)]
    wanted = {name for model in models for name in model.inputs}
    values = real_values(scope.graph, system, reference, inputs, wanted)
    bench = _Bench(system, PrepareOptions(reference.objective, reference.options.relaxed), seconds)
    for index, batch in enumerate(batches):
        span = share_of(progress, index / len(batches), (index + 1) / len(batches))
        bench.measure(batch, values, seconds * len(by_device) / len(batches), span)
    return bench.costs()


def _segment(scope: Scope, device: int, driver: Driver, units: Units) -> _Segment:
    graph, problem = scope.graph, scope.problem
    parts = (
        [] if isinstance(driver, ProfilesOperations) else slices(problem, device, units, _SLICES)
    )
    models = [graph.segment(operations_of(problem, part)) for part in parts]
    whole = graph.segment(operations_of(problem, units))
    return _Segment(driver, whole, models if len(models) > 1 else [])


class _Bench:
    def __init__(self, system: System, options: PrepareOptions, seconds: float) -> None:
        self._host, self._options, self._brief = system.host, options, seconds * _MINOR_SHARE
        real = [driver for driver in system.drivers if not driver.simulated]
        self._overheads = {d.name: measure_overhead(d, options, self._brief) for d in real}
        self._times: dict[str, dict[str, float]] = {driver.name: {} for driver in real}
        self._failed: dict[str, dict[str, str]] = {driver.name: {} for driver in real}

    def costs(self) -> dict[str, DeviceCosts]:
        return {
            name: DeviceCosts(
                overhead=overhead, operations_us=self._times[name], failed=self._failed[name]
            )
            for name, overhead in self._overheads.items()
        }

    def measure(
        self,
        batch: Sequence[_Segment],
        values: Mapping[str, Value],
        seconds: float,
        progress: Progress | None,
    ) -> None:
        jobs, unprepared = {}, {}
        with ExitStack() as stack:
            for segment in batch:
                trial = ready(segment.driver, segment.model, self._options, values)
                try:
                    jobs[segment] = stack.enter_context(trial)
                except Exception as error:
                    unprepared[segment] = describe(error)
            timings, failures = time_in_turns(jobs, seconds, share_of(progress, 0, 0.8))
        for segment, cause in (unprepared | failures).items():
            self._failed[segment.driver.name] |= dict.fromkeys(segment.model.by_name, cause)
        for segment, timing in timings.items():
            compute_us = self._compute_us(segment.driver, segment.model, timing.us)
            shares = scaled_to(self._weights(segment, values), compute_us)
            self._times[segment.driver.name] |= {name: round(us, 3) for name, us in shares.items()}

    def _compute_us(self, driver: Driver, model: Graph, step_us: float) -> float:
        """What is left when the overhead that the cost model will add is taken off."""
        terms = self._overheads[driver.name] or driver.performance
        transfer_us = crossing_bytes(model) / (terms.transfer_gb_s or float("inf")) / 1000
        return max(0.0, step_us - terms.launch_us - transfer_us)

    def _weights(self, segment: _Segment, values: Mapping[str, Value]) -> dict[str, float]:
        driver, model = segment.driver, segment.model
        estimates = {op.name: host_time_us(op, model, self._host) for op in model.operations}
        # The segment's own time is known, so a failure here costs only detail.
        with suppress(Exception):
            if segment.slices:
                return self._by_slices(segment, values, estimates)
            if isinstance(driver, ProfilesOperations) and len(estimates) > 1:
                inputs = [values[name] for name in model.inputs]
                if profile := driver.profile(model, self._options, inputs, _PROFILED_RUNS):
                    return {name: profile.get(name, 0.0) for name in estimates}
        return estimates

    def _by_slices(
        self, segment: _Segment, values: Mapping[str, Value], estimates: Mapping[str, float]
    ) -> dict[str, float]:
        weights: dict[str, float] = {}
        for model in segment.slices:
            with ready(segment.driver, model, self._options, values) as job:
                step_us = time_in_turns({0: job}, self._brief / _SLICES)[0][0].us
            own = {name: estimates[name] for name in model.by_name}
            weights |= scaled_to(own, self._compute_us(segment.driver, model, step_us))
        return weights
