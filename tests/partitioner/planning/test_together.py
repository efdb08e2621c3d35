"""Several models, planned so that all fit each device at once."""

import itertools
import random

import numpy as np
import pytest

from hetplan import Runtime, Tenant, compile_model, load_model, load_plan, plan_model, plan_models
from hetplan.errors import InvalidInput, NoPlan
from partitioner.plan.options import OBJECTIVES
from partitioner.planning import PlanningContext
from partitioner.planning.activations import peak_of
from partitioner.planning.control_flow.scope import build_scope
from partitioner.planning.pricing import price
from tests.partitioner.planning.brute import all_schedules
from tests.partitioner.planning.test_capacity import ROWS, WEIGHT, layers
from tests.partitioner.runtime.devices.test_runtime import Metered
from tests.partitioner.runtime.drivers import scripted_system
from tests.support import HOST, assert_same, device, loaded, noise, parse_onnx, system_of, unsplit

SIZES = (4, 8, 12, 16, 24)


def priced_model(rng, name):
    """Three operations, whose weights are drawn from five that other models may have too."""
    picks = [rng.randrange(len(SIZES)) for _ in range(3)]
    operands = [
        {"name": f"t{n}", "dtype": "float32", "shape": [rng.choice(SIZES)]} for n in range(4)
    ]
    operands += [
        {
            "name": f"{name}{pick}",
            "dtype": "float32",
            "shape": [SIZES[pick]],
            "data": [1] * SIZES[pick],
        }
        for pick in sorted(set(picks))
    ]
    operations = [
        {
            "type": "Add",
            "inputs": [f"t{n}", f"t{rng.randint(0, n)}", f"{name}{pick}"],
            "outputs": [f"t{n + 1}"],
            "cost_us": rng.randint(5, 100),
        }
        for n, pick in enumerate(picks)
    ]
    return load_model(
        {"operands": operands, "operations": operations, "inputs": ["t0"], "outputs": ["t3"]}
    )


def every_plan(model, system, objective, factor):
    """Each as its loads, and its weights' sizes, which tell them apart, and peak on the npu."""
    problem = build_scope(PlanningContext.new(model, system)).problem
    for schedule in all_schedules(problem):
        priced, on_npu = price(problem, schedule), [units for d, units in schedule if d == 1]
        loads = [sum(s.time_us for s in priced.steps if s.device == d) for d in range(2)]
        yield (
            factor * np.array(loads if objective == "throughput" else [priced.cost(objective)]),
            {
                problem.weight_bytes[w]
                for units in on_npu
                for u in units
                for w in problem.weights[u]
            },
            max((peak_of(problem, units) for units in on_npu), default=0),
        )


def against_brute_force(seed, objective):
    """The plans' cost and bound, and the least cost of any."""
    rng = random.Random(seed)
    models, factors = [priced_model(rng, name) for name in "ab"], [rng.choice([1, 1, 4]), 1]
    limit, size = rng.choice([("memory_bytes", 0), ("capacity_bytes", 100)])
    size += rng.randint(30, 200)
    system = system_of(device(launch_us=rng.choice([0, 8]), transfer_gb_s=0.02, **{limit: size}))
    options = [
        list(every_plan(m, system, objective, f)) for m, f in zip(models, factors, strict=True)
    ]
    least = min(
        max(a[0] + b[0])
        for a, b in itertools.product(*options)
        if sum(a[1] | b[1]) + max(a[2], b[2]) * (limit == "capacity_bytes") <= size
    )
    key = "rate" if objective == "throughput" else "weight"
    tenants = [Tenant(m, **{key: f}) for m, f in zip(models, factors, strict=True)]
    joint = plan_models(tenants, system, objective=objective)[0].together
    return joint.cost, joint.lower_bound, least


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_small_models_against_brute_force(objective):
    for seed in range(8):
        cost, bound, least = against_brute_force(seed, objective)
        assert cost == pytest.approx(least), seed
        assert bound <= least * (1 + 1e-9), seed


def head_on_trunk(seed, names="uw"):
    """Two layers. The first is the same in every model, whatever it is called."""
    trunk, head = names
    body = f"t = MatMul(x, {trunk}) y = MatMul(t, {head})"
    weights = {trunk: noise(64, 64), head: noise(64, 64, seed=seed)}
    return parse_onnx(f"m{seed} (float[48, 64] x) => (float[48, 64] y) {{ {body} }}", **weights)


def on_npu(plans):
    return [list(plan.placement.values()).count("npu") for plan in plans]


def test_equal_weights_count_once_and_equal_names_do_not():
    models = [head_on_trunk(1), head_on_trunk(2, "wu")]
    for weights, placed in ((3, 4), (2, 3), (1, 2)):
        system = system_of(device(memory_bytes=weights * WEIGHT))
        plans = plan_models(list(map(loaded, models)), system)
        joint = plans[1].together
        assert (sum(on_npu(plans)), joint.shared_bytes) == (placed, WEIGHT)
        assert joint.memory["npu"].constant_bytes == weights * WEIGHT
        assert joint.cost == pytest.approx(sum(plan.cost for plan in plans))
        assert "of all the models on npu" in plans[0].warnings[0]
    for model, plan in zip(models, plans, strict=True):
        compiled = compile_model(loaded(model), system, plan=load_plan(plan.to_dict()))
        assert_same(compiled.run({"x": noise(48, 64)}), unsplit(model, {"x": noise(48, 64)}))


