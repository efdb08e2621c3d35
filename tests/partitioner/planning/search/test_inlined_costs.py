"""Each inlined or vectorised copy of the step formula, held to `price` and `step_cost`.

A copy that prices schedules must equal them. A relaxation must never exceed the optimum, and must
reach it often enough that a term left out would show.
"""

import functools
import itertools
import math
import random
import statistics

import numpy as np
import pytest

from partitioner.plan.options import PlanOptions
from partitioner.planning.pricing import price, step_cost
from partitioner.planning.search.latency import label_setting, lattice_dp
from partitioner.planning.search.latency.chain import cut_order
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.forest import forest_bound
from partitioner.planning.search.latency.lattice import whole_lattice
from partitioner.planning.search.latency.lp_relaxation import relaxed_plans
from partitioner.planning.search.latency.resource_extension import ResourceExtension
from partitioner.planning.search.latency.resources import resources_of
from partitioner.planning.search.orders import random_depth_first
from partitioner.planning.search.overlap import list_scheduling, lower_bounds
from partitioner.planning.search.overlap.beam import Beam, Placements
from partitioner.planning.search.overlap.dual import Dual
from partitioner.planning.search.overlap.intervals import IntervalMapping, IntervalTable
from partitioner.planning.search.overlap.list_scheduling import OpenSteps
from partitioner.planning.search.overlap.operand_slots import assign_slots
from partitioner.planning.search.overlap.tables import Tables
from partitioner.planning.search.work import Work
from tests.partitioner.planning.brute import all_schedules, brute_force, random_problem

either_sum = pytest.mark.parametrize("objective", ["latency", "energy"])
either_overlap = pytest.mark.parametrize("objective", ["makespan", "throughput"])


def ample():
    return Work(1e9)


def shuffled_problems():
    """Each with a runnable order and a source of further draws."""
    for seed in range(40):
        problem, rng = random_problem(seed, units=10), random.Random(seed)
        yield problem, random_depth_first(problem, [range(10)], rng, backwards=False), rng


@functools.cache
def optima(objective):
    problems = [random_problem(seed, units=1 + seed % 4) for seed in range(60)]
    options = PlanOptions(objective=objective)
    return [(problem, brute_force(problem, options).cost(objective)) for problem in problems]


def share_reached(bound_of, objective):
    """Of the optima, by a bound that never exceeds one."""
    reached = []
    for problem, optimum in optima(objective):
        bound = bound_of(problem)
        assert bound <= optimum + 1e-7
        reached.append(bound >= optimum * (1 - 1e-4))
    return statistics.fmean(reached)


