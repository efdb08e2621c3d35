"""Each bound on latency and energy, held against the optimum."""

import functools
import itertools
import math
import random
from dataclasses import replace

import pytest

from partitioner.plan.options import OBJECTIVES, PlanOptions
from partitioner.planning.pricing import price
from partitioner.planning.search import orders
from partitioner.planning.search.bounds import lower_bound
from partitioner.planning.search.latency.chain import cut_order, splice
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.lattice import whole_lattice
from partitioner.planning.search.latency.lattice_dp import solve_lattice
from partitioner.planning.search.latency.lp_relaxation import relaxed_plans
from partitioner.planning.search.latency.sections import relaxed_by_section
from partitioner.planning.search.work import Work
from tests.partitioner.planning.brute import assert_runnable, brute_force, random_problem
from tests.partitioner.planning.search.test_search import NEVER, chain_of, problem_of


def ample():
    return Work(1e9)


@functools.cache
def solved():
    """Graphs beyond brute force, with the optimum that the exact dynamic program gives."""
    cases = []
    for seed in range(60):
        problem = random_problem(seed, units=6 + seed % 9, devices=2 + seed % 2)
        cost_fn = CostFunction.of(problem, "latency")
        steps, exact = solve_lattice(
            problem, cost_fn, whole_lattice(problem, 1e6, ample()), 10**6, ample()
        )
        assert exact
        cases.append((problem, cost_fn, price(problem, steps).latency_us))
    return cases


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_quick_bound_never_exceeds_the_optimum(objective):
    options = PlanOptions(objective=objective)
    for seed in range(80):
        problem = random_problem(seed, units=2 + seed % 3)
        optimum = brute_force(problem, options).cost(objective)
        assert 0 <= lower_bound(problem, options) <= optimum + 1e-9, seed


def test_the_quick_bound_counts_launches_and_transfers():
    problem = chain_of([(100.0, 1.0), (1.0, NEVER), (100.0, 1.0)])
    assert lower_bound(problem, PlanOptions()) == pytest.approx(3 + 21 + 4)


def test_the_relaxation_never_exceeds_the_optimum_and_mostly_reaches_it():
    reached = 0
    for problem, cost_fn, optimum in solved():
        bound = max(each.bound for each in relaxed_plans(problem, cost_fn, ample()))
        assert lower_bound(problem, PlanOptions()) <= optimum + 1e-7
        assert bound <= optimum + 1e-7
        reached += bound >= optimum - 1e-6
    assert reached > len(solved()) / 2


def test_the_relaxation_sees_that_a_step_cannot_surround_another():
    # A→b→C and A→C: the tensor from A to C crosses although both are on one device.
    problem = problem_of([(100.0, 1.0), (1.0, NEVER), (100.0, 1.0)], [(0,), (1,), (1, 2)])
    rounds = list(relaxed_plans(problem, CostFunction.of(problem, "latency"), ample()))
    assert rounds[0].bound == pytest.approx(29)


def test_cycle_inequalities_keep_two_steps_from_waiting_for_each_other():
    # A1→A2 and B1→B2 on two devices, with A1→B2 and B1→A2: one of the pairs must be cut.
    on_a, on_b = (1.0, NEVER), (NEVER, 1.0)
    problem = problem_of([on_a, on_b, on_a, on_b], [(0,), (0,), (1, 2), (1, 2)])
    rounds = list(relaxed_plans(problem, CostFunction.of(problem, "latency"), ample()))
    optimum = brute_force(problem, PlanOptions()).latency_us
    assert rounds[0].bound < rounds[-1].bound - 0.5
    assert rounds[-1].bound == pytest.approx(optimum)


def test_scarce_work_is_spread_over_all_sections():
    rng, units = random.Random(0), range(600)
    time = [(rng.uniform(5, 30), rng.choice([1.0, 1.0, NEVER])) for _ in units]
    reads = [tuple({max(unit - rng.randrange(back), 0) for back in (3, 12)}) for unit in units]
    problem = problem_of(time, reads)
    cost_fn, plenty = CostFunction.of(problem, "latency"), ample()
    thorough = relaxed_by_section(problem, cost_fn, 100, plenty)
    hasty = relaxed_by_section(problem, cost_fn, 100, Work(0.7 * plenty.spent))
    assert len(hasty.placement) == problem.unit_count
    assert lower_bound(problem, PlanOptions()) < hasty.bound <= thorough.bound


@pytest.mark.parametrize("budget", [1500, 4000, 1e9])
def test_sections_and_unfinished_programs_are_sound(budget):
    positive = 0
    for problem, cost_fn, optimum in solved():
        bounds = [each.bound for each in relaxed_plans(problem, cost_fn, Work(budget))]
        bounds += [relaxed_by_section(problem, cost_fn, n, Work(budget)).bound for n in (2, 5)]
        assert max(bounds) <= optimum + 1e-7
        positive += bounds[-1] > 0
    assert positive


def test_the_lattice_holds_every_set_that_can_be_finished():
    for seed in range(40):
        problem = random_problem(seed, units=8)
        closed = sum(
            all(set(problem.predecessors[unit]) <= set(units) for unit in units)
            for count in range(1, 9)
            for units in itertools.combinations(range(8), count)
        )
        blocks = whole_lattice(problem, math.inf, ample())
        assert sum(len(block.finished) - 1 for block in blocks) == closed
        assert whole_lattice(problem, closed + 1, ample()) == blocks


def test_a_graph_that_is_plainly_too_wide_costs_no_work():
    work = ample()
    assert whole_lattice(problem_of([(1.0, 1.0)] * 30, [(0,)] * 30), 1e6, work) is None
    assert work.spent == 0


def test_cuts_of_any_order_cost_what_they_claim_and_splicing_never_loses():
    rng = random.Random(0)
    for problem, cost_fn, optimum in solved():
        units = range(problem.unit_count)
        best = cut_order(problem, cost_fn, units, ample())
        for backwards in (False, True):
            placement = [rng.randrange(len(problem.devices)) for _ in units]
            groups = [rng.randrange(4) for _ in units]
            for order in [
                orders.level_order(problem, backwards),
                orders.random_depth_first(problem, [units], rng, backwards),
                orders.grouped_by_device(problem, placement, units, backwards, groups),
            ]:
                cut = cut_order(problem, cost_fn, order, ample())
                ceiling, best = min(best.cost, cut.cost), splice(best, cut)
                priced = price(problem, best.steps)
                assert_runnable(problem, priced)
                assert best.costs == pytest.approx([step.time_us for step in priced.steps])
                assert optimum - 1e-7 <= best.cost <= ceiling + 1e-7


def test_cutting_an_order_is_charged_for_devices_that_take_nothing_too():
    def charged(idle):
        few = chain_of([(5.0, 1.0, *[NEVER] * idle)] * 10)
        problem, work = replace(few, devices=[*few.devices, *few.devices[1:] * idle]), ample()
        cut_order(problem, CostFunction.of(problem, "latency"), range(10), work)
        return work.spent

    assert charged(14) > 2 * charged(0)
