"""Branch and bound over whole steps, which proves the optimum of a small graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import le
from typing import NamedTuple

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import live_pool_bytes
from partitioner.planning.pricing import Step, price, step_cost
from partitioner.planning.search.incumbent import Incumbent
from partitioner.planning.search.overlap.tables import Tables


class _OutOfWork(Exception):
    pass


class _Candidate(NamedTuple):
    """Units that could form a step. What it costs does not depend on the other steps."""

    units: tuple[int, ...]
    times: list[float]
    waits_for: list[int]
    weights: frozenset[int]


class _Remainder(NamedTuple):
    """The units that are left, once some are done."""

    left: list[int]
    steps: list[int]
    # Done units that some unit left reads from, with the least time from there to the end.
    awaited: list[tuple[int, float]]
    # For each unit that could run next, the units that it reads from.
    next_needs: list[Sequence[int]]
    work: float
    seen: list[tuple[tuple[float, ...], tuple[frozenset[int], ...]]]


def branch_and_bound(
    tables: Tables, options: PlanOptions, best: Incumbent, work: float
) -> float | None:
    """Offers the optimum to `best` and returns the proven bound; None if the work ran out."""
    search = _BranchAndBound(tables, options, best, work)
    devices = len(tables.launch)
    try:
        search.extend(0, [0.0] * devices, [0] * devices, (frozenset(),) * devices)
    except _OutOfWork:
        return None
    return min(best.cost, search.unpacked_cost)


class _BranchAndBound:
    def __init__(self, tables: Tables, options: PlanOptions, best: Incumbent, work: float) -> None:
        self._tables, self._options, self._best, self._work = tables, options, best, work
        self._problem = problem = tables.problem
        self._makespan = options.objective == "makespan"
        self._memory: list[float] = tables.memory.tolist()
        self._max_steps: list[float] = tables.max_steps.tolist()
        self._counted = [d for d, most in enumerate(self._max_steps) if most < math.inf]
        self._needs = [sum(1 << other for other in each) for each in problem.predecessors]
        self._candidates: dict[int, _Candidate] = {}
        self._remainders: dict[int, _Remainder] = {}
        self._schedule: list[Step] = []
        self._ends = [0.0] * problem.unit_count
        # The least cost at which the pool was over its limit, yet a tighter layout might fit.
        self.unpacked_cost = math.inf

    def extend(
        self, done: int, free: list[float], counts: list[int], held: tuple[frozenset[int], ...]
    ) -> None:
        remainder = self._remainders.get(done) or self._remainder(done)
        ends, schedule = self._ends, self._schedule
        least = max(*free, (sum(free) + remainder.work) / len(free))
        if self._makespan:
            least = max([least, *(ends[unit] + tail for unit, tail in remainder.awaited)])
        if not self._best.beaten_by(least, len(schedule) + bool(remainder.left)):
            return
        if not remainder.left:
            self._finish()
            return
        if self._options.pool_limit is None and self._is_dominated(remainder, free, counts, held):
            return
        for mask in remainder.steps:
            candidate = self._candidates.get(mask) or self._candidate(mask)
            ready = max([0.0, *(ends[unit] for unit in candidate.waits_for)])
            self._spend(len(free))
            for device, time in enumerate(candidate.times):
                end = max(free[device], ready) + time
                if end == math.inf or not self._best.beaten_by(end, len(schedule) + 1):
                    continue
                holding = self._admit(device, candidate, counts, held)
                if holding is None:
                    continue
                for unit in candidate.units:
                    ends[unit] = end
                schedule.append(Step(device, candidate.units))
                counts[device] += 1
                before, free[device] = free[device], end
                self._spend(4)
                self.extend(done | mask, free, counts, holding)
                free[device] = before
                counts[device] -= 1
                schedule.pop()

    def _admit(
        self,
        device: int,
        candidate: _Candidate,
        counts: list[int],
        held: tuple[frozenset[int], ...],
    ) -> tuple[frozenset[int], ...] | None:
        """The weights that the devices then hold, if this one may take the step."""
        # Symmetry breaking: identical devices come into use in their listed order.
        previous = self._tables.previous_identical.get(device)
        if counts[device] >= self._max_steps[device] or (
            previous is not None and not counts[previous]
        ):
            return None
        if self._memory[device] == math.inf:
            return held
        weights = held[device] | candidate.weights
        if sum(self._problem.weight_bytes[weight] for weight in weights) > self._memory[device]:
            return None
        return (*held[:device], weights, *held[device + 1 :])

    def _is_dominated(
        self,
        remainder: _Remainder,
        free: list[float],
        counts: list[int],
        held: tuple[frozenset[int], ...],
    ) -> bool:
        times, ends = free, self._ends
        if self._makespan:
            # It does not help to be free before anything can start.
            soonest = min(max([0.0, *(ends[u] for u in needs)]) for needs in remainder.next_needs)
            times = [
                max(soonest, time) for time in (*free, *(ends[u] for u, _ in remainder.awaited))
            ]
        state = (*times, len(self._schedule), *(counts[device] for device in self._counted))
        self._spend(len(remainder.seen) / 2)
        for other, other_held in remainder.seen:
            if all(map(le, other, state)) and all(map(le, other_held, held)):
                return True
        remainder.seen.append((state, held))
        return False

    def _finish(self) -> None:
        priced = price(self._problem, self._schedule)
        self._spend(10 * len(self._schedule))
        if self._best.offer(priced):
            return
        if live_pool_bytes(self._problem, priced) <= self._tables.pool_limit:
            self.unpacked_cost = min(self.unpacked_cost, priced.cost(self._options.objective))

    def _remainder(self, done: int) -> _Remainder:
        problem, tails = self._problem, self._tables.tails
        left = [unit for unit in range(problem.unit_count) if not done >> unit & 1]
        steps = [0]
        awaited: dict[int, float] = {}
        for unit in left:
            missing = self._needs[unit] & ~done
            steps += [mask | 1 << unit for mask in steps if not missing & ~mask]
            self._spend(len(steps) / 8)
            for other in problem.predecessors[unit]:
                if done >> other & 1:
                    awaited[other] = max(awaited.get(other, 0.0), tails[unit])
        work = sum(self._tables.fastest[unit] for unit in left)
        needs = [problem.predecessors[unit] for unit in left if not self._needs[unit] & ~done]
        # Large steps first: they reach whole schedules, and so a cost to prune by, soonest.
        self._remainders[done] = _Remainder(
            left, steps[:0:-1], list(awaited.items()), needs, work, []
        )
        return self._remainders[done]

    def _candidate(self, mask: int) -> _Candidate:
        problem = self._problem
        units = tuple(unit for unit in range(problem.unit_count) if mask >> unit & 1)
        self._spend(4 * len(units))
        written = {tensor for unit in units for tensor in problem.writes[unit]}
        crossing = {tensor for unit in units for tensor in problem.reads[unit]} - written
        crossing.update(
            tensor
            for tensor in written
            if problem.is_output[tensor] or any(~mask >> u & 1 for u in problem.consumers[tensor])
        )
        size = sum(problem.tensor_bytes[tensor] for tensor in crossing)
        times = [step_cost(problem, d, units, size).time for d in range(len(problem.devices))]
        if sum(self._tables.pool_bytes[tensor] for tensor in crossing) > self._tables.pool_limit:
            times = []
        outside = {other for unit in units for other in problem.predecessors[unit]} - set(units)
        weights = frozenset(weight for unit in units for weight in problem.weights[unit])
        self._candidates[mask] = _Candidate(units, times, sorted(outside) * self._makespan, weights)
        return self._candidates[mask]

    def _spend(self, work: float) -> None:
        self._work -= work
        if self._work < 0:
            raise _OutOfWork
