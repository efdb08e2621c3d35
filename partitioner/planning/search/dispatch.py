"""The `search` strategy: the least cost under the objective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from partitioner.errors import NoPlan
from partitioner.plan.options import PlanOptions, during
from partitioner.planning.feasibility import DEADLINE_SLACK, keeps_limits
from partitioner.planning.pool_layout import smaller_pool_order
from partitioner.planning.pricing import Priced, crossings, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search.bounds import PARALLEL_OBJECTIVES
from partitioner.planning.search.capacity import within_capacity
from partitioner.planning.search.diagnosis import why_no_plan
from partitioner.planning.search.latency import search_latency


@dataclass(frozen=True, slots=True)
class SearchResult:
    priced: Priced
    lower_bound: float


def search(problem: Problem, options: PlanOptions, seeds: Sequence[Priced] = ()) -> SearchResult:
    """The best schedule found that keeps every limit, never worse than a seed that does.

    Raises NoPlan, saying which limit to relax, if it finds none.
    """
    best, bound = best_schedule(problem, options, seeds)
    if best is None:
        best = _found_while_relaxing(problem, options, proved=bound == math.inf)
    if options.progress:
        options.progress(1.0)
    return SearchResult(best, min(bound, best.cost(options.objective)))


def _found_while_relaxing(problem: Problem, options: PlanOptions, proved: bool) -> Priced:
    """Raises NoPlan, unless a trial with looser limits happens to keep the given ones."""
    kept: list[Priced] = []

    def trial(looser: Problem, asked: PlanOptions) -> Priced | None:
        priced, _ = best_schedule(looser, asked)
        if priced is not None and keeps_limits(problem, priced, options):
            kept.append(priced)
        return priced

    reason = why_no_plan(problem, options, proved, trial)
    if not kept:
        raise NoPlan(reason)
    improved, _ = best_schedule(problem, during(options, 1.0, 1.0), kept)
    return improved or kept[0]


def best_schedule(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced] = ()
) -> tuple[Priced | None, float]:
    """With a lower bound. Unlike `search`, it does not look into why there is none."""
    return within_capacity(problem, options, seeds, _by_objective)


def _by_objective(
    problem: Problem, options: PlanOptions, seeds: Sequence[Priced]
) -> tuple[Priced | None, float]:
    deadline, parallel = options.deadline_us, options.objective in PARALLEL_OBJECTIVES
    if not parallel and (
        deadline is None or any(keeps_limits(problem, seed, options) for seed in seeds)
    ):
        return search_latency(problem, options, seeds)
    # The plan of least latency meets a deadline if any does, and overlap can only speed it up.
    for_latency = replace(during(options, 0.0, 0.4), objective="latency", deadline_us=None)
    fastest, bound = search_latency(problem, for_latency, seeds)
    if bound == math.inf or (deadline is not None and bound > deadline * DEADLINE_SLACK):
        return None, math.inf
    if fastest is not None:
        seeds = [*seeds, fastest]
        if options.objective == "makespan":
            seeds += _reordered_for_pool(problem, fastest)
    from partitioner.planning.search.overlap import search_overlap  # most plans need none of it

    second = search_overlap if parallel else search_latency
    return second(problem, during(options, 0.4, 1.0), seeds)


def _reordered_for_pool(problem: Problem, priced: Priced) -> list[Priced]:
    """A latency plan may be written out in this other order, which has a makespan of its own."""
    waits = [step.depends_on for step in priced.steps]
    order = smaller_pool_order(list(crossings(problem, priced).values()), waits)
    steps = schedule_of(priced)
    return [] if order == sorted(order) else [price(problem, [steps[index] for index in order])]
