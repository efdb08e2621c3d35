"""The makespan and throughput searches on graphs too large for brute force."""

import itertools
import math
import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import broken_limit, live_pool_bytes, pool_of
from partitioner.planning.pricing import Step, price
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.search.orders import depth_first_order
from partitioner.planning.search.overlap import overlap_bound, search_overlap
from partitioner.planning.search.overlap.intervals import (
    IntervalMapping,
    IntervalTable,
    best_pipeline,
)
from partitioner.planning.search.overlap.list_scheduling import heft_steps, merged_steps
from partitioner.planning.search.overlap.scores import PeriodScorer
from partitioner.planning.search.overlap.tables import Tables
from tests.partitioner.planning.brute import assert_runnable, random_problem
from tests.support import ROOT

either_objective = pytest.mark.parametrize("objective", ["makespan", "throughput"])


def problem_of(times, reads, devices, sizes=None):
    """Unit `n` writes tensor `n + 1` and has a weight of 100 bytes. Tensor 0 is the input."""
    count, read = len(times), {tensor for tensors in reads for tensor in tensors}
    return Problem(
        devices=devices,
        host=0,
        members=[(f"op{unit}",) for unit in range(count)],
        time=times,
        energy=times,
        ratios=[()] * count,
        reads=reads,
        writes=[(unit + 1,) for unit in range(count)],
        weights=[(unit,) for unit in range(count)],
        tensor_names=[f"t{tensor}" for tensor in range(count + 1)],
        tensor_bytes=sizes or [64] * (count + 1),
        is_output=[tensor not in read for tensor in range(count + 1)],
        poolable=[True] * (count + 1),
        weight_bytes=[100] * count,
    )


def alike(count, launch_us=0.0):
    return [DeviceTerms(f"d{index}", launch_us) for index in range(count)]


def chain(times, devices):
    rows = [(float(time),) * len(devices) for time in times]
    return problem_of(rows, [(unit,) for unit in range(len(rows))], devices)


def forks(blocks, branches, length):
    reads = []
    for _ in range(blocks):
        fork, ends = len(reads), []
        for _ in range(branches):
            reads += [(fork,), *((len(reads) + n,) for n in range(1, length))]
            ends.append(len(reads))
        reads.append(tuple(ends))
    return reads


def branchy(blocks=6, branches=3, accelerators=2, **limits):
    rng, reads = random.Random(0), forks(blocks, branches, 3)
    devices = [DeviceTerms(f"npu{n}", 5.0, 0.002, **limits) for n in range(accelerators)]
    times = [
        (time, *(time * rng.uniform(0.2, 0.6) if rng.random() < 0.9 else math.inf for _ in devices))
        for time in (rng.uniform(20, 200) for _ in reads)
    ]
    sizes = [rng.choice([256, 1024, 4096]) for _ in range(len(reads) + 1)]
    return problem_of(times, reads, [DeviceTerms("cpu", 1.0), *devices], sizes)


def on_host(problem):
    return price(problem, [Step(0, range(problem.unit_count))])


def searched(problem, objective, seeds=(), effort=0.2, **keywords):
    options = PlanOptions(objective=objective, effort=effort, **keywords)
    found, bound = search_overlap(problem, options, seeds)
    assert_runnable(problem, found)
    assert broken_limit(problem, found, options) is None
    assert overlap_bound(problem, options) <= found.cost(objective) * (1 + 1e-12)
    return found, bound


def test_a_device_gets_several_pieces_when_one_each_would_not_balance():
    found, bound = searched(chain([1] * 15 + [60] + [1] * 15, alike(2)), "throughput")
    assert (found.period_us, len(found.steps)) == (60, 3)
    assert bound == pytest.approx(60)


def test_equal_layers_that_do_not_divide_evenly_are_proven_optimal():
    found, bound = searched(chain([10] * 31, alike(6, launch_us=1.0)), "throughput")
    assert (found.period_us, len(found.steps)) == (61, 6)
    assert bound == pytest.approx(61)


def test_branches_overlap():
    reads = forks(blocks=5, branches=3, length=2)
    problem = problem_of([(10.0,) * 3] * len(reads), reads, alike(3))
    found, bound = searched(problem, "makespan")
    assert found.makespan_us == pytest.approx(5 * 30) == bound


def test_a_chain_gains_nothing_from_overlap_and_stays_one_step():
    found, bound = searched(chain([10] * 40, alike(3)), "makespan")
    assert (found.makespan_us, len(found.steps)) == (400, 1)
    assert bound == pytest.approx(400)


@either_objective
@pytest.mark.parametrize("limits", [{"memory_bytes": 1000}, {"max_steps": 2}])
def test_limited_devices_are_still_used_and_the_bound_knows_the_limit(objective, limits):
    problem = branchy(**limits)
    found, bound = searched(problem, objective)
    assert found.cost(objective) < 0.8 * on_host(problem).cost(objective)
    assert bound > searched(branchy(), objective)[1]


@either_objective
def test_a_pool_limit_is_kept_without_giving_up_the_accelerators(objective):
    problem = branchy()
    limit = pool_of(problem, searched(problem, objective)[0], objective).size * 2 // 3
    found, _ = searched(problem, objective, pool_limit=limit)
    assert found.cost(objective) < 0.7 * on_host(problem).cost(objective)


