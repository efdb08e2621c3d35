"""The makespan and throughput searches and their bounds, held against brute force."""

import functools
import math
from dataclasses import replace

import pytest

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.search.incumbent import Incumbent
from partitioner.planning.search.overlap import (
    lower_bounds,
    overlap_bound,
    path_relaxation,
    search_overlap,
    stages,
)
from partitioner.planning.search.overlap.heuristics import Heuristics
from partitioner.planning.search.overlap.tables import Tables
from partitioner.planning.search.work import Work
from tests.partitioner.planning.brute import assert_runnable, brute_force, random_problem

POOL_LIMITS = [None, None, None, None, 0, 128, 1100]
pytestmark = pytest.mark.parametrize("objective", ["makespan", "throughput"])


def tables_of(problem, options):
    return Tables(problem, math.inf if options.pool_limit is None else options.pool_limit)


@functools.cache
def solved(objective):
    cases = []
    for seed in range(77):
        problem = random_problem(seed, limits=seed % 2 == 1)
        options = PlanOptions(objective=objective, pool_limit=POOL_LIMITS[seed % 7])
        cases.append((problem, options, brute_force(problem, options)))
    return cases


def test_small_graphs_get_the_optimum_in_the_fewest_steps(objective):
    for problem, options, optimum in solved(objective):
        found, bound = search_overlap(problem, options, [])
        proves = options.pool_limit is None
        if optimum is None:
            assert found is None
            assert bound == math.inf or not proves
            continue
        assert_runnable(problem, found)
        assert broken_limit(problem, found, options) is None
        assert found.cost(objective) == pytest.approx(optimum.cost(objective))
        assert len(found.steps) == len(optimum.steps)
        assert bound <= found.cost(objective)
        assert bound == found.cost(objective) or not proves


@pytest.mark.parametrize(("section_places", "sampled"), [(400, 4), (2, 4), (1, 1)])
def test_bounds_are_sound_and_the_path_tightens_them(
    objective, section_places, sampled, monkeypatch
):
    monkeypatch.setattr(path_relaxation, "_SECTION_PLACES", section_places)
    monkeypatch.setattr(lower_bounds, "_SAMPLED_SECTIONS", sampled)
    tighter = 0
    for problem, options, optimum in solved(objective):
        if optimum is not None:
            cost, tables = optimum.cost(objective), tables_of(problem, options)
            quick = overlap_bound(problem, options)
            assert quick <= cost * (1 + 1e-12)
            for known in (math.inf, cost * 1.5 + 1):
                relaxed = lower_bounds.path_bound(
                    tables, objective == "makespan", tables.fastest, known, rounds=20
                )
                assert relaxed.bound <= cost
            tighter += relaxed.bound > quick * 1.01
    assert tighter > 12


def test_the_heuristics_alone_keep_the_limits_and_mostly_reach_the_optimum(objective):
    cases = [case for case in solved(objective) if case[2] is not None]
    reached = 0
    for problem, options, optimum in cases:
        tables, best = tables_of(problem, options), Incumbent(problem, options)
        heuristics = Heuristics(tables, options, best)
        work = Work(10_000)
        heuristics.start(work)
        penalties = lower_bounds.quick_bound(tables, objective == "makespan").penalties
        heuristics.improve(penalties, optimum.cost(objective), work)
        if best.priced is not None:
            assert_runnable(problem, best.priced)
            assert broken_limit(problem, best.priced, options) is None
            reached += best.cost == pytest.approx(optimum.cost(objective))
    assert reached >= 0.9 * len(cases)


def test_the_bound_of_the_whole_heuristic_search_is_sound(objective, monkeypatch):
    monkeypatch.setattr(stages, "_SMALL_UNITS", 0)
    for problem, options, optimum in solved(objective):
        _, bound = search_overlap(problem, replace(options, effort=0.1), [])
        assert optimum is None or bound <= optimum.cost(objective) * (1 + 1e-12)
