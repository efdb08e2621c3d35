"""If and Loop bodies as nested plans."""

import random
from dataclasses import replace

import numpy as np
import pytest

from partitioner import compile_model, load_model, load_plan, plan_model
from partitioner.errors import BrokenPlan, NoPlan
from partitioner.formats import specialise
from partitioner.plan.options import OBJECTIVES, STRATEGIES, PlanOptions
from partitioner.plan.verifier import verify_plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.planner import make_plan
from tests.support import HOST, assert_same, device, loaded, noise, parse_onnx, system_of, unsplit

NPU = device(ops=["Relu", "Tanh", "MatMul"], launch_us=20)


def op(name, kind, source, cost=1000, **fields):
    return {"name": name, "type": kind, "inputs": [source], "outputs": [f"{name}_out"],
            "cost_us": cost, **fields}  # fmt: skip


def body(*operations):
    return {"operations": list(operations), "outputs": operations[-1]["outputs"]}


def branch(name, then, otherwise, **fields):
    attributes = {"then_branch": then, "else_branch": otherwise}
    return {"name": name, "type": "If", "inputs": ["c"], "outputs": [f"{name}_out"],
            "attributes": attributes, **fields}  # fmt: skip


def loop(name, source, *operations):
    """Five trips. The body reads `<name>_carried`."""
    inputs = [f"{name}_{what}" for what in ("trip", "going", "carried")]
    declared = zip(inputs, ("int64", "bool", "float32"), ([], [], [4, 4]), strict=True)
    inner = {
        "operands": [{"name": n, "dtype": dtype, "shape": shape} for n, dtype, shape in declared],
        "operations": list(operations),
        "inputs": inputs,
        "outputs": [inputs[1], *operations[-1]["outputs"]],
    }
    return {"name": name, "type": "Loop", "inputs": ["five", "", source],
            "outputs": [f"{name}_out"], "attributes": {"body": inner}}  # fmt: skip


def model_of(*operations):
    operands = [
        {"name": "x", "dtype": "float32", "shape": [4, 4]},
        {"name": "c", "dtype": "bool", "shape": []},
        {"name": "five", "dtype": "int64", "shape": [], "data": 5},
        *(
            {"name": n, "dtype": "float32", "shape": [4, 4], "data": np.eye(4).tolist()}
            for n in "vw"
        ),
    ]
    outputs = operations[-1]["outputs"]
    costs = dict(taken_costs(operations))
    document = {"operands": operands, "operations": operations, "inputs": ["x", "c"]}
    return with_costs(load_model(document | {"outputs": outputs}), costs)


def taken_costs(operations):
    """A description cannot state costs within bodies, so they go in after loading."""
    for each in operations:
        if "cost_us" in each:
            yield each["name"], each.pop("cost_us")
        for inner in each.get("attributes", {}).values():
            yield from taken_costs(inner["operations"])


def with_costs(graph, costs):
    operations = []
    for each in graph.operations:
        bodies = {key: with_costs(inner, costs) for key, inner in each.bodies.items()}
        operations.append(replace(each, cost_us=costs.get(each.name), bodies=bodies))
    return replace(graph, operations=tuple(operations))


def one_if(**fields):
    then = body(op("a", "Relu", "x"), op("b", "Neg", "a_out", 100))
    return model_of(branch("if", then, body(op("e", "Tanh", "x", 500)), **fields))


def test_an_if_costs_what_its_dearer_plan_costs():
    plan = plan_model(one_if(), system_of(NPU))
    (step,) = plan.steps
    assert (step.device, list(step.bodies)) == ("cpu", ["then_branch", "else_branch"])
    assert plan.placement == {"if": "cpu", "a": "npu", "b": "cpu", "e": "npu"}
    assert plan.cost == plan.lower_bound == pytest.approx(20 + 100 + 10 + 100)
    assert plan.baselines["host"].cost == pytest.approx(10 + 1 + 1100)
    assert load_plan(plan.to_dict()) == plan


def test_a_loop_pays_its_hops_on_every_trip():
    model = model_of(loop("l", "x", op("a", "Relu", "l_carried", 100)))
    assert plan_model(model, system_of(NPU)).cost == pytest.approx(5 * (20 + 10))
    assert plan_model(model, system_of(NPU | {"launch_us": 95})).steps[0].bodies is None