@either_objective
def test_weights_that_fit_nowhere_are_proven_not_to(objective):
    problem = chain([1] * 30, [DeviceTerms("only", memory_bytes=2999)])
    assert search_overlap(problem, PlanOptions(objective=objective), []) == (None, math.inf)


@either_objective
def test_memory_that_only_just_suffices_is_shared_out(objective):
    devices = [DeviceTerms(f"d{n}", 1.0 + n, memory_bytes=1000) for n in range(3)]
    found, _ = searched(chain(range(1, 31), devices), objective)
    assert {step.device for step in found.steps} == {0, 1, 2}


@either_objective
def test_a_good_seed_is_never_lost_at_low_effort(objective):
    problem = branchy()
    seed, _ = searched(problem, objective, effort=0.5)
    found, _ = searched(problem, objective, [seed], effort=0.001)
    assert found.cost(objective) <= seed.cost(objective) * (1 + 1e-12)


@either_objective
@pytest.mark.parametrize(("branches", "accelerators"), [(150, 3), (20, 31)])
def test_wide_graphs_and_many_devices_use_them(objective, branches, accelerators):
    problem = branchy(blocks=1, branches=branches, accelerators=accelerators)
    found, _ = searched(problem, objective, effort=0.05)
    assert found.cost(objective) < 0.2 * on_host(problem).cost(objective)


@either_objective
def test_free_operations_and_no_operations(objective):
    found, bound = searched(chain([0] * 30, alike(2)), objective)
    assert (found.cost(objective), len(found.steps), bound) == (0, 1, 0)
    found, bound = searched(chain([], alike(2)), objective)
    assert (len(found.steps), bound) == (0, 0)


@either_objective
def test_progress_rises_to_one_and_can_cancel(objective):
    shares = []
    searched(branchy(), objective, progress=shares.append)
    assert len(shares) > 5 and shares == sorted(shares) and shares[-1] == 1

    def cancel(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        searched(branchy(), objective, progress=cancel)


def test_the_hash_seed_changes_nothing():
    code = (
        "from tests.partitioner.planning.search.test_overlap_schedules import *;"
        "print([searched(branchy(), o) for o in ('makespan', 'throughput')])"
    )
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        text=True,
    )
    assert elsewhere.strip() == str([searched(branchy(), o) for o in ("makespan", "throughput")])


def test_an_interval_table_prices_and_pools_its_steps_as_the_cost_model_does():
    for seed in range(40):
        problem, rng = random_problem(seed, units=12, devices=2), random.Random(seed)
        problem = replace(problem, time=[(1.0, 2.0)] * 12)
        order = depth_first_order(problem, seed % 4)
        table, limited = (
            IntervalTable(Tables(problem), order),
            IntervalTable(Tables(problem, 1100), order),
        )
        mapping = IntervalMapping(
            [0, *sorted(rng.sample(range(1, 12), 3)), 12], rng.choices([0, 1], k=4)
        )
        priced = price(problem, table.steps(mapping))
        assert_runnable(problem, priced)
        spans = list(zip(mapping.devices, itertools.pairwise(mapping.cuts), strict=True))
        times = [table.times[device][span] for device, span in spans]
        assert times == pytest.approx([step.time_us for step in priced.steps])
        barred = any(limited.times[device][span] == math.inf for device, span in spans)
        assert barred == (live_pool_bytes(problem, priced) > 1100)


def test_the_pipeline_is_the_best_of_its_kind():
    for seed in range(20):
        table = IntervalTable(Tables(random_problem(seed, units=7, devices=3)), range(7))
        least = min(
            max(
                table.times[d][span]
                for d, span in zip(devices, itertools.pairwise([0, *cuts, 7]), strict=True)
            )
            for count in range(3)
            for cuts in itertools.combinations(range(1, 7), count)
            for devices in itertools.permutations(range(3), count + 1)
        )
        mapping = best_pipeline(table)
        found = price(table.tables.problem, table.steps(mapping)).period_us if mapping else math.inf
        assert found == pytest.approx(least)


@either_objective
def test_merging_steps_never_costs_more(objective):
    saved = 0
    for seed in range(60):
        problem = random_problem(seed, units=20)
        apart = price(problem, heft_steps(Tables(problem)))
        merged = price(problem, merged_steps(apart, objective == "makespan"))
        assert_runnable(problem, apart)
        assert_runnable(problem, merged)
        assert merged.cost(objective) <= apart.cost(objective) + 1e-9
        saved += len(apart.steps) - len(merged.steps)
    assert saved > 200


@pytest.mark.filterwarnings("error")
def test_loads_many_orders_over_the_period_are_told_from_small_ones_without_a_warning():
    tables = Tables(problem_of([(1e-9,)], [(0,)], [DeviceTerms("cpu")]))
    scorer = PeriodScorer(tables, [0], np.ones(1), 1e-9, 1.0, None)
    small, huge = scorer.signature(np.array([[1e-9, 1e15]]), np.array([[1]]))
    assert 0 < small < huge
