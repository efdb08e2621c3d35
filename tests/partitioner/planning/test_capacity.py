"""`capacity_bytes` caps constants, state and the largest step's activations together."""

import json
import random
from dataclasses import replace

import pytest

from hetplan import advise, compile_model, explain, load_plan, plan_model
from hetplan.errors import BrokenPlan, NoPlan
from partitioner.plan.options import OBJECTIVES, PlanOptions
from partitioner.plan.verifier import verify_plan
from partitioner.planning import PlanningContext
from partitioner.planning.activations import peak_of
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import price
from partitioner.planning.search.bounds import lower_bound
from partitioner.planning.search.capacity.recutting import cut_within
from partitioner.planning.search.dispatch import best_schedule
from partitioner.planning.search.latency.cost_function import CostFunction
from tests.partitioner.planning.brute import (
    all_schedules,
    assert_runnable,
    brute_force,
    random_problem,
    with_capacities,
)
from tests.support import (
    HOST,
    assert_same,
    device,
    hetplan,
    loaded,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

WEIGHT, ROWS = 64 * 64 * 4, 48 * 64 * 4
LAYERS = "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)"


def layers(body=LAYERS, inputs="", outputs="", rows=48):
    weights = {name: noise(64, 64, seed=seed) for seed, name in enumerate("uvw")}
    x, y = f"float[{rows}, 64] x{inputs}", f"float[{rows}, 64] y{outputs}"
    return parse_onnx(f"m ({x}) => ({y}) {{ {body} }}", **weights)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_small_problems_against_brute_force(objective):
    options, solved, optimal = PlanOptions(objective=objective), 0, 0
    for seed in range(50):
        problem = with_capacities(random_problem(seed, 4, 2, limits=seed % 4 == 0), seed)
        best, (found, bound) = brute_force(problem, options), best_schedule(problem, options)
        if found:
            assert_runnable(problem, found)
            assert broken_limit(problem, found, options) is None
        if best:
            least = best.cost(objective) * (1 + 1e-9) + 1e-9
            assert max(bound, lower_bound(problem, options)) <= least, seed
            solved, optimal = solved + 1, optimal + (found.cost(objective) <= least)
    assert optimal >= solved - 1 > 25


def test_an_order_is_cut_in_the_cheapest_way_that_fits():
    for seed in range(40):
        problem, rng = random_problem(seed, 4, 2), random.Random(seed)
        order, rooms = list(range(4)), {device: rng.randint(200, 2500) for device in range(2)}
        costs = [
            price(problem, steps).latency_us
            for steps in all_schedules(problem)
            if [unit for step in steps for unit in step.units] == order
            and all(peak_of(problem, units) <= rooms[device] for device, units in steps)
        ]
        cut = cut_within(problem, CostFunction.of(problem, "latency"), order, rooms)
        assert (price(problem, cut).latency_us if cut else None) == pytest.approx(
            min(costs, default=None)
        )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_activations_take_the_room_of_a_weight(objective):
    model, size = layers(), 2 * WEIGHT + 2 * ROWS
    with compile_model(
        loaded(model), system_of(device(capacity_bytes=size)), objective=objective, fallback=False
    ) as compiled:
        held, inputs = compiled.plan.memory["npu"], {"x": noise(48, 64)}
        assert_same(compiled.run(inputs), unsplit(model, inputs))
    assert (held.constant_bytes, held.activation_bytes) == (2 * WEIGHT, 2 * ROWS)
    assert held.total_bytes == held.capacity_bytes == size
    assert compiled.plan.warnings is None
    assert f"over its capacity_bytes of {size}" in compiled.plan.baselines["nnapi"].reason


def test_a_step_is_cut_where_that_lowers_its_peak():
    model = loaded(layers("a = Sin(x) b = Cos(a) c = Tanh(b) d = Exp(c) y = Add(d, x)"))
    model_with_side_input = loaded(
        layers("a = Sin(x) b = Cos(a) c = Add(a, b) y = Add(c, z)", ", float[48, 64] z")
    )
    for each, steps in ((model, 1), (model_with_side_input, 2)):
        plan = plan_model(each, system_of(device(launch_us=0.1, capacity_bytes=3 * ROWS)))
        assert [step.device for step in plan.steps] == ["npu"] * steps


def test_state_counts_against_the_capacity_and_not_against_memory_bytes():
    body = LAYERS + " new = Add(old, b)"
    model = loaded(layers(body, ", float[48, 64] old", ", float[48, 64] new"))
    size = 3 * WEIGHT + 2 * ROWS + 2 * ROWS

    def held(**limits):
        return plan_model(model, system_of(device(**limits)), state={"old": "new"}).memory["npu"]

    roomy = held(memory_bytes=3 * WEIGHT, capacity_bytes=size)
    assert (roomy.state_bytes, roomy.total_bytes) == (2 * ROWS, size)
    tight = held(memory_bytes=3 * WEIGHT, capacity_bytes=size - 1)
    assert (tight.constant_bytes, tight.state_bytes) == (3 * WEIGHT, 0)


@pytest.mark.parametrize("shares", [False, True])
def test_weights_count_once_for_each_listed_size_unless_they_are_shared(shares):
    system = system_of(device(memory_bytes=4 * WEIGHT, constraints={"static_shapes": True}))
    system.driver("npu").shares_weights_across_sizes = shares
    plan = plan_model(loaded(layers(rows="n")), system, shapes={"x": ("32/48", 64)})
    assert list(plan.placement.values()).count("npu") == (3 if shares else 2)
    assert plan.memory["npu"].constant_bytes == (3 if shares else 4) * WEIGHT


@pytest.mark.parametrize("takes_the_if", [False, True])
def test_what_is_live_in_a_body_counts_whether_it_is_whole_or_split(takes_the_if):
    branch = "t () => (float[48, 64] r) { a = MatMul(x, u) b = MatMul(a, v) r = MatMul(b, w) }"
    other = "e () => (float[48, 64] s) { s = Neg(x) }"
    model = loaded(layers(f"y = If(c) <then_branch = {branch}, else_branch = {other}>", ", bool c"))
    ops = ["MatMul", "Neg", *["If"] * takes_the_if]
    roomy = plan_model(
        model, system_of(device(ops=ops)), strategy="priority" if takes_the_if else "search"
    )
    assert (roomy.steps[0].bodies is None) == takes_the_if
    assert roomy.memory["npu"].activation_bytes >= (3 if takes_the_if else 2) * ROWS
    size = 3 * WEIGHT + 2 * ROWS - 1
    plan = plan_model(model, system_of(device(ops=ops, capacity_bytes=size)))
    assert plan.steps[0].bodies
    assert plan.memory["npu"].total_bytes == 2 * WEIGHT + 2 * ROWS


def test_no_plan_names_the_capacity_that_would_do():
    system = system_of(host=HOST | {"capacity_bytes": 3 * WEIGHT})
    needed = 3 * WEIGHT + 2 * ROWS
    with pytest.raises(NoPlan, match=f"no plan exists.*need {needed} bytes.*of cpu .* to {needed}"):
        plan_model(loaded(layers()), system)
    with pytest.raises(NoPlan, match=r"host strategy gives no valid plan: .*capacity_bytes"):
        plan_model(loaded(layers()), system, strategy="host")


def test_the_verifier_does_its_own_sums():
    model, system = loaded(layers()), system_of(device(capacity_bytes=10**6))
    plan = plan_model(model, system)
    small = replace(system, overrides={"npu": {"capacity_bytes": 3 * WEIGHT}})
    context = PlanningContext.new(model, small)
    understated = plan.to_dict()
    understated["steps"][0]["peak_bytes"] = 0
    for each, fault in ((plan, "over its capacity_bytes"), (load_plan(understated), "peak_bytes")):
        with pytest.raises(BrokenPlan, match=fault):
            verify_plan(each, context.graph, context.costs, context.refusals)


def test_explain_and_advise_know_the_capacity():
    model, system = loaded(layers()), system_of(device(capacity_bytes=2 * WEIGHT + 2 * ROWS))
    plan = plan_model(model, system)
    [left_out] = [each for each in explain(model, system, plan).operations if each.device == "cpu"]
    [alternative] = left_out.alternatives
    assert alternative.verdict == "over_limit"
    assert f"would hold {3 * WEIGHT + 2 * ROWS:,} bytes" in alternative.reason
    [raised] = [each for each in advise(model, system, plan).suggestions if each.kind == "capacity"]
    assert f"to {3 * WEIGHT + 2 * ROWS:,} bytes" in raised.model_dump_json()


def test_a_plan_warns_when_only_its_weights_fit(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(layers().SerializeToString())
    for size, warns in ((3 * WEIGHT, True), (3 * WEIGHT + 2 * ROWS, False)):
        document = {"name": "board", "host": "cpu", "devices": [HOST, device(memory_bytes=size)]}
        (system := tmp_path / "s.json").write_text(json.dumps(document))
        report = hetplan("plan", model, "--system", system).out
        plan = json.loads(hetplan("plan", model, "--system", system, "--json").out)
        warning = f"but with activations it holds {3 * WEIGHT + 2 * ROWS:,}"
        assert (warning in report) == (warning in str(plan.get("warnings"))) == warns
        assert ["npu", "48.0", "KiB", "24.0", "KiB", "72.0", "KiB"] in [
            line.split()[:7] for line in report.splitlines()
        ]
