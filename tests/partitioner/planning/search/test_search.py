"""The latency and energy search, held against brute force and against itself on larger graphs."""

import functools
import itertools
import math
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from partitioner.errors import NoPlan
from partitioner.plan.options import OBJECTIVES, PlanOptions
from partitioner.planning.activations import weight_bytes_on
from partitioner.planning.baselines import baseline_steps
from partitioner.planning.feasibility import (
    broken_limit,
    keeps_limits,
    live_pool_bytes,
    steps_on,
)
from partitioner.planning.pricing import Step, price
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.search.diagnosis import why_no_plan
from partitioner.planning.search.dispatch import search
from partitioner.planning.search.latency import limited, search_latency, unlimited
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.recombination import Recombiner
from partitioner.planning.search.latency.resources import resources_of
from partitioner.planning.search.work import Work
from tests.partitioner.planning.brute import (
    all_schedules,
    assert_runnable,
    brute_force,
    random_problem,
)
from tests.support import ROOT

NEVER = math.inf


def problem_of(time, reads, *, size=100, weights=None, energy=None, **accelerator):
    """Unit `n` writes tensor `n + 1`, and tensor 0 is the input. A weight takes 100 bytes."""
    count = len(time)
    read = {tensor for tensors in reads for tensor in tensors}
    return Problem(
        devices=[DeviceTerms("cpu", 1.0), DeviceTerms("npu", 10.0, 0.01, **accelerator)],
        host=0,
        members=[(f"op{unit}",) for unit in range(count)],
        time=time,
        energy=energy or time,
        ratios=[()] * count,
        reads=reads,
        writes=[(unit + 1,) for unit in range(count)],
        weights=weights or [()] * count,
        tensor_names=[f"t{tensor}" for tensor in range(count + 1)],
        tensor_bytes=[size] * (count + 1),
        is_output=[tensor not in read for tensor in range(count + 1)],
        poolable=[True] * (count + 1),
        weight_bytes=[100] * count,
    )


def chain_of(time, **keywords):
    return problem_of(time, [(unit,) for unit in range(len(time))], **keywords)


def branches_of(count, **keywords):
    """Each runs on the accelerator, then the host, then the accelerator."""
    reads = [(0 if unit % 3 == 0 else unit,) for unit in range(3 * count)]
    return problem_of([(50.0, 5.0), (1.0, NEVER), (50.0, 5.0)] * count, reads, **keywords)


def devices_of(priced):
    return [step.device for step in priced.steps]


@functools.cache
def small_case(seed):
    rng = random.Random(seed)
    problem = random_problem(seed, limits=seed % 3 > 0)
    options = PlanOptions(objective=rng.choice(["latency", "energy"]), effort=rng.choice([1, 0.01]))
    if rng.random() < 0.3:
        options = replace(options, pool_limit=rng.choice([0, 64, 128, 256, 1200]))
    if rng.random() < 0.3 and (fastest := brute_force(problem, PlanOptions())):
        options = replace(options, deadline_us=fastest.latency_us * rng.choice([0.9, 1, 1.1, 1.4]))
    return problem, options, brute_force(problem, options)


