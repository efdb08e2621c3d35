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
from partitioner.planning.search.latency import orders
from partitioner.planning.search.latency.incumbent import Incumbent
from partitioner.planning.search.latency.lattice import Block, whole_lattice, windows
from partitioner.planning.search.latency.ledger import Ledger
from partitioner.planning.search.latency.limited_sweep import WORK_PER_LABEL, LimitedSweep
from partitioner.planning.search.latency.recombination import StepPool
from partitioner.planning.search.latency.resources import (
    forced_weights,
    rebate,
    resources_of,
    with_prices,
    without_the_impossible,
)
from partitioner.planning.search.latency.tariff import Tariff, as_good_as
from partitioner.planning.search.latency.unlimited import ALWAYS_SWEPT, least_cost
from partitioner.planning.search.latency.work import Work

_MOST_PRICINGS = 5


def search_sequential(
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
    count = problem.unit_count
    # About a second for a few hundred units, and less for each unit of a very long graph.
    work = Work(options.effort * (1e6 + 1200 * min(count, 3000) + 100 * count), options.progress)
    search = _Search(problem, options, work)
    search.run(seeds)
    best = search.incumbent
    return best.priced, best.cost if as_good_as(best.cost, search.bound) else search.bound


def _plainly_impossible(problem: Problem) -> bool:
    return any(min(row) == math.inf for row in problem.time) or any(
        sum(problem.weight_bytes[w] for w in forced_weights(problem, device)) > terms.memory_bytes
        for device, terms in enumerate(problem.devices)
        if terms.memory_bytes is not None
    )


class _Search:
    def __init__(self, problem: Problem, options: PlanOptions, work: Work) -> None:
        self._problem, self._options, self._work = problem, options, work
        self._tariff = self._priced = Tariff.of(problem, options.objective)
        self._resources = resources_of(problem, options.deadline_us)
        self.incumbent = Incumbent(problem, options)
        self.bound = 0.0
        self._pieces: StepPool | None = None
        self._merged: Priced | None = None
        self._prices: list[float] = []
        # The bound that goes with those prices.
        self._priced_bound = 0.0
        self._pool_limit = options.pool_limit

    def run(self, seeds: Sequence[Priced]) -> None:
        problem, incumbent = self._problem, self.incumbent
        seeds = sorted(seeds, key=lambda seed: seed.cost(self._options.objective))
        limited = bool(self._resources) or self._pool_limit is not None
        starts = [schedule_of(seed) for seed in seeds[:1] if len(seed.steps) > 1]
        share = self._work.share(0.2 if self._resources else 0.4 if limited else 1.0)
        steps, self.bound = least_cost(problem, self._tariff, starts, share)
        self._priced_bound = self.bound
        kept = incumbent.offer(price(problem, steps))
        for seed in seeds:
            incumbent.offer(seed)
        if kept and limited and not self._solved:
            steps, bound = least_cost(problem, self._tariff, [steps], self._work)
            self.bound = max(self.bound, bound)
            incumbent.offer(price(problem, steps))
        elif not kept:
            self._keep_limits(steps)

    @property
    def _solved(self) -> bool:
        return as_good_as(self.incumbent.cost, self.bound)

    def _keep_limits(self, steps: Schedule) -> None:
        problem, work = self._problem, self._work
        small = whole_lattice(problem, ALWAYS_SWEPT, work) if problem.unit_count <= 12 else None
        if small and self._sweep(small, True, work.share(0.3, at_least=3e5)):
            return
        if self._resources:
            steps = self._set_prices(steps, work.share(0.7))
        if self._solved:
            return
        in_order = [Block.of_one(unit) for unit in orders.order_of(steps)]
        self._sweep(in_order, False, work.share(0.3))
        most_sets = work.left / WORK_PER_LABEL / len(problem.devices) / 10
        whole = None if self._solved else whole_lattice(problem, most_sets, work)
        if whole and self._sweep(whole, True, work.share(0.9)):
            return
        self._improve(steps)

    def _set_prices(self, steps: Schedule, work: Work) -> Schedule:
        """Returns the cheapest schedule at the prices, which may overdraw a little."""
        # Imported here because most graphs never need the solver, which is slow to load.
        from partitioner.planning.search.latency.prices import Prices

        problem, resources = self._problem, self._resources
        self._pieces = StepPool(problem, self._tariff, resources)
        market = Prices(problem, self._tariff, resources, self._offer)
        market.learn_from(price(problem, steps))
        if self.incumbent.priced is not None:
            market.learn_from(self.incumbent.priced)
        for _ in range(_MOST_PRICINGS):
            prices = market.settle(work.share(0.35 if len(resources) < 3 else 0.6))
            promised, tariff = market.value(prices), with_prices(self._tariff, resources, prices)
            found, bound = least_cost(problem, tariff, [steps], work.share(0.8))
            market.learn_from(price(problem, found))
            # The two are large and close when the prices are high, so rounding counts.
            bound = bound * (1 - 1e-11) - rebate(resources, prices)
            if bound > self._priced_bound or not self._prices:
                steps, self._prices, self._priced, self._priced_bound = found, prices, tariff, bound
            # The thorough search has found nothing that the quick rounds missed.
            if market.value(prices) >= promised * (1 - 1e-3) or work.left < 0.25 * work.budget:
                break
        self.bound = max(self.bound, self._priced_bound)
        if self.incumbent.priced is None and self.bound > self._tariff.dearest(problem):
            self.bound = math.inf
        elif not self._solved:
            market.overshoot(prices, self._work.share(0.2))
        self._recombine()
        self._merge_steps()
        return steps

    def _offer(self, priced: Priced) -> bool:
        if self._pieces is not None:
            self._pieces.add(priced, self._work)
        return self.incumbent.offer(priced)

    def _recombine(self) -> None:
        if self._pieces is None or self._solved:
            return
        steps = self._pieces.best(self._prices, self._work.share(0.08))
        if steps is not None:
            self.incumbent.offer(price(self._problem, steps))

    def _merge_steps(self) -> None:
        """Fewer steps on the same devices save launches, and need no more memory."""
        problem, best = self._problem, self.incumbent.priced
        if best is None or best is self._merged or len(best.steps) < 2:
            return
        steps = schedule_of(best)
        placement, pieces = (
            orders.placement_of(problem, steps),
            orders.pieces_of_steps(problem, steps),
        )
        for backwards in (False, True):
            order = orders.gathered(problem, placement, orders.order_of(steps), backwards, pieces)
            runs = groupby(order, key=placement.__getitem__)
            self._offer(price(problem, [Step(device, sorted(units)) for device, units in runs]))
        self._work.spend(15 * problem.unit_count)
        self._merged = self.incumbent.priced

    def _improve(self, steps: Schedule) -> None:
        """Sweeps other orders of the best schedule, a little freed, until nothing is gained."""
        problem, work, rng = self._problem, self._work, random.Random(0)
        idle = 0
        per_label = WORK_PER_LABEL * len(problem.devices) * problem.unit_count
        while not self._solved and idle < 6 and work.left > 8 * per_label:
            before, best = self.incumbent.cost, self.incumbent.priced
            guide = steps if best is None or idle % 3 == 2 else schedule_of(best)
            backwards = rng.random() < 0.5
            order = orders.shuffled(problem, [step.units for step in guide], rng, backwards)
            if idle % 2:
                placement = orders.placement_of(problem, guide)
                order = orders.gathered(problem, placement, order, backwards)
            share = work.share(0.3, at_least=8 * per_label)
            blocks = windows(problem, order, min(share.left / per_label / 4, 30), 4, work)
            self._sweep(blocks, False, share)
            idle = 0 if self.incumbent.cost < before * (1 - 1e-9) else idle + 1

    def _sweep(self, blocks: Sequence[Block], whole: bool, work: Work) -> bool:
        """True if it proves the incumbent the best, or that there is no schedule."""
        problem, incumbent = self._problem, self.incumbent
        typical = self.bound if incumbent.priced is None else incumbent.cost
        tariff = self._tariff.preferring_fewer_steps(typical or 1.0)
        slack = incumbent.cost * (1 + 1e-9) - self._priced_bound
        ledger = Ledger(problem, tariff, self._priced, self._resources)
        swept = LimitedSweep(problem, ledger, self._pool_limit, slack, work).run(blocks)
        found = [price(problem, schedule) for schedule in swept.schedules]
        if whole and swept.exact and self._pool_limit == self._options.pool_limit:
            least = found[0].cost(self._options.objective) if found else math.inf
            self.bound = max(self.bound, min(least, incumbent.cost))
        refused = [priced for priced in found if not self._offer(priced)]
        if refused and self._pool_limit:
            self._allow_for_gaps_in_pool(refused[0])
        self._recombine()
        self._merge_steps()
        return whole and swept.exact and self._solved

    def _allow_for_gaps_in_pool(self, priced: Priced) -> None:
        """The live bytes fitted and their layout did not, so later sweeps aim lower."""
        live = live_pool_bytes(self._problem, priced)
        self._pool_limit = max(min(self._pool_limit or 0, live - 1), 0)
