"""Runs the searches in turn, and keeps the best schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence

from partitioner.plan.options import PlanOptions
from partitioner.planning.pricing import Priced, price
from partitioner.planning.problem import Problem
from partitioner.planning.search.incumbent import Incumbent, as_good_as
from partitioner.planning.search.overlap.branch_and_bound import branch_and_bound
from partitioner.planning.search.overlap.heuristics import Heuristics
from partitioner.planning.search.overlap.list_scheduling import mean_times
from partitioner.planning.search.overlap.lower_bounds import (
    path_bound,
    quick_bound,
    weighted_latency_bound,
)
from partitioner.planning.search.overlap.tables import Tables
from partitioner.planning.search.work import Work

# Up to this many units branch and bound is tried: briefly at first, and again at the end.
_SMALL_UNITS = 24
_TINY_UNITS = 7
_BRIEF_EXACT_WORK = 15_000
_EXACT_WORK = 120_000
_BOUND_ROUNDS = 25
# Work is counted in units of about a microsecond.
_WORK = 900_000
_WORK_PER_UNIT_IF_SMALL = 8000
_WORK_PER_UNIT_IF_LARGE = 200
_PERIOD_WORK = 2
_WEIGHTED_SHARE = 0.2
_MIDSIZE_UNITS = 3000


def search_overlap(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced]
) -> tuple[Priced | None, float]:
    """The best schedule found that keeps every limit, and a bound that no schedule beats.

    The schedule is never worse than a seed that keeps the limits. The bound is infinite when it
    is proven that no schedule keeps them.
    """
    if not problem.unit_count:
        return price(problem, []), 0.0
    pool_limit = math.inf if options.pool_limit is None else options.pool_limit
    tables, best = Tables(problem, pool_limit), Incumbent(problem, options)
    for seed in seeds:
        best.offer(seed)
    small, tiny = problem.unit_count <= _SMALL_UNITS, problem.unit_count <= _TINY_UNITS
    exact_work = _EXACT_WORK * options.effort
    first_try = max(_BRIEF_EXACT_WORK, exact_work * tiny)
    bound = branch_and_bound(tables, options, best, first_try) if small else None
    if bound is None:
        bound = _search_widely(tables, options, best)
        if small and _leaves_a_gap(bound, best):
            bound = max(bound, branch_and_bound(tables, options, best, exact_work) or 0.0)
    if options.progress:
        options.progress(1.0)
    return best.priced, min(bound, best.cost)


def overlap_bound(problem: Problem, options: PlanOptions) -> float:
    """A bound that is quick to find, for plans that come from a baseline."""
    if not problem.unit_count:
        return 0.0
    return quick_bound(Tables(problem), options.objective == "makespan").bound


def _leaves_a_gap(bound: float, best: Incumbent) -> bool:
    return bound < math.inf and not as_good_as(best.cost, bound)


def _search_widely(tables: Tables, options: PlanOptions, best: Incumbent) -> float:
    makespan, count = options.objective == "makespan", tables.problem.unit_count
    quick = quick_bound(tables, makespan)
    if quick.bound == math.inf:
        return math.inf
    usual = max(min(_WORK, _WORK_PER_UNIT_IF_SMALL * count), _WORK_PER_UNIT_IF_LARGE * count)
    work = Work(usual * options.effort * (1 if makespan else _PERIOD_WORK), options.progress)
    heuristics = Heuristics(tables, options, best)
    heuristics.start(work)
    rounds = math.ceil(_BOUND_ROUNDS * max(1, options.effort) ** 0.25)
    start = None if makespan else quick.multipliers
    relaxed = path_bound(tables, makespan, tables.fastest, best.cost, rounds, start)
    if relaxed.bound == math.inf:
        return math.inf
    bound = max(quick.bound, relaxed.bound)
    if not makespan and _leaves_a_gap(bound, best) and count <= _MIDSIZE_UNITS:
        share, found = work.share(_WEIGHTED_SHARE), heuristics.offer_relaxed
        other = weighted_latency_bound(tables, relaxed.multipliers, best.cost, share, found)
        if other.bound > relaxed.bound:
            relaxed, bound = other, max(bound, other.bound)
    heuristics.improve(relaxed.penalties, bound, work)
    if _leaves_a_gap(bound, best) and count <= _MIDSIZE_UNITS:
        # Another path, and a lower cap on a step's time now that the best cost is known.
        lengths = mean_times(tables)
        last = path_bound(tables, makespan, lengths, best.cost, rounds // 2, relaxed.multipliers)
        bound = max(bound, last.bound)
    return bound