@pytest.mark.parametrize(
    "limit", [{"memory_bytes": 4 * WEIGHT}, {"capacity_bytes": 4 * WEIGHT + 2 * ROWS}]
)
def test_they_run_side_by_side_without_evicting_each_other(limit, caplog):
    npu, runtime, inputs = Metered(**limit), Runtime(), {"x": noise(48, 64)}
    models = [head_on_trunk(1), head_on_trunk(2, "wu"), head_on_trunk(3)]
    graphs, system = list(map(loaded, models)), scripted_system(npu)
    compiled = [
        compile_model(
            graph, system, plan=load_plan(plan.to_dict()), runtime=runtime, fallback=False
        )
        for graph, plan in zip(graphs, plan_models(graphs, system), strict=True)
    ]
    for each, model in [*zip(compiled, models, strict=True)] * 2:
        assert_same(each.run(inputs), unsplit(model, inputs))
    assert on_npu(each.plan for each in compiled) == [2, 2, 2]
    assert (len(npu.prepared), npu.closed, caplog.text) == (3, 0, "")


def test_the_memory_goes_to_the_model_that_counts_most():
    graphs = [loaded(layers()), loaded(parse_onnx(
        "m (float[48, 64] x) => (float[48, 64] y) { y = MatMul(x, w) }", w=noise(64, 64, seed=9)
    ))]  # fmt: skip
    system = system_of(device(memory_bytes=WEIGHT))
    for weights, placed in (((9, 1), [1, 0]), ((1, 9), [0, 1])):
        tenants = [Tenant(graph, weight=w) for graph, w in zip(graphs, weights, strict=True)]
        assert on_npu(plan_models(tenants, system)) == placed


def test_models_add_up_their_state_but_take_turns_with_their_activations():
    body = "y = MatMul(x, u) new = Add(old, y)"
    model = loaded(layers(body, ", float[48, 64] old", ", float[48, 64] new"))
    plans = plan_models([model] * 2, system_of(device(capacity_bytes=10**6)), state={"old": "new"})
    held = plans[0].together.memory["npu"]
    assert (held.constant_bytes, held.state_bytes) == (WEIGHT, 4 * ROWS)
    system = system_of(device(capacity_bytes=held.total_bytes - 1))
    tight = plan_models([model] * 2, system, state={"old": "new"})[0].together.memory["npu"]
    assert (tight.state_bytes, tight.activation_bytes) == (2 * ROWS, 2 * ROWS)


def test_nested_plans_and_each_models_own_limits_are_kept():
    branch = "t () => (float[48, 64] r) { a = MatMul(x, u) b = MatMul(a, v) r = MatMul(b, w) }"
    other = "e () => (float[48, 64] s) { s = Neg(x) }"
    nested = layers(f"y = If(c) <then_branch = {branch}, else_branch = {other}>", ", bool c")
    pinned = Tenant(loaded(head_on_trunk(7)), pins={"MatMul_1": "npu"}, pool_limit=0)
    system = system_of(device(ops=["MatMul"], memory_bytes=3 * WEIGHT, max_steps=1))
    plans = plan_models([loaded(nested), pinned], system)
    assert plans[0].steps[0].bodies
    assert on_npu(plans) == [2, 2]
    assert plans[0].together.memory["npu"].constant_bytes == 3 * WEIGHT


def test_models_that_fit_anyway_keep_the_plans_that_they_have_alone():
    graphs, system, seen = [loaded(layers()), loaded(head_on_trunk(7))], system_of(device()), []
    plans = plan_models(graphs, system, progress=seen.append)
    assert [p.model_copy(update={"together": None}) for p in plans] == [
        plan_model(graph, system) for graph in graphs
    ]
    assert seen == sorted(seen)
    assert seen[-1] == 1


def test_models_that_cannot_fit_together_say_what_to_raise():
    graphs = [loaded(head_on_trunk(seed)) for seed in (1, 2)]
    system = system_of(host=HOST | {"memory_bytes": 2 * WEIGHT})
    with pytest.raises(NoPlan, match=f"no plan exists.*memory_bytes of cpu .* to {3 * WEIGHT}"):
        plan_models(graphs, system)
    with pytest.raises(NoPlan, match=f"host strategy.*cpu holds {3 * WEIGHT} bytes of constants"):
        plan_models(graphs, system, strategy="host")


@pytest.mark.parametrize(
    ("own", "objective", "fault"),
    [
        ({"rate": 3}, "latency", "goes by each model's weight"),
        ({"weight": 3}, "throughput", "goes by each model's rate"),
        ({"weight": 0}, "latency", "weight must be from"),
        ({"weight": float("nan")}, "latency", "weight must be from"),
        ({"deadline_us": 9}, "latency", "give that objective for all"),
        ({"shapes": {"z": (1,)}}, "latency", "'z'"),
        ({"system": system_of(device("other"))}, "latency", "only by measured costs"),
    ],
)
def test_a_wrong_option_names_its_model(own, objective, fault):
    graph = loaded(layers())
    with pytest.raises(InvalidInput, match=rf"model 2 \(m\): .*{fault}"):
        plan_models([graph, Tenant(graph, **own)], system_of(), objective=objective)
