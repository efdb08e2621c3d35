"""Has a vendor's compiler price the best few plans whole, and keeps the best.

Fusion, cascading and the use of fast memory make a step differ from the sum of its operations. The
compiler also orders and cuts the steps itself, so only the placement is ours.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from partitioner.costs.compiler import Compilation, CompilesWholeModels, MemoryNeed
from partitioner.errors import DeviceFailed, NoPlan
from partitioner.plan import Baseline, CompilerRecord, MemoryRecord
from partitioner.plan.options import BASELINES, PlanOptions
from partitioner.planning.baselines import baseline_steps
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import Priced, Schedule, Step, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search.dispatch import best_schedule
from partitioner.planning.solution import Solution

# By unit: its device.
Placement = tuple[int, ...]
# Factors on the device's compute and on its launch. The close calls then fall either way.
_SUPPOSITIONS = ((0.75, 1.0), (1.33, 1.0), (1.0, 8.0))
_REFINEMENTS = 2
_MOVES_FOR_MEMORY = 24


@dataclass(frozen=True)
class _PricedWhole:
    # With the cycles of this very compilation.
    scope: Scope
    priced: Priced
    compilation: Compilation
    broken: str | None


def priced_whole(solution: Solution, compiler: CompilesWholeModels) -> Solution:
    """Raises NoPlan if nothing that was compiled keeps the limits."""
    options = solution.options
    pricer = _WholePricer(solution.scope, options, compiler)
    chosen = pricer.price(schedule_of(solution.priced))
    baselines = pricer.baselines(solution.baselines)
    if options.strategy == "search":
        chosen = pricer.best()
    if isinstance(chosen, str) or chosen.broken:
        reason = chosen if isinstance(chosen, str) else chosen.broken
        if options.strategy != "search":
            raise NoPlan(f"the {options.strategy} strategy gives no valid plan: {reason}")
        raise NoPlan(
            f"none of the {len(pricer.results)} plans that {compiler.compiler} compiled will do. "
            f"Of the nearest, {reason}. One may exist: try more effort, or pins"
        )
    record = CompilerRecord(
        name=compiler.compiler,
        device=compiler.name,
        clock_hz=compiler.clock_hz,
        cycles=dict(chosen.compilation.cycles),
        memory={
            need.memory: MemoryRecord(needed_bytes=need.needed_bytes, limit_bytes=need.limit_bytes)
            for need in chosen.compilation.memory
        },
        plans_priced=len(pricer.results),
        bound_covers=(
            f"the lower bound covers sums of the cycles that {compiler.compiler} gives each "
            "operation in its own placement; compiled whole, an untried plan may cost less"
        ),
    )
    bound = min(solution.lower_bound, chosen.priced.cost(options.objective))
    return Solution(chosen.scope, options, chosen.priced, bound, baselines, compiler=record)


def baselines_priced_whole(
    scope: Scope, by_sums: Mapping[str, Baseline], compiler: CompilesWholeModels
) -> dict[str, Baseline]:
    return _WholePricer(scope, scope.context.options, compiler).baselines(by_sums)


def _baseline(whole: _PricedWhole | str, objective: str) -> Baseline:
    if isinstance(whole, str):
        return Baseline(feasible=False, reason=whole)
    return Baseline(
        feasible=whole.broken is None,
        reason=whole.broken,
        cost=whole.priced.cost(objective),
        steps=len(whole.priced.steps),
        estimate=whole.priced.estimate,
    )


class _WholePricer:
    def __init__(self, scope: Scope, options: PlanOptions, compiler: CompilesWholeModels) -> None:
        self._scope, self._compiler = scope, compiler
        self._problem, self._options = scope.problem, options
        self._device = scope.context.system.device_names.index(compiler.name)
        # Text says why a placement cannot be compiled.
        self.results: dict[Placement, _PricedWhole | str] = {}

    def price(self, schedule: Schedule) -> _PricedWhole | str:
        devices = {unit: step.device for step in schedule for unit in step.units}
        return self._price_placement(tuple(map(devices.__getitem__, range(len(devices)))))

    def baselines(self, by_sums: Mapping[str, Baseline]) -> dict[str, Baseline]:
        baselines, objective = dict(by_sums), self._options.objective
        for strategy in (name for name in BASELINES if by_sums[name].cost is not None):
            whole = self.price(baseline_steps(self._problem, strategy, objective))
            baselines[strategy] = _baseline(whole, objective)
        return baselines

    def _price_placement(self, placement: Placement) -> _PricedWhole | str:
        if placement not in self.results:
            if self._options.progress:  # by which a caller may cancel
                self._options.progress(1.0)
            try:
                self.results[placement] = self._compiled(placement)
            except (DeviceFailed, NoPlan) as error:
                self.results[placement] = str(error)
        return self.results[placement]

    def best(self) -> _PricedWhole | str:
        """Each winner's own cycles are searched again, since they are nearer to its neighbours'."""
        for compute, launch in _SUPPOSITIONS:
            self._search(self._supposing(compute, launch))
        for _ in range(_REFINEMENTS):
            if not isinstance(best := min(self.results.values(), key=self._rank), str):
                self._search(best.scope.problem)
        self._move_until_it_fits()
        return min(self.results.values(), key=self._rank)

    def _move_until_it_fits(self) -> None:
        """The search knows nothing of the compiler's memories. So while a plan that exceeds one
        would win, its operations are moved one at a time, those with the most data first.
        """
        problem = self._problem

        def data_bytes(unit: int) -> int:
            tensors = (*problem.reads[unit], *problem.writes[unit])
            weights = (problem.weight_bytes[weight] for weight in problem.weights[unit])
            return sum(problem.tensor_bytes[tensor] for tensor in tensors) + sum(weights)

        units = sorted(range(problem.unit_count), key=data_bytes, reverse=True)
        for _ in range(math.ceil(_MOVES_FOR_MEMORY * self._options.effort)):
            if (nearest := self._nearest_too_large()) is None:
                return
            moved = (
                (*nearest[:unit], device, *nearest[unit + 1 :])
                for unit in units
                for device in (problem.host, self._device)
                if problem.time[unit][device] < math.inf
            )
            if (
                untried := next((each for each in moved if each not in self.results), None)
            ) is None:
                return
            self._price_placement(untried)

    def _nearest_too_large(self) -> Placement | None:
        wholes = {p: each for p, each in self.results.items() if not isinstance(each, str)}
        ranks = {placement: self._rank(each) for placement, each in wholes.items()}
        to_beat = min((cost for excess, cost in ranks.values() if not excess), default=math.inf)
        too_large = (
            placement
            for placement, each in wholes.items()
            if ranks[placement][1] < to_beat and any(map(_excess, each.compilation.memory))
        )
        return min(too_large, key=ranks.__getitem__, default=None)

    def _search(self, problem: Problem) -> None:
        with suppress(NoPlan):
            priced, _ = best_schedule(problem, replace(self._options, progress=None))
            if priced is not None:
                self.price(schedule_of(priced))

    def _rank(self, whole: _PricedWhole | str) -> tuple[float, float]:
        if isinstance(whole, str):
            return math.inf, math.inf
        excess = sum(map(_excess, whole.compilation.memory)) + bool(whole.broken)
        return excess, whole.priced.cost(self._options.objective)

    def _supposing(self, compute: float, launch: float) -> Problem:
        def scaled(row: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(us * compute if d == self._device else us for d, us in enumerate(row))

        problem, devices = self._problem, list(self._problem.devices)
        terms = devices[self._device]
        devices[self._device] = replace(terms, launch_us=terms.launch_us * launch)
        time, energy = (list(map(scaled, rows)) for rows in (problem.time, problem.energy))
        return problem.with_costs(devices=devices, time=time, energy=energy)

    def _compiled(self, placement: Placement) -> _PricedWhole:
        members, context = self._problem.members, self._scope.context
        wanted = [n for u, d in enumerate(placement) if d == self._device for n in members[u]]
        compilation = self._compiler.compile_whole(self._scope.graph, wanted)
        scope = build_scope(replace(context, compiled_cycles=compilation.cycles))
        priced = price(scope.problem, list(self._steps(compilation, placement)))
        needs = (need for need in compilation.memory if not need.fits)
        broken = next(map(_too_large, needs), broken_limit(scope.problem, priced, self._options))
        return _PricedWhole(scope, priced, compilation, broken)

    def _steps(self, compilation: Compilation, placement: Placement) -> Iterator[Step]:
        problem = self._problem

        def off_device(unit: int) -> int:
            if placement[unit] != self._device:
                return placement[unit]
            if problem.time[unit][problem.host] == math.inf:
                raise NoPlan(
                    f"{self._compiler.compiler} leaves {problem.members[unit][0]!r} on the host "
                    "among these neighbours, and the host may not take it"
                )
            return problem.host

        for on_device, operations in compilation.steps:
            units = list(dict.fromkeys(problem.unit_of[name] for name in operations))
            if on_device:
                yield Step(self._device, units)
            else:
                yield from (Step(device, list(run)) for device, run in groupby(units, off_device))


def _excess(need: MemoryNeed) -> int:
    return 0 if need.limit_bytes is None else max(0, need.needed_bytes - need.limit_bytes)


def _too_large(need: MemoryNeed) -> str:
    return (
        f"it needs {need.needed_bytes:,} bytes of {need.memory}, over the {need.memory}_bytes of "
        f"{need.limit_bytes:,}"
    )