def spy_on(monkeypatch, module, name):
    """The arguments and result of each call."""
    real, calls = getattr(module, name), []

    def spy(*arguments):
        calls.append((arguments, real(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(module, name, spy)
    return calls


@either_sum
def test_a_cost_function(objective):
    for problem, _ in optima(objective):
        cost_fn = CostFunction.of(problem, objective)
        for schedule in itertools.islice(all_schedules(problem), 10):
            priced = price(problem, schedule)
            assert cost_fn.cost_of(problem, priced) == pytest.approx(priced.cost(objective))
            assert cost_fn.dearest(problem) >= priced.cost(objective)


@either_sum
def test_the_dynamic_program_along_an_order(objective):
    for problem, order, _ in shuffled_problems():
        cut = cut_order(problem, CostFunction.of(problem, objective), order, ample())
        steps = price(problem, cut.steps).steps
        costs = [step.energy if objective == "energy" else step.time_us for step in steps]
        assert cut.costs == pytest.approx(costs)


@either_sum
def test_the_dynamic_program_over_ideals(objective, monkeypatch):
    calls = spy_on(monkeypatch, lattice_dp, "_extend")
    for problem, _, _ in shuffled_problems():
        cost_fn, blocks = CostFunction.of(problem, objective), whole_lattice(problem, 1e6, ample())
        steps, _ = lattice_dp.solve_lattice(problem, cost_fn, blocks, 64, ample())
        _, (_, claimed, _, _) = calls[-1]
        assert claimed == pytest.approx(price(problem, steps).cost(objective))


def test_label_setting_and_its_resource_extension(monkeypatch):
    calls = spy_on(monkeypatch, label_setting.LabelSetting, "_closed")
    for seed in range(30):
        problem = random_problem(seed, units=5)
        energy, time = (CostFunction.of(problem, each) for each in ("energy", "latency"))
        extension = ResourceExtension(problem, energy, time, resources_of(problem, 1e9))
        search = label_setting.LabelSetting(problem, extension, None, math.inf, ample())
        search.run(whole_lattice(problem, 1e6, ample()))
        (labels,) = calls[-1][1].values()
        assert labels
        for cost, lagrangian, (used,), _, last, _ in labels:
            priced = price(problem, lattice_dp.steps_behind(last))
            assert cost == pytest.approx(priced.energy)
            assert [lagrangian, used] == pytest.approx([priced.latency_us] * 2)


@either_sum
def test_the_forest_relaxation(objective):
    def bound_of(problem):
        return forest_bound(problem, CostFunction.of(problem, objective))[0]

    assert share_reached(bound_of, objective) > 0.7


@either_sum
def test_the_linear_relaxation(objective):
    def bound_of(problem):
        rounds = relaxed_plans(problem, CostFunction.of(problem, objective), ample())
        return max(each.bound for each in rounds)

    assert share_reached(bound_of, objective) > 0.9


@either_overlap
def test_the_beam(objective):
    for problem, order, rng in shuffled_problems():
        tables, steps, waits = Tables(problem), OpenSteps(problem), objective == "makespan"
        slotted = assign_slots(tables, order)
        beam = Beam.empty(tables, slotted, waits)
        for operands in slotted.units:
            takers = np.flatnonzero(np.isfinite(tables.time[operands.unit]))
            choices = Placements.of(tables, takers, waits)
            children = beam.children(tables, operands, choices)
            pick = rng.randrange(len(choices.devices))
            steps.place(operands.unit, int(choices.devices[pick]), not children.opens_step[pick, 0])
            beam.advance(children, np.array([pick]), np.array([pick]), np.array([0]))
        priced = price(problem, steps.schedule())
        assert beam.ends.max() == pytest.approx(priced.cost(objective))
        assert beam.work[0] == pytest.approx(priced.latency_us)


def test_the_table_of_intervals():
    for problem, order, rng in shuffled_problems():
        table = IntervalTable(Tables(problem), order)
        cuts = [0, *sorted(rng.sample(range(1, 10), 4)), 10]
        devices = rng.choices(range(len(problem.devices)), k=5)
        priced = price(problem, table.steps(IntervalMapping(cuts, devices)))
        spans = zip(devices, itertools.pairwise(cuts), strict=True)
        times = [table.times[device][span] for device, span in spans]
        assert times == pytest.approx([step.time_us for step in priced.steps])


@either_overlap
def test_list_scheduling_with_clustering(objective, monkeypatch):
    calls = spy_on(monkeypatch, list_scheduling, "OpenSteps")
    for problem, order, _ in shuffled_problems():
        schedule = list_scheduling.clustered_steps(Tables(problem), order, objective == "makespan")
        for step in price(problem, schedule).steps:
            grown = calls[-1][1].by_unit[step.units[0]]
            assert grown.end - grown.start == pytest.approx(step.time_us)


def test_mean_times():
    for problem, _, _ in shuffled_problems():
        for unit, mean in enumerate(list_scheduling.mean_times(Tables(problem))):
            leaving = [
                t for t in problem.writes[unit] if problem.consumers[t] or problem.is_output[t]
            ]
            crossing = sum(problem.tensor_bytes[t] for t in (*problem.reads[unit], *leaving))
            devices = range(len(problem.devices))
            times = [step_cost(problem, device, [unit], crossing).time for device in devices]
            assert mean == pytest.approx(statistics.fmean(t for t in times if t < math.inf))


@either_overlap
def test_the_quick_bound(objective):
    def bound_of(problem):
        return lower_bounds.quick_bound(Tables(problem), objective == "makespan").bound

    assert share_reached(bound_of, objective) > 0.15


@either_overlap
def test_the_path_relaxation(objective):
    def bound_of(problem):
        tables, makespan = Tables(problem), objective == "makespan"
        return lower_bounds.path_bound(tables, makespan, tables.fastest, 1e4, rounds=20).bound

    assert share_reached(bound_of, objective) > (0.7 if objective == "makespan" else 0.2)


def test_the_weighted_latency_bound():
    def bound_of(problem):
        tables = Tables(problem)
        start, work = Dual(tables, serial=False).even, Work(1e4)
        return lower_bounds.weighted_latency_bound(tables, start, math.inf, work, len).bound

    assert share_reached(bound_of, "throughput") > 0.3
