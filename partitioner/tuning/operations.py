"""Measures each operation's time on each real device.

Runtimes fuse operations, each in its own way, so one profile may charge a kernel to a MatMul and
another to the Add after it. A search given both would take each where it seems free. So profiles
only say how the work is spread. What tells devices apart is timed: the whole of what each takes,
and the same slices of the model on all of them.
"""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from partitioner.costs.roofline import host_time_us
from partitioner.driver import Driver, PrepareOptions, Value
from partitioner.errors import describe
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.holdings import peak_bytes
from partitioner.plan.options import Progress, share_of
from partitioner.planning.control_flow.scope import Scope
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.devices.profiling import ProfilesOperations, scaled_to
from partitioner.runtime.devices.runtime import Runtime, device_of
from partitioner.tuning.cost_file import DeviceCosts, Overhead
from partitioner.tuning.overheads import measure_overhead, overhead_us, with_cost_of_cuts
from partitioner.tuning.segments import Units, holds, loads, operations_of, slice_numbers
from partitioner.tuning.timing import time_in_turns
from partitioner.tuning.trials import ready, real_values

_PROFILED_RUNS = 5
_SLICES = 16
# Of the time given to a device, what goes to probing its overhead.
_PROBING_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class _Piece:
    driver: Driver
    units: Units
    model: Graph


def measure_devices(
    scope: Scope,
    reference: Plan,
    inputs: Mapping[str, Value],
    seconds: float,
    progress: Progress | None,
) -> dict[str, DeviceCosts]:
    """`reference` is any plan that runs. It gives each piece true inputs."""
    graph, problem, system = scope.graph, scope.problem, scope.context.system
    options = scope.context.prepare_options
    real = {index: driver for index, driver in enumerate(system.drivers) if not driver.simulated}

    def piece(driver: Driver, units: Iterable[int]) -> _Piece:
        chosen = list(units)
        return _Piece(driver, chosen, graph.segment(operations_of(problem, chosen)))

    def values_for(pieces: Iterable[_Piece]) -> dict[str, Value]:
        wanted = {name for each in pieces for name in each.model.inputs}
        return real_values(graph, system, reference, inputs, wanted)

    by_device = [
        [[piece(driver, units) for units in load] for load in loads(problem, index)]
        for index, driver in real.items()
    ]
    batches = [
        [segment for load in together for segment in load]
        for together in itertools.zip_longest(*by_device, fillvalue=[])
    ]
    segments = [segment for batch in batches for segment in batch]
    work = _spread_of_work(graph, system.host, segments, options, values_for(segments))
    numbers = slice_numbers([sum(work[n] for n in names) for names in problem.members], _SLICES)
    slices = {}
    for segment in segments:
        runs = itertools.groupby(segment.units, numbers.__getitem__)
        parts = [piece(segment.driver, units) for _, units in runs]
        slices[segment] = parts if len(parts) > 1 else []

    probed = {d.name: measure_overhead(d, options, seconds * _PROBING_SHARE) for d in real.values()}
    times = _PieceTimes(options, values_for(itertools.chain(segments, *slices.values())), slices)
    for index, batch in enumerate(batches):
        span = share_of(progress, index / len(batches), (index + 1) / len(batches))
        times.time(batch, seconds * len(real) / len(batches), span)
    return {d.name: times.costs(d, probed[d.name], work) for d in real.values()}


def _spread_of_work(
    graph: Graph,
    host: str,
    segments: Sequence[_Piece],
    options: PrepareOptions,
    values: Mapping[str, Value],
) -> dict[str, float]:
    """A weight for each operation: the mean of the devices' profiles, or else the estimate."""
    estimates = {op.name: host_time_us(op, graph, host) for op in graph.operations}
    profiles: dict[str, dict[str, float]] = defaultdict(dict)
    for segment in segments:
        driver, model = segment.driver, segment.model
        if isinstance(driver, ProfilesOperations):
            # Timing the segment will report the cause.
            with suppress(Exception), device_of(Runtime.default(), driver).profiling(model):
                inputs = [values[name] for name in model.inputs]
                profiles[driver.name] |= driver.profile(model, options, inputs, _PROFILED_RUNS)
    opinions = [
        scaled_to(profile, sum(estimates[name] for name in profile))
        for profile in profiles.values()
    ]
    return {
        name: statistics.fmean([each[name] for each in opinions if name in each] or [estimate])
        for name, estimate in estimates.items()
    }