def test_a_device_that_takes_the_whole_loop_launches_once():
    model = model_of(loop("l", "x", op("a", "Relu", "l_carried", 100)))
    (step,) = plan_model(model, system_of(device(ops=["Loop", "Relu"], launch_us=20))).steps
    assert (step.device, step.bodies) == ("npu", None)


@pytest.mark.parametrize("fields", [{"device": "cpu"}, {"cost_us": 5000}])
def test_a_pinned_or_priced_operation_runs_whole(fields):
    plan = plan_model(one_if(**fields), system_of(NPU))
    assert plan.steps[0].bodies is None
    assert plan.gap == 0


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_baselines_split_nothing_and_their_bound_allows_for_it(strategy):
    plan = plan_model(one_if(), system_of(NPU), strategy=strategy)
    assert plan.steps[0].bodies is None
    assert 0 < plan.lower_bound <= 230


def test_devices_left_out_are_left_out_of_bodies():
    system = system_of(NPU, device("gpu", ["Relu"], launch_us=50))
    plan = make_plan(replace(PlanningContext.new(one_if(), system), excluded=["npu"]))
    assert set(plan.placement.values()) == {"cpu", "gpu"}


def test_a_pin_within_a_body_is_kept_even_at_a_loss():
    system = system_of(NPU | {"launch_us": 5000})
    plan = plan_model(one_if(), system, pins={"e": "npu"})
    assert plan.placement == {"if": "cpu", "a": "cpu", "b": "cpu", "e": "npu"}
    assert "'e', within it, is pinned to npu" in plan.baselines["host"].reason
    with pytest.raises(NoPlan):
        plan_model(one_if(), system, pins={"b": "npu"})


def test_the_dearer_branch_has_first_call_on_the_limits():
    plan = plan_model(one_if(), system_of(NPU | {"max_steps": 1}))
    assert plan.placement == {"if": "cpu", "a": "npu", "b": "cpu", "e": "cpu"}


def test_constants_in_bodies_count_against_memory():
    def product(name, source, weight):
        return op(name, "MatMul", source) | {"inputs": [source, weight]}

    inner = branch("if", body(product("a", "m_out", "v")), body(op("e", "Neg", "m_out", 1)))
    model = model_of(product("m", "x", "w"), inner)
    for memory, on_npu in ((64, 1), (128, 2)):
        plan = plan_model(model, system_of(NPU | {"memory_bytes": memory}))
        assert list(plan.placement.values()).count("npu") == on_npu


def test_a_deadline_is_met_by_bodies_planned_for_speed():
    def speeds(time, energy):
        return {"float32": {"time": time, "energy": energy}}

    system = system_of(
        device("quick", ["Relu", "Tanh"], performance=speeds(0.1, 2)),
        device("frugal", ["Relu", "Tanh"], performance=speeds(2, 0.1)),
    )
    assert plan_model(one_if(), system, objective="energy").placement["a"] == "frugal"
    assert plan_model(one_if(), system, deadline_us=300).placement["a"] == "quick"


def test_assumptions_of_inner_bodies_reach_the_plan():
    inner = branch("inner", body(op("a", "Relu", "x")), body(op("b", "Tanh", "x")))
    plan = plan_model(
        model_of(branch("outer", body(inner), body(op("e", "Neg", "x", 1)))), system_of(NPU)
    )
    assert plan.steps[0].bodies["then_branch"].steps[0].bodies
    assert "If 'inner' costs its dearer branch" in plan.assumptions


def random_operations(rng, source, names, depth):
    operations = []
    for _ in range(rng.randint(1, 3)):
        name, roll = f"n{next(names)}", rng.random()
        if depth and roll < 0.3:
            bodies = [body(*random_operations(rng, source, names, depth - 1)) for _ in range(2)]
            operations.append(branch(name, *bodies))
        elif depth and roll < 0.5:
            inner = random_operations(rng, f"{name}_carried", names, depth - 1)
            operations.append(loop(name, source, *inner))
        else:
            kind, cost = rng.choice(["Relu", "Tanh", "Neg"]), rng.choice([5, 50, 500])
            operations.append(op(name, kind, source, cost))
        source = f"{name}_out"
    return operations


