import numpy as np
import pytest

from partitioner import load_plan, plan_model
from partitioner.costs.system_costs import SystemCosts
from partitioner.errors import BrokenPlan, InvalidInput, NoPlan
from partitioner.formats import specialise
from partitioner.plan.verifier import verify_plan
from tests.support import chain, device, loaded, parse_onnx, system_of


def rated(name, time, energy=1, **classes):
    return device(name, performance={"float32": {"time": time, "energy": energy}, **classes})


def placed(*devices, model=None, **keywords):
    plan = plan_model(loaded(model or chain(["Relu"])), system_of(*devices), **keywords)
    return [step.device for step in plan.steps]


def test_nnapi_takes_the_lowest_ratio_and_the_first_of_a_tie():
    assert placed(rated("a", 0.5), rated("b", 0.2), rated("c", 0.2), strategy="nnapi") == ["b"]
    assert placed(rated("a", 1), strategy="nnapi") == ["cpu"]
    assert placed(rated("a", 3), strategy="nnapi", pins={"o0": "a"}) == ["a"]
    override = rated("b", 0.9) | {"op_performance": {"Relu": {"time": 0.1}}}
    assert placed(rated("a", 0.5), override, strategy="nnapi") == ["b"]


def test_preferences_are_aliases():
    devices = rated("quick", 0.1, 0.9), rated("frugal", 0.9, 0.1)
    assert placed(*devices, strategy="nnapi", objective="low-power") == ["frugal"]
    assert placed(*devices, strategy="nnapi", objective="sustained-speed") == ["quick"]
    assert (
        plan_model(loaded(chain(["Relu"])), system_of(), objective="low-power").objective
        == "energy"
    )


def test_the_three_performance_classes():
    devices = rated("a", 0.3), rated("b", 0.5, relaxed={"time": 0.1}, quant8={"time": 0.9})
    assert placed(*devices, strategy="nnapi") == ["a"]
    assert placed(*devices, strategy="nnapi", relaxed=True) == ["b"]
    integers = parse_onnx("g (int32[2] x) => (int32[2] y) { y = Neg(x) }")
    assert placed(*devices, strategy="priority", model=integers) == ["b"]
    where = parse_onnx("g (bool[2] c, float[2] x) => (float[2] y) { y = Where(c, x, x) }")
    assert placed(*devices, strategy="priority", model=where) == ["a"]


def test_the_host_drains_first_then_devices_from_the_last_listed():
    model = parse_onnx(
        """g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
        a = Relu(x) b = Neg(x) c = Abs(x) }"""
    )
    devices = device("first", ["Relu"]), device("last", ["Neg"])
    assert placed(*devices, strategy="priority", model=model) == ["cpu", "last", "first"]


def test_a_baseline_that_breaks_a_limit_is_infeasible():
    model, npu = chain(["Relu", "Neg", "Relu"]), device(ops=["Relu"], max_steps=1)
    baseline = plan_model(loaded(model), system_of(npu)).baselines["nnapi"]
    assert (baseline.feasible, baseline.steps) == (False, 3)
    with pytest.raises(NoPlan, match="max_steps of 1"):
        placed(npu, model=model, strategy="nnapi")
    with pytest.raises(NoPlan, match="'o0' cannot run on the host"):
        placed(npu, model=model, strategy="host", pins={"o0": "npu"})
    with pytest.raises(InvalidInput, match="no operation 'o7'"):
        placed(npu, model=model, pins={"o7": "npu"})


def test_host_time_follows_flops_and_bytes():
    def estimate(text, **constants):
        plan = plan_model(loaded(parse_onnx(text, **constants)), system_of())
        return plan.steps[0].estimate.compute_us, plan.steps[0].peak_bytes

    product = "g (float[500, 500] x) => (float[500, 500] y) { y = MatMul(x, x) }"
    assert estimate(product) == (1 + 2 * 500**3 / 50e3, 2 * 10**6)
    lookup = "g (int64[1] i) => (float[1, 100] y) { y = Gather(table, i) }"
    assert estimate(lookup, table=np.ones((9000, 100), "f4"))[0] == pytest.approx(1 + 800 / 10e3)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda plan: plan["steps"].pop(), "in no step"),
        (lambda plan: plan["steps"][1]["operations"].append("o0"), "placed twice"),
        (lambda plan: plan["steps"][0].update(operations=["o1"]), "before it is written"),
        (lambda plan: plan["steps"][1].update(temps_as_inputs=[]), "temps_as_inputs should be"),
        (lambda plan: plan["steps"][1].update(depends_on=[]), "depends_on should be"),
        (lambda plan: plan["pool"]["temporaries"][0].update(offset=1), "not aligned"),
        (lambda plan: plan["pool"].update(size=64), "outside the pool"),
        (lambda plan: [slot.update(offset=0) for slot in plan["pool"]["temporaries"]], "overlaps"),
        (lambda plan: plan["estimate"].update(energy=1), "energy is"),
        (lambda plan: plan.update(lower_bound=1e9), "exceeds the cost"),
        (lambda plan: plan.update(kind="simple"), "is not simple"),
    ],
)
def test_the_verifier_catches(tamper, message):
    graph, system = loaded(chain(["Relu", "Neg", "Relu"])), system_of(device(ops=["Relu"]))
    document = plan_model(graph, system, strategy="nnapi").to_dict()
    verify_plan(
        load_plan(document), specialise(graph), SystemCosts(system, False), lambda _: [{}, {}]
    )
    tamper(document)
    with pytest.raises(BrokenPlan, match=message):
        verify_plan(
            load_plan(document), specialise(graph), SystemCosts(system, False), lambda _: [{}, {}]
        )