def tightened(problem, kind):
    """Limits that the plan without any would break, if it can."""
    free = search(problem, PlanOptions(effort=0.05)).priced
    if kind == "pool":
        return problem, PlanOptions(pool_limit=live_pool_bytes(problem, free) * 3 // 4)
    if kind == "deadline":
        return problem, PlanOptions(deadline_us=free.latency_us * 1.1)
    devices = [
        replace(terms, memory_bytes=weight_bytes_on(problem, free, device) * 3 // 4)
        if kind == "memory"
        else replace(terms, max_steps=max(1, steps_on(free, device) - 1))
        for device, terms in enumerate(problem.devices)
    ]
    return replace(problem, devices=[problem.devices[0], *devices[1:]]), PlanOptions()


def test_small_graphs_get_the_proven_optimum_in_the_fewest_steps():
    refused = 0
    for seed in range(200):
        problem, options, best = small_case(seed)
        if best is None:
            refused += 1
            with pytest.raises(NoPlan, match=r"no plan exists.*raise the "):
                search(problem, options)
            continue
        outcome = search(problem, options)
        assert_runnable(problem, outcome.priced)
        assert broken_limit(problem, outcome.priced, options) is None
        optimum = pytest.approx(best.cost(options.objective))
        assert outcome.priced.cost(options.objective) == optimum, seed
        assert outcome.lower_bound == optimum, seed
        assert len(outcome.priced.steps) == len(best.steps), seed
    assert 10 < refused < 100


def test_the_methods_for_large_graphs_are_sound_on_small_ones(monkeypatch):
    monkeypatch.setattr(unlimited, "whole_lattice", lambda *_: None)
    monkeypatch.setattr(limited, "whole_lattice", lambda *_: None)
    optimal = solvable = 0
    for seed in range(200):
        problem, options, best = small_case(seed)
        options = replace(options, effort=0.05)
        found, bound = limited.search_latency(problem, options, [])
        if best is None:
            assert found is None
            continue
        solvable += 1
        assert bound <= best.cost(options.objective) + 1e-7, seed
        if found is not None:
            assert_runnable(problem, found)
            assert broken_limit(problem, found, options) is None
            optimal += found.cost(options.objective) <= best.cost(options.objective) + 1e-7
    assert optimal >= 0.95 * solvable


@pytest.mark.parametrize("kind", ["memory", "steps", "pool", "deadline"])
def test_little_effort_never_contradicts_more(kind):
    compared = 0
    for seed in range(6):
        problem = random_problem(seed, units=16, devices=3)
        host_takes_all = [(min(row[0], 60.0), *row[1:]) for row in problem.time]
        energy = [(min(row[0], 60.0), *row[1:]) for row in problem.energy]
        problem, options = tightened(replace(problem, time=host_takes_all, energy=energy), kind)
        quick, thorough = (search(problem, replace(options, effort=e)) for e in (0.005, 0.15))
        for one, other in [(quick, thorough), (thorough, quick)]:
            assert_runnable(problem, one.priced)
            assert broken_limit(problem, one.priced, options) is None
            assert one.lower_bound <= other.priced.cost(options.objective) + 1e-7
        compared += quick.lower_bound < quick.priced.cost(options.objective)
    assert compared


def test_hops_that_cost_more_than_they_save_are_not_made():
    time = [(12.0, 1.0), (1.0, NEVER), (12.0, 1.0), (1.0, NEVER), (12.0, 1.0)]
    assert devices_of(search(chain_of(time), PlanOptions()).priced) == [0]


def test_a_thousand_branches_share_their_launches():
    outcome = search(branches_of(1000), PlanOptions(effort=0.05))
    assert devices_of(outcome.priced) == [1, 0, 1]
    assert outcome.lower_bound > 0.99 * outcome.priced.latency_us


def test_free_steps_are_merged_in_a_graph_too_wide_to_solve_exactly():
    problem = branches_of(40, size=0)
    problem = replace(problem, devices=[DeviceTerms("cpu"), DeviceTerms("npu")])
    assert devices_of(search(problem, PlanOptions()).priced) == [1, 0, 1]


def test_a_shared_weight_counts_once():
    time = [(100.0, 1.0), (1.0, NEVER), (100.0, 1.0), (50.0, 1.0)]
    problem = chain_of(time, weights=[(0,), (), (0,), (1,)], memory_bytes=100)
    assert devices_of(search(problem, PlanOptions()).priced) == [1, 0, 1, 0]


def test_a_long_chain_spends_its_steps_where_they_gain_most():
    gains = random.Random(0).sample(range(100, 1000), 60)
    time = [row for gain in gains for row in [(float(gain), 0.0), (0.0, NEVER)]]
    outcome = search(chain_of(time, size=0, max_steps=7), PlanOptions())
    chosen = [gains[step.units[0] // 2] for step in outcome.priced.steps if step.device]
    assert sorted(chosen) == sorted(gains)[-7:]
    assert outcome.lower_bound == outcome.priced.latency_us


def test_pieces_of_two_schedules_are_joined_to_fill_a_limit():
    time = [row for gain in (30.0, 90.0, 60.0) for row in [(gain, 0.0), (0.0, NEVER)]]
    problem = chain_of(time, size=0, max_steps=2)
    pieces = Recombiner(problem, CostFunction.of(problem, "latency"), resources_of(problem, None))
    for device in (0, 1):
        steps = [Step(0 if unit % 2 else device, [unit]) for unit in range(6)]
        pieces.add(price(problem, steps), Work(1e6))
    assert [step.device for step in pieces.best([0.0], Work(1e6))] == [0, 0, 1, 0, 1, 0]


def test_a_wide_graph_fills_its_memory_with_what_gains_most():
    gains = random.Random(0).sample(range(100, 1000), 200)
    weights = [(unit,) for unit in range(200)]
    time = [(float(gain), 0.0) for gain in gains]
    problem = problem_of(time, [(0,)] * 200, size=0, weights=weights, memory_bytes=5000)
    outcome = search(problem, PlanOptions(effort=0.2))
    assert outcome.priced.latency_us == 11 + sum(sorted(gains)[:150])
    assert outcome.lower_bound > 0.999 * outcome.priced.latency_us


def test_a_deadline_buys_only_as_much_speed_as_it_needs():
    problem = chain_of([(100.0, 50.0)] * 30, energy=[(100.0, 200.0)] * 30, size=0)
    priced = search(problem, PlanOptions(deadline_us=2511)).priced
    assert sum(len(step.units) for step in priced.steps if step.device) == 10
    assert len(priced.steps) == 2


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_plan_names_a_value_of_the_limit_that_is_enough(objective):
    time = [(NEVER, 1.0), (1.0, NEVER), (NEVER, 1.0)]
    weights = [(0,), (), (1,)]
    for problem, pool_limit, advice in [
        (chain_of(time, max_steps=1), None, "the max_steps of npu from 1 to 2$"),
        (chain_of(time, weights=weights, memory_bytes=150), None, "of npu from 150 to 200$"),
        (chain_of(time), 100, "the pool limit from 100 to 256 bytes$"),
        (
            chain_of(time, max_steps=0),
            0,
            "from 0 to 256 bytes and the max_steps of npu from 0 to 2",
        ),
    ]:
        with pytest.raises(NoPlan, match=f"^no plan exists.*{advice}"):
            search(problem, PlanOptions(objective=objective, pool_limit=pool_limit))


def test_the_deadline_that_an_error_offers_can_be_met():
    problem = random_problem(3, units=40, devices=3)
    with pytest.raises(NoPlan, match="no plan exists") as raised:
        search(problem, PlanOptions(deadline_us=1))
    offered = float(re.search(r"from 1 to ([\d.]+) µs", str(raised.value))[1])
    assert search(problem, PlanOptions(deadline_us=offered)).priced.latency_us <= offered


def test_too_few_steps_are_proved_so_in_a_graph_too_wide_to_solve_exactly():
    problem = branches_of(30, max_steps=1)
    pinned = [(NEVER, row[1]) if row[1] < NEVER else row for row in problem.time]
    with pytest.raises(NoPlan, match=r"no plan exists.*max_steps of npu from 1 to 2$"):
        search(replace(problem, time=pinned, energy=pinned), PlanOptions())


def test_a_search_that_gives_up_says_that_a_plan_may_exist():
    problem = branches_of(30)
    pinned = [(NEVER, row[1]) if row[1] < NEVER else row for row in problem.time]
    with pytest.raises(NoPlan, match=r"but one may exist\. Try a higher effort, or raise the pool"):
        search(
            replace(problem, time=pinned, energy=pinned), PlanOptions(pool_limit=64, effort=0.01)
        )
    message = why_no_plan(problem, PlanOptions(), False, lambda *_: None)
    assert message.endswith("may exist. Try a higher effort")


@pytest.mark.parametrize("objective", ["latency", "energy"])
def test_the_least_effort_is_never_worse_than_a_seed(objective):
    problem = random_problem(1, units=120, devices=3)
    options = PlanOptions(objective=objective, effort=1e-6)
    good = search(problem, replace(options, effort=0.1)).priced
    assert search(problem, options).priced.cost(objective) > good.cost(objective)
    for seed in [good, price(problem, baseline_steps(problem, "nnapi", objective))]:
        found = search(problem, options, [seed]).priced
        assert found.cost(objective) <= seed.cost(objective) * (1 + 1e-12)


def test_a_seed_that_breaks_a_limit_is_not_taken():
    problem = chain_of([(100.0, 1.0)], weights=[(0,)], memory_bytes=99)
    seed = price(problem, [Step(1, [0])])
    assert devices_of(search(problem, PlanOptions(), [seed]).priced) == [0]


def test_makespan_is_never_worse_than_the_latency_plan():
    problem = random_problem(2, units=40, devices=3)
    fastest = search(problem, PlanOptions(effort=0.02)).priced
    overlapped = search(problem, PlanOptions(objective="makespan", effort=0.02)).priced
    assert overlapped.makespan_us <= fastest.makespan_us


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_nothing_to_place_is_an_empty_plan(objective):
    outcome = search(chain_of([]), PlanOptions(objective=objective))
    assert (outcome.priced.steps, outcome.lower_bound) == ([], 0)


def test_progress_rises_to_the_end_and_can_cancel():
    problem, options = tightened(random_problem(1, units=80, devices=3), "deadline")
    shares = []
    search(problem, replace(options, effort=0.1, progress=shares.append))
    assert len(shares) > 20
    assert shares == sorted(shares)
    assert shares[0] >= 0
    assert shares[-1] == 1

    def cancel(share):
        if share > 0.1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(problem, replace(options, progress=cancel))


def test_the_quick_check_of_limits_agrees_with_the_one_that_explains():
    for seed in range(40):
        problem, options, _ = small_case(seed)
        for schedule in itertools.islice(all_schedules(problem), 20):
            priced = price(problem, schedule)
            explained = broken_limit(problem, priced, options) is None
            assert keeps_limits(problem, priced, options) == explained


def test_the_plan_does_not_depend_on_the_hash_seed():
    script = (
        "from tests.partitioner.planning.search.test_search import *\n"
        "problem, options = tightened(random_problem(1, units=60, devices=3), 'deadline')\n"
        "print(search(problem, replace(options, effort=0.1)))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=ROOT,
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_a_valid_plan_met_while_looking_for_a_remedy_is_not_thrown_away(monkeypatch):
    def blind_under_limits(problem, options, seeds):
        if options.pool_limit is not None and not seeds:
            return None, 0.0
        return search_latency(problem, options, seeds)

    monkeypatch.setattr("partitioner.planning.search.dispatch.search_latency", blind_under_limits)
    outcome = search(chain_of([(50.0, 5.0)] * 3), PlanOptions(pool_limit=0))
    assert devices_of(outcome.priced) == [1]
