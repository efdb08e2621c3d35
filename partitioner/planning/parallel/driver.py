"""Runs the searches in turn, and keeps the best schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence

from partitioner.planning.cost import Priced, price
from partitioner.planning.options import PlanOptions
from partitioner.planning.parallel.best import Best
from partitioner.planning.parallel.exact import solve_exactly
from partitioner.planning.parallel.listing import mean_times
from partitioner.planning.parallel.passes import Passes
from partitioner.planning.parallel.relaxation import Relaxed, quick_bound, spine_bound
from partitioner.planning.parallel.tables import Tables
from partitioner.planning.problem import Problem

# Up to this many units the exact search goes first, and up to the second it is tried last.
_TINY_UNITS = 7
_SMALL_UNITS = 24
_EXACT_WORK_PER_UNIT = 15_000
_BOUND_ROUNDS = 25


def search_parallel(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced]
) -> tuple[Priced | None, float]:
    """The best schedule found that keeps every limit, and a bound that no schedule beats.

    The schedule is never worse than a seed that keeps the limits. The bound is infinite when it
    is proven that no schedule keeps them.
    """
    if not problem.unit_count:
        return price(problem, []), 0.0
    tables, best = Tables(problem), Best(problem, options)
    for seed in seeds:
        best.offer_priced(seed)
    exact_work = _EXACT_WORK_PER_UNIT * min(problem.unit_count, 10) * options.effort
    bound = None
    if problem.unit_count <= _TINY_UNITS:
        bound = solve_exactly(tables, options, best, exact_work)
    if bound is None:
        bound = _search_widely(tables, options, best)
        if bound < best.cost and _TINY_UNITS < problem.unit_count <= _SMALL_UNITS:
            bound = max(bound, solve_exactly(tables, options, best, exact_work) or 0.0)
    if options.progress:
        options.progress(1.0)
    return best.priced, min(bound, best.cost)


def parallel_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    if not problem.unit_count:
        return 0.0
    return quick_bound(Tables(problem), options.objective == "makespan").bound


def _search_widely(tables: Tables, options: PlanOptions, best: Best) -> float:
    makespan = options.objective == "makespan"
    quick = quick_bound(tables, makespan)
    if quick.bound == math.inf:
        return math.inf
    passes = Passes(tables, options, best)
    passes.start()
    rounds = math.ceil(_BOUND_ROUNDS * max(1, options.effort) ** 0.25)

    def along(lengths: list[float]) -> Relaxed:
        return spine_bound(tables, makespan, lengths, best.cost, rounds)

    relaxed = along(tables.fastest)
    if relaxed.bound == math.inf:
        return math.inf
    bound = max(quick.bound, relaxed.bound)
    passes.improve(relaxed.prices if relaxed.prices.any() else quick.prices, bound)
    if tables.problem.unit_count < 5000:
        bound = max(bound, along(mean_times(tables)).bound)
    return bound
