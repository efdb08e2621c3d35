"""Branch and bound on how much of each device's capacity goes to activations."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from partitioner.plan.options import PlanOptions, during
from partitioner.planning.activations import Held, held_on, units_on
from partitioner.planning.feasibility import keeps_limits
from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Problem
from partitioner.planning.search.capacity.repair import Repair
from partitioner.planning.search.capacity.reserves import Relaxations, Reserve, Reserves
from partitioner.planning.search.incumbent import Incumbent, as_good_as

# The best schedule found, and a bound.
Outcome = tuple[Priced | None, float]
Search = Callable[[Problem, PlanOptions, Sequence[Priced]], Outcome]

# A trial has this share of the effort. A small problem gets more trials, since they are quick.
_TRIAL_EFFORT = 0.15
_FEWEST_TRIALS, _MOST_TRIALS, _UNITS_IN_ALL_TRIALS = 14, 60, 1200
# Of each capacity, for activations.
_SHARES = (0.2, 0.4, 0.6, 0.8)
# Reserves that differ by less than this share of the capacity are not told apart.
_FINEST_SHARE = 1 / 64


def within_capacity(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced], search: Search
) -> Outcome:
    """`search` knows only `memory_bytes`, and one copy of each weight."""
    if all(terms.capacity_bytes is None and terms.weight_copies == 1 for terms in problem.devices):
        return search(problem, options, seeds)
    return _ReserveSearch(problem, options, search).run(seeds)


class _ReserveSearch:
    def __init__(self, problem: Problem, options: PlanOptions, search: Search) -> None:
        self._problem, self._options, self._search = problem, options, search
        self._relaxations, self._best = Relaxations(problem), Incumbent(problem, options)
        self._repair = Repair(problem, options, self._best)
        trials = min(
            max(_UNITS_IN_ALL_TRIALS / (problem.unit_count + 1), _FEWEST_TRIALS), _MOST_TRIALS
        )
        self._trials = self._trials_left = math.ceil(trials * options.effort**0.5)

    def run(self, seeds: Sequence[Priced]) -> Outcome:
        best, widest = self._best, self._relaxations.widest()
        if any(least > most for least, most in widest.values()):
            return None, math.inf
        for seed in seeds:
            best.offer(seed)
        relaxed = self._relaxations.within(widest, with_state=False)
        found, bound = self._solve(relaxed, during(self._options, 0, 0.4), seeds)
        if found is not None and not self._fits(found) and not as_good_as(best.cost, bound):
            if self._problem.state_bytes:
                found, with_state = self._trial(widest)
                bound = max(bound, with_state)
            if found is not None:
                self._dive(widest, found)
                self._try_even_shares(widest, found, bound)
                bound = self._branch_and_bound(widest, found, bound)
            self._polish(bound)
            self._repair.improve(bound)
        return best.priced, min(bound, best.cost)

    def _fits(self, priced: Priced) -> bool:
        return keeps_limits(self._problem, priced, self._options)

    def _solve(
        self, relaxed: Problem, options: PlanOptions, seeds: Sequence[Priced] = ()
    ) -> Outcome:
        """What it finds is offered, or failing that, what can be made of it."""
        taken = [
            seed
            for seed in seeds
            if all(relaxed.time[u][s.device] < math.inf for s in seed.steps for u in s.units)
        ]
        found, bound = self._search(relaxed, options, taken)
        return found and self._repair.offer(found), bound

    def _trial(self, reserves: Reserves, ceilings: dict[int, int] | None = None) -> Outcome:
        self._trials_left -= 1
        done = 0.8 - 0.4 * max(self._trials_left, 0) / self._trials
        options = replace(self._options, effort=self._options.effort * _TRIAL_EFFORT)
        relaxed = self._relaxations.within(reserves, with_state=True, ceilings=ceilings)
        return self._solve(relaxed, during(options, done, done))

    def _branch_and_bound(self, widest: Reserves, found: Priced, bound: float) -> float:
        """Best first. Gives the least bound of the ranges that were closed or are still open."""
        serial, closed = itertools.count(), math.inf
        nodes: list[tuple[float, int, Reserves, Priced | None]] = [(bound, -1, widest, found)]
        while nodes and self._trials_left > 0 and not as_good_as(self._best.cost, nodes[0][0]):
            bound, _, reserves, priced = heapq.heappop(nodes)
            if priced is None:
                priced, own = self._trial(reserves)
                bound = max(bound, own)
            children = self._halves(reserves, priced) if priced else []
            for child, known in children:
                heapq.heappush(nodes, (bound, next(serial), child, known))
            if not children:
                closed = min(closed, bound)
                if priced and not as_good_as(self._best.cost, priced.cost(self._options.objective)):
                    self._dive(reserves, priced)
        return min([closed, *(node[0] for node in nodes)])

    def _halves(self, reserves: Reserves, priced: Priced) -> list[tuple[Reserves, Priced | None]]:
        """Splits the range of an overfull device. A half may keep `priced` as its optimum."""
        for device, (least, most) in reserves.items():
            held, capacity = held_on(self._problem, priced, device), self._capacity(device)
            room, top = (
                max(capacity - held.constants - held.kept, least),
                min(held.activations, most),
            )
            if (needed := self._least_peak(priced, device)) > room:
                cut, known = needed, None
            elif top - room > capacity * _FINEST_SHARE:
                cut, known = (room + top) // 2 + 1, priced
            else:
                continue
            return [
                ({**reserves, device: Reserve(cut, most)}, None),
                ({**reserves, device: Reserve(least, cut - 1)}, known),
            ]
        return []

    def _dive(self, reserves: Reserves, priced: Priced) -> None:
        """Fixes every overfull device's reserve at what it needs now, until the schedule fits."""
        for uncut in (True, False):
            fixed, ceilings, found = dict(reserves), dict[int, int](), priced
            for _ in range(len(self._problem.devices) + 3):
                before = dict(fixed), dict(ceilings)
                for device in range(len(self._problem.devices)):
                    self._tighten(device, found, uncut, fixed, ceilings)
                if before == (fixed, ceilings):
                    return
                if (tighter := self._trial(fixed, ceilings)[0]) is None:
                    break
                found = tighter

    def _try_even_shares(self, widest: Reserves, found: Priced, bound: float) -> None:
        """With many devices, branching on one at a time would not get far."""
        peak = max((held_on(self._problem, found, d).activations for d in widest), default=0)
        for share in _SHARES:
            sizes = {d: max(int(most * share), least) for d, (least, most) in widest.items()}
            if min(sizes.values(), default=peak) < peak and not as_good_as(self._best.cost, bound):
                self._trial({device: Reserve(size, size) for device, size in sizes.items()})

    def _tighten(
        self,
        device: int,
        priced: Priced,
        uncut: bool,
        reserves: dict[int, Reserve],
        ceilings: dict[int, int],
    ) -> None:
        terms, held = self._problem.devices[device], held_on(self._problem, priced, device)
        shares = [1.0]
        if device in reserves and held.total > self._capacity(device):
            if reserves[device].least < reserves[device].most:
                whole = uncut and held.activations + terms.taken_bytes < self._capacity(device)
                size = held.activations if whole else self._least_peak(priced, device)
                reserves[device] = Reserve(size, size)
            else:
                left = self._capacity(device) - terms.taken_bytes - reserves[device].least
                shares.append(left / (held.constants + held.kept - terms.taken_bytes or math.nan))
        if terms.memory_bytes is not None and held.constants > terms.memory_bytes:
            shares.append(terms.memory_bytes / held.constants)
        # One limit stands for both of the device's, so with state it may be too loose.
        if min(shares) < 1:
            ceilings[device] = int(self._relaxed_bytes(priced, device, held) * min(shares))

    def _relaxed_bytes(self, priced: Priced, device: int, held: Held) -> int:
        state = self._relaxations.state_as_weight
        once = held.constants // self._problem.devices[device].weight_copies
        return once + sum(state.get(unit, 0) for unit in units_on(priced, device))

    def _polish(self, bound: float) -> None:
        """With the whole effort, at the reserves of the best schedule."""
        best = self._best.priced
        if best is None or as_good_as(self._best.cost, bound):
            return
        reserves = {}
        for device in self._relaxations.widest():
            peak = held_on(self._problem, best, device).activations
            reserves[device] = Reserve(peak, peak if peak else self._capacity(device))
        relaxed = self._relaxations.within(reserves, with_state=True)
        self._solve(relaxed, during(self._options, 0.8, 1), [best])

    def _capacity(self, device: int) -> int:
        return self._problem.devices[device].capacity_bytes or 0

    def _least_peak(self, priced: Priced, device: int) -> int:
        """However the device's steps are cut."""
        peaks = (self._relaxations.least_peaks[unit] for unit in units_on(priced, device))
        return max([self._problem.devices[device].least_peak_bytes, *peaks])