class _PieceTimes:
    def __init__(
        self,
        options: PrepareOptions,
        values: Mapping[str, Value],
        slices: Mapping[_Piece, Sequence[_Piece]],
    ) -> None:
        self._options, self._values, self._slices = options, values, slices
        self._us: dict[_Piece, float] = {}
        self._failures: dict[_Piece, str] = {}

    def time(self, segments: Sequence[_Piece], seconds: float, progress: Progress | None) -> None:
        drivers = {segment.driver.name: segment.driver for segment in segments}.values()
        whole = [[segment for segment in segments if segment.driver is d] for d in drivers]
        # Passing from device to device, as the steps of a mixed plan do.
        sliced = [each for segment in segments for each in self._slices[segment]]
        sliced.sort(key=lambda each: each.units[0])
        if all(_holds_twice(pieces) for pieces in whole):
            self._time([*whole, sliced], seconds, progress)
        else:
            self._time(whole, seconds / 2, share_of(progress, 0, 0.5))
            self._time([sliced], seconds / 2, share_of(progress, 0.5, 1))

    def costs(
        self, driver: Driver, probed: Overhead | None, work: Mapping[str, float]
    ) -> DeviceCosts:
        own = [segment for segment in self._slices if segment.driver is driver]
        parts = {
            segment: slices if slices and all(each in self._us for each in slices) else [segment]
            for segment in own
            if segment in self._us
            for slices in [self._slices[segment]]
        }
        overhead = probed and with_cost_of_cuts(
            probed, self._timed(parts), self._timed(itertools.chain(*parts.values()))
        )
        times: dict[str, float] = {}
        for segment, pieces in parts.items():
            shares: dict[str, float] = {}
            for each in pieces:
                weights = {name: work[name] for name in each.model.by_name}
                shares |= scaled_to(weights, self._compute_us(each, probed))
            times |= scaled_to(shares, self._compute_us(segment, overhead))
        return DeviceCosts(
            overhead=overhead,
            operations_us={name: round(us, 3) for name, us in times.items()},
            failed={
                name: self._failures[segment]
                for segment in own
                if segment in self._failures
                for name in segment.model.by_name
            },
        )

    def _time(
        self, passes: Collection[Sequence[_Piece]], seconds: float, progress: Progress | None
    ) -> None:
        with ExitStack() as stack:
            jobs = {}
            # The pieces of one pass hold a weight once, as the steps of one plan do.
            owners = {piece: owner for each in passes for owner in [object()] for piece in each}
            for piece, owner in owners.items():
                source = StepSource(
                    piece.driver, piece.model, self._options, owner, peak_bytes=_peak_bytes(piece)
                )
                trial = ready(source, self._values)
                try:
                    jobs[piece] = stack.enter_context(trial)
                except Exception as error:
                    self._failures[piece] = describe(error)
            timings, failures = time_in_turns(jobs, seconds, progress, passes)
        self._us |= {piece: timing.us for piece, timing in timings.items()}
        self._failures |= failures

    def _timed(self, pieces: Iterable[_Piece]) -> list[tuple[Graph, float]]:
        return [(piece.model, self._us[piece]) for piece in pieces]

    def _compute_us(self, piece: _Piece, overhead: Overhead | None) -> float:
        """What is left when the overhead that the cost model will add is taken off."""
        terms = overhead or piece.driver.performance
        return max(0.0, self._us[piece] - overhead_us(terms, piece.model))


def _holds_twice(pieces: Sequence[_Piece]) -> bool:
    constants = sum(piece.model.constant_bytes for piece in pieces)
    return holds(pieces[0].driver.performance, 2 * constants, max(map(_peak_bytes, pieces)))


def _peak_bytes(piece: _Piece) -> int:
    model = piece.model
    return peak_bytes(model, list(model.by_name), model.inputs, model.outputs)
