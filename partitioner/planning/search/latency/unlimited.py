"""The search for the least cost under a cost function, limits aside."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from partitioner.planning.pricing import Schedule, Step, price
from partitioner.planning.problem import Problem
from partitioner.planning.search import orders
from partitioner.planning.search.incumbent import as_good_as
from partitioner.planning.search.latency.chain import Segmentation, cut_order, splice
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.forest import forest_bound
from partitioner.planning.search.latency.lattice import most_live_tensors, whole_lattice, windows
from partitioner.planning.search.latency.lattice_dp import solve_lattice
from partitioner.planning.search.work import Work

if TYPE_CHECKING:
    from partitioner.planning.search.latency.lp_relaxation import FractionalPlan

# A lattice of this many ideals takes no time, so even the least effort solves it.
ALWAYS_SOLVED_IDEALS = 256
# The dynamic program's masks get slow beyond this.
_MOST_LIVE_TENSORS = 200
_MOST_LABELS = 64
# Up to here the lattice is cheap, and it also finds the fewest steps among equal plans.
_FEW_UNITS = 100
_WORK_PER_IDEAL_AND_DEVICE = 12
# For each pair of a unit and a device that takes it: what a relaxation needs to be of any use.
_WORK_PER_CHOICE = 150
_CHOICES_PER_SECTION = 1500
# For each unit. With less, a seed's order is tried instead of the model's own.
_WORK_FOR_THREE_ORDERS = 20
# Rounds in a row without a gain after which a search of a million units of work gives up.
_PATIENCE = 12
# Beyond so many units, and within this gap, it gives up sooner.
_LONG_GRAPH, _SMALL_GAP = 600, 0.01
_LEAST_PATIENCE_FOR_WINDOWS = 3


def least_cost(
    problem: Problem, cost_fn: CostFunction, seeds: Sequence[Schedule], work: Work
) -> tuple[list[Step], float]:
    """The best schedule found, and a bound on the cost of any."""
    first: Sequence[int] = range(problem.unit_count)
    if seeds and work.left < _WORK_FOR_THREE_ORDERS * problem.unit_count:
        first, seeds = orders.order_of(seeds[0]), seeds[1:]
    search = _UnlimitedSearch(problem, cost_fn, first, work)
    # The first order's cuts often meet the quick bound already, which spares the lattice.
    exact = None if search.solved and problem.unit_count > _FEW_UNITS else search.solve_exactly()
    if exact is not None:
        return exact
    search.start_from(seeds)
    if not search.solved:
        search.relax(work.share(0.75))
    search.improve()
    return search.best.steps, search.bound


class _UnlimitedSearch:
    def __init__(
        self, problem: Problem, cost_fn: CostFunction, order: Sequence[int], work: Work
    ) -> None:
        self._problem, self._plain, self._work = problem, cost_fn, work
        self._units = range(problem.unit_count)
        first = cut_order(problem, cost_fn, order, work)
        self._cost_fn = cost_fn.preferring_fewer_steps(first.cost)
        self._tie = self._cost_fn.tie
        self.best = Segmentation(first.steps, [cost + self._tie for cost in first.costs])
        self.bound, self._forest_placement = forest_bound(problem, cost_fn)
        self._rng = random.Random(0)

    @property
    def solved(self) -> bool:
        return as_good_as(self.best.cost - self._tie * len(self.best.steps), self.bound)

    def solve_exactly(self) -> tuple[list[Step], float] | None:
        problem, work = self._problem, self._work
        most_ideals = 0.45 * work.left / _WORK_PER_IDEAL_AND_DEVICE / len(problem.devices)
        if most_live_tensors(problem, self._units) > _MOST_LIVE_TENSORS:
            return None
        blocks = whole_lattice(problem, max(most_ideals, ALWAYS_SOLVED_IDEALS), work)
        if blocks is None:
            return None
        share = work.share(0.9, at_least=50 * ALWAYS_SOLVED_IDEALS)
        steps, exact = solve_lattice(problem, self._cost_fn, blocks, _MOST_LABELS, share)
        if exact:
            return steps, self._plain.cost_of(problem, price(problem, steps))
        self._try(orders.order_of(steps))
        return None

    def start_from(self, seeds: Sequence[Schedule]) -> None:
        problem, placement = self._problem, self._forest_placement
        self._work.spend(6 * problem.unit_count)
        for seed in seeds:
            self._try(orders.order_of(seed))
        for backwards in (True, False):
            if not self.solved and (backwards or self._work.left > 0):
                self._try(orders.grouped_by_device(problem, placement, self._units, backwards))
            if not self.solved and self._work.left > 100 * problem.unit_count:
                self._try(orders.level_order(problem, backwards))

    def relax(self, work: Work) -> None:
        problem, count = self._problem, self._problem.unit_count
        choices = sum(cost < math.inf for row in self._plain.compute for cost in row)
        per_section = _CHOICES_PER_SECTION * max(1, work.left / 1e6 / max(1, choices / 1500)) ** 0.5
        whole = choices <= 1.5 * per_section
        if work.left < _WORK_PER_CHOICE * (choices if whole else max(per_section, choices / 8)):
            return
        # Imported here because most graphs never need the solver, which is slow to load.
        from partitioner.planning.search.latency.lp_relaxation import relaxed_plans
        from partitioner.planning.search.latency.sections import relaxed_by_section

        if not whole:
            length = math.ceil(count * per_section / choices)
            self._round(relaxed_by_section(problem, self._plain, length, work))
            return
        for relaxed in relaxed_plans(problem, self._plain, work):
            self._round(relaxed)
            if self.solved:
                break

    def _round(self, relaxed: FractionalPlan) -> None:
        problem, covered = self._problem, len(relaxed.placement)
        self.bound = max(self.bound, relaxed.bound)
        if self.solved or not covered:
            return
        placement = orders.placement_of(problem, self.best.steps)
        placement[:covered] = relaxed.placement
        components = orders.step_components(problem, self.best.steps)
        kept = [
            (unit, components[unit])
            for unit in self._units[covered:]
            if components[unit] >= covered
        ]
        groups = orders.connected_components(problem.unit_count, relaxed.joined + kept)
        guide = orders.order_of(self.best.steps)
        for backwards in (False, True):
            self._try(orders.grouped_by_device(problem, placement, guide, backwards, groups))

    def improve(self) -> None:
        """Local search, in rounds that look ever further while nothing is gained."""
        problem, work = self._problem, self._work
        patience, idle, turn = self._patience(), 0, 0
        # Windows cost ten orders each, and within so small a gap they seldom find more.
        nearly_done = patience < _LEAST_PATIENCE_FOR_WINDOWS and self._is_long_and_close
        # A plan of the least cost may still have steps that can be merged.
        while (not self.solved or (idle == 0 and len(self.best.steps) > 2)) and idle < patience:
            before = self.best.cost, len(self.best.steps)
            for reorder in (self._regroup_components, self._shuffle, self._regroup, self._shuffle):
                if work.left > 0 and (reorder == self._regroup_components or not self.solved):
                    self._try(reorder(self._rng.random() < 0.5 if turn > 1 else turn == 0))
            most_ideals = min(40 * 1.5**idle, work.left / problem.unit_count / 8)
            if turn % 2 and most_ideals >= 8 and not self.solved and not nearly_done:
                self._solve_windows(most_ideals)
            if work.left <= 0:
                return
            gained = self.best.cost < before[0] * (1 - 1e-9) or len(self.best.steps) < before[1]
            idle, turn = 0 if gained else idle + 1, turn + 1

    @property
    def _is_long_and_close(self) -> bool:
        is_long = self._problem.unit_count > _LONG_GRAPH
        return is_long and self.bound >= self.best.cost * (1 - _SMALL_GAP)

    def _patience(self) -> float:
        rounds: float = _PATIENCE * (self._work.budget / 1e6) ** 0.5
        if self._is_long_and_close:
            # In a long graph an idle round costs more, and has tried more places in vain.
            rounds *= (_LONG_GRAPH / self._problem.unit_count) ** 2
        return max(2, rounds)

    def _regroup_components(self, backwards: bool) -> list[int]:
        components = orders.step_components(self._problem, self.best.steps)
        return self._regroup(backwards, components)

    def _regroup(self, backwards: bool, groups: Sequence[int] | None = None) -> list[int]:
        placement = orders.placement_of(self._problem, self.best.steps)
        return orders.grouped_by_device(
            self._problem, placement, self._shuffle(backwards), backwards, groups
        )

    def _shuffle(self, backwards: bool) -> list[int]:
        groups = [step.units for step in self.best.steps]
        self._work.spend(2 * self._problem.unit_count)
        return orders.random_depth_first(self._problem, groups, self._rng, backwards)

    def _solve_windows(self, most_ideals: float) -> None:
        problem, order = self._problem, self._shuffle(self._rng.random() < 0.5)
        if most_live_tensors(problem, order) <= _MOST_LIVE_TENSORS:
            blocks = windows(
                problem, order, most_ideals, self._rng.uniform(2, most_ideals), self._work
            )
            steps, _ = solve_lattice(problem, self._cost_fn, blocks, 6, self._work)
            self._try(orders.order_of(steps))

    def _try(self, order: Sequence[int]) -> None:
        self.best = splice(self.best, cut_order(self._problem, self._cost_fn, order, self._work))
        self._work.spend(3 * len(order))
