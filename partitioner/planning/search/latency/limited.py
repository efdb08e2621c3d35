"""Searches without the limits first, and brings them in only if the best schedule breaks one."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from itertools import groupby

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import live_pool_bytes
from partitioner.planning.pricing import Priced, Schedule, Step, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search import orders
from partitioner.planning.search.incumbent import Incumbent, as_good_as
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.label_setting import WORK_PER_LABEL, LabelSetting
from partitioner.planning.search.latency.lattice import LatticeBlock, whole_lattice, windows
from partitioner.planning.search.latency.multipliers import MultiplierSearch
from partitioner.planning.search.latency.recombination import Recombiner
from partitioner.planning.search.latency.resource_extension import ResourceExtension
from partitioner.planning.search.latency.resources import (
    forced_weights,
    lagrangian,
    lagrangian_offset,
    resources_of,
    without_the_impossible,
)
from partitioner.planning.search.latency.unlimited import ALWAYS_SOLVED_IDEALS, least_cost
from partitioner.planning.search.work import Work

_MOST_THOROUGH_ROUNDS = 5
# With this for each unit, the linear relaxation reaches the end of a branchy graph on four devices.
_WORK_TO_RELAX_A_UNIT = 750


def search_latency(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced]
) -> tuple[Priced | None, float]:
    """The best schedule found that keeps every limit, and a bound that no such schedule beats.

    The schedule is never worse than a seed that keeps the limits. The bound is infinite when it is
    proven that no schedule keeps them.
    """
    problem = without_the_impossible(problem)
    if not problem.unit_count:
        return price(problem, []), 0.0
    if _plainly_impossible(problem):
        return None, math.inf
    search = _LimitedSearch(problem, options)
    search.run(seeds)
    best = search.incumbent
    return best.priced, best.cost if as_good_as(best.cost, search.bound) else search.bound


def _budget(units: int, limited: bool) -> float:
    """About a second for a few hundred units, and less for each unit of a very long graph."""
    usual = 1e6 + 1200 * min(units, 3000) + 100 * units
    # Limits divide the work among many relaxations, none of which could cover a long graph.
    return usual if limited else max(usual, _WORK_TO_RELAX_A_UNIT * units)


def _plainly_impossible(problem: Problem) -> bool:
    return any(min(row) == math.inf for row in problem.time) or any(
        sum(problem.weight_bytes[w] for w in forced_weights(problem, device)) > terms.memory_bytes
        for device, terms in enumerate(problem.devices)
        if terms.memory_bytes is not None
    )


class _LimitedSearch:
    def __init__(self, problem: Problem, options: PlanOptions) -> None:
        self._problem, self._options = problem, options
        self._cost_fn = self._lagrangian = CostFunction.of(problem, options.objective)
        self._resources = resources_of(problem, options.deadline_us)
        self.incumbent = Incumbent(problem, options)
        self.bound = 0.0
        self._recombiner: Recombiner | None = None
        self._merged: Priced | None = None
        self._multipliers: list[float] = []
        # The bound that goes with those multipliers.
        self._lagrangian_bound = 0.0
        self._pool_limit = options.pool_limit
        self._limited = bool(self._resources) or self._pool_limit is not None
        budget = _budget(problem.unit_count, self._limited)
        self._work = Work(options.effort * budget, options.progress)

    def run(self, seeds: Sequence[Priced]) -> None:
        problem, incumbent, limited = self._problem, self.incumbent, self._limited
        seeds = sorted(seeds, key=lambda seed: seed.cost(self._options.objective))
        starts = [schedule_of(seed) for seed in seeds[:1] if len(seed.steps) > 1]
        share = self._work.share(0.2 if self._resources else 0.4 if limited else 1.0)
        steps, self.bound = least_cost(problem, self._cost_fn, starts, share)
        self._lagrangian_bound = self.bound
        kept = incumbent.offer(price(problem, steps))
        for seed in seeds:
            incumbent.offer(seed)
        if kept and limited and not self._solved:
            steps, bound = least_cost(problem, self._cost_fn, [steps], self._work)
            self.bound = max(self.bound, bound)
            incumbent.offer(price(problem, steps))
        elif not kept:
            self._keep_limits(steps)

    @property
    def _solved(self) -> bool:
        return as_good_as(self.incumbent.cost, self.bound)

    def _keep_limits(self, steps: Schedule) -> None:
        problem, work = self._problem, self._work
        small = (
            whole_lattice(problem, ALWAYS_SOLVED_IDEALS, work) if problem.unit_count <= 12 else None
        )
        if small and self._set_labels(small, True, work.share(0.3, at_least=3e5)):
            return
        if self._resources:
            steps = self._relax_limits(steps, work.share(0.7))
        if self._solved:
            return
        in_order = [LatticeBlock.of_one(unit) for unit in orders.order_of(steps)]
        self._set_labels(in_order, False, work.share(0.3))
        most_ideals = work.left / WORK_PER_LABEL / len(problem.devices) / 10
        whole = None if self._solved else whole_lattice(problem, most_ideals, work)
        if whole and self._set_labels(whole, True, work.share(0.9)):
            return
        self._improve(steps)

    def _relax_limits(self, steps: Schedule, work: Work) -> Schedule:
        """Lagrangian relaxation. Returns its cheapest schedule, which may overdraw a little."""
        problem, resources = self._problem, self._resources
        self._recombiner = Recombiner(problem, self._cost_fn, resources)
        dual = MultiplierSearch(problem, self._cost_fn, resources, self._offer)
        dual.learn_from(price(problem, steps))
        if self.incumbent.priced is not None:
            dual.learn_from(self.incumbent.priced)
        for _ in range(_MOST_THOROUGH_ROUNDS):
            multipliers = dual.maximise(work.share(0.35 if len(resources) < 3 else 0.6))
            promised, cost_fn = (
                dual.value(multipliers),
                lagrangian(self._cost_fn, resources, multipliers),
            )
            found, bound = least_cost(problem, cost_fn, [steps], work.share(0.8))
            dual.learn_from(price(problem, found))
            # The two are large and close when the multipliers are high, so rounding counts.
            bound = bound * (1 - 1e-11) - lagrangian_offset(resources, multipliers)
            if bound > self._lagrangian_bound or not self._multipliers:
                steps, self._multipliers, self._lagrangian, self._lagrangian_bound = (
                    found,
                    multipliers,
                    cost_fn,
                    bound,
                )
            # The thorough search has found nothing that the quick rounds missed.
            if dual.value(multipliers) >= promised * (1 - 1e-3) or work.left < 0.25 * work.budget:
                break
        self.bound = max(self.bound, self._lagrangian_bound)
        if self.incumbent.priced is None and self.bound > self._cost_fn.dearest(problem):
            self.bound = math.inf
        elif not self._solved:
            dual.restore_feasibility(multipliers, self._work.share(0.2))
        self._recombine()
        self._merge_steps()
        return steps

    def _offer(self, priced: Priced) -> bool:
        if self._recombiner is not None:
            self._recombiner.add(priced, self._work)
        return self.incumbent.offer(priced)

    def _recombine(self) -> None:
        if self._recombiner is None or self._solved:
            return
        steps = self._recombiner.best(self._multipliers, self._work.share(0.08))
        if steps is not None:
            self.incumbent.offer(price(self._problem, steps))

    def _merge_steps(self) -> None:
        """Fewer steps on the same devices save launches, and need no more memory."""
        problem, best = self._problem, self.incumbent.priced
        if best is None or best is self._merged or len(best.steps) < 2:
            return
        steps = schedule_of(best)
        placement, components = (
            orders.placement_of(problem, steps),
            orders.step_components(problem, steps),
        )
        for backwards in (False, True):
            order = orders.grouped_by_device(
                problem, placement, orders.order_of(steps), backwards, components
            )
            runs = groupby(order, key=placement.__getitem__)
            self._offer(price(problem, [Step(device, sorted(units)) for device, units in runs]))
        self._work.spend(15 * problem.unit_count)
        self._merged = self.incumbent.priced

    def _improve(self, steps: Schedule) -> None:
        """Tries other orders of the best schedule, a little freed, until nothing is gained."""
        problem, work, rng = self._problem, self._work, random.Random(0)
        idle = 0
        per_label = WORK_PER_LABEL * len(problem.devices) * problem.unit_count
        while not self._solved and idle < 6 and work.left > 8 * per_label:
            before, best = self.incumbent.cost, self.incumbent.priced
            guide = steps if best is None or idle % 3 == 2 else schedule_of(best)
            backwards = rng.random() < 0.5
            order = orders.random_depth_first(
                problem, [step.units for step in guide], rng, backwards
            )
            if idle % 2:
                placement = orders.placement_of(problem, guide)
                order = orders.grouped_by_device(problem, placement, order, backwards)
            share = work.share(0.3, at_least=8 * per_label)
            blocks = windows(problem, order, min(share.left / per_label / 4, 30), 4, work)
            self._set_labels(blocks, False, share)
            idle = 0 if self.incumbent.cost < before * (1 - 1e-9) else idle + 1

    def _set_labels(self, blocks: Sequence[LatticeBlock], whole: bool, work: Work) -> bool:
        """True if it proves the incumbent the best, or that there is no schedule."""
        problem, incumbent = self._problem, self.incumbent
        typical = self.bound if incumbent.priced is None else incumbent.cost
        cost_fn = self._cost_fn.preferring_fewer_steps(typical or 1.0)
        slack = incumbent.cost * (1 + 1e-9) - self._lagrangian_bound
        extension = ResourceExtension(problem, cost_fn, self._lagrangian, self._resources)
        labelled = LabelSetting(problem, extension, self._pool_limit, slack, work).run(blocks)
        found = [price(problem, schedule) for schedule in labelled.schedules]
        if whole and labelled.exact and self._pool_limit == self._options.pool_limit:
            least = found[0].cost(self._options.objective) if found else math.inf
            self.bound = max(self.bound, min(least, incumbent.cost))
        refused = [priced for priced in found if not self._offer(priced)]
        if refused and self._pool_limit:
            self._allow_for_gaps_in_pool(refused[0])
        self._recombine()
        self._merge_steps()
        return whole and labelled.exact and self._solved

    def _allow_for_gaps_in_pool(self, priced: Priced) -> None:
        """The live bytes fitted and their layout did not, so later passes aim lower."""
        live = live_pool_bytes(self._problem, priced)
        self._pool_limit = max(min(self._pool_limit or 0, live - 1), 0)