def random_case(seed):
    rng = random.Random(seed)
    operations = random_operations(rng, "x", iter(range(1000)), 2)
    limits = rng.choice([{}, {}, {"max_steps": 2}])
    npu = device(
        ops=["Relu", "Tanh"], launch_us=rng.choice([0, 20, 200]), transfer_gb_s=0.01, **limits
    )
    gpu = device("gpu", ["Relu", "Neg", "If"], launch_us=40, performance={"float32": {"time": 0.4}})
    host = HOST | rng.choice([{}, {}, {"transfer_gb_s": 0.01}, {"max_steps": 6}])
    return model_of(*operations), system_of(npu, gpu, host=host)


@pytest.mark.parametrize("seed", [*range(10), 65])
def test_no_plan_beats_another_plans_bound(seed):
    """Each plan has passed the verifier, so each is a witness against every bound."""
    model, system = random_case(seed)
    plans = []
    for objective in OBJECTIVES:
        for strategy in ("search", "host"):
            plans.append(
                plan_model(model, system, objective=objective, strategy=strategy, effort=0.02)
            )
    for plan in plans:
        least = min(getattr(other.estimate, OBJECTIVES[plan.objective]) for other in plans)
        assert plan.lower_bound <= least * (1 + 1e-9)
        assert plan.cost <= plan.baselines["host"].cost
    fastest, _, overlapping = plans[:3]
    assert overlapping.cost <= fastest.estimate.makespan_us * (1 + 1e-9)


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (lambda inner: inner["steps"][1].update(device="npu"), "then_branch of 'if': npu refuses"),
        (lambda inner: inner["steps"].pop(), "'b' is in no step"),
        (lambda inner: inner["pool"]["temporaries"][0].update(offset=64), "outside the pool"),
        (lambda inner: inner["estimate"].update(period_us=1), "period_us is"),
    ],
)
def test_the_verifier_checks_nested_plans(tamper, complaint):
    graph, system = specialise(one_if()), system_of(NPU)
    context = PlanningContext(graph, graph, system, PlanOptions())
    document = make_plan(context).to_dict()
    tamper(document["steps"][0]["bodies"]["then_branch"])
    with pytest.raises(BrokenPlan, match=complaint):
        verify_plan(load_plan(document), graph, context.costs, context.refusals)


def test_many_ifs_and_deep_nesting_are_all_split():
    operations, source = [], "x"
    for index in range(60):
        then, otherwise = op(f"a{index}", "Relu", source), op(f"b{index}", "Tanh", source)
        operations.append(branch(f"if{index}", body(then), body(otherwise)))
        source = f"if{index}_out"
    deep = op("core", "Relu", source)
    for index in range(12):
        deep = branch(f"deep{index}", body(deep), body(op(f"e{index}", "Neg", source, 1)))
    plan = plan_model(model_of(*operations, deep), system_of(NPU))
    assert plan.cost == plan.lower_bound == pytest.approx(61 * 120)


def test_quantised_groups_in_a_body_stay_whole_and_run():
    model = parse_onnx(
        """g (uint8[256, 256] q, bool c) => (uint8[256, 256] y) {
            y = If(c) <
                then_branch = t () => (uint8[256, 256] z) {
                    f = DequantizeLinear(q, s)
                    a = Sigmoid(f)
                    b = Tanh(f)
                    qa = QuantizeLinear(a, s)
                    qb = QuantizeLinear(b, s)
                    z = Max(qa, qb)
                },
                else_branch = e () => (uint8[256, 256] same) { same = Identity(q) }>
        }""",
        s=np.float32(0.01),
    )
    quantised = {"quant8": {"time": 0.1}}
    dsp = device("dsp", ["DequantizeLinear", "Sigmoid", "QuantizeLinear"], performance=quantised)
    inputs = {"q": (noise(256, 256) * 99 + 100).astype(np.uint8), "c": np.array(True)}
    compiled = compile_model(loaded(model), system_of(dsp))
    inner = compiled.plan.steps[0].bodies["then_branch"]
    assert [len(step.operations) for step in inner.steps if step.device == "dsp"] == [3]
    assert len(inner.copies) == 1
    assert_same(compiled.run(inputs), unsplit(model, inputs))
    whole = compile_model(loaded(model), system_of(dsp), strategy="host")
    assert_same(whole.run(inputs), unsplit(model, inputs))
