"""Graphs that have broken other partitioners."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from partitioner import PreparedCache, compile_model, plan_model
from tests.partitioner.runtime.random_models import random_model
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit


def split(model, inputs, *devices, **keywords):
    """Compile, and check that the plan gives the unsplit answer with no fallback."""
    keywords.setdefault("strategy", "nnapi")
    compiled = compile_model(loaded(model), system_of(*devices), fallback=False, **keywords)
    for _ in range(2):
        assert_same(compiled.run(inputs), unsplit(model, inputs))
    return compiled


def devices_of(compiled):
    return [step.device for step in compiled.plan.steps]


def test_hops_that_cost_more_than_they_save_are_not_taken():
    model, inputs = chain(["Relu", "Neg", "Relu", "Neg", "Relu"]), {"x": noise(2, 8)}
    npu = device(ops=["Relu"], launch_us=50)
    assert len(split(model, inputs, npu).plan.steps) == 5
    assert devices_of(split(model, inputs, npu, strategy="search")) == ["cpu"]


SHAPE_ARITHMETIC = """g (float[n, 3, 4] x) => (float[?, ?] y) {
    s = Shape(x)  tail = Gather(s, axes)  area = ReduceProd(tail)
    target = Concat<axis=0>(minus_one, area)  y = Reshape(x, target) }"""


@pytest.mark.parametrize("shapes", [{"x": (2, 3, 4)}, None])
def test_no_hop_for_a_few_integers(shapes):
    model = parse_onnx(SHAPE_ARITHMETIC, axes=[1, 2], minus_one=[-1])
    npu = device(ops=["Shape", "Gather", "Concat", "Reshape"], launch_us=5)
    compiled = split(model, {"x": noise(2, 3, 4)}, npu, strategy="search", shapes=shapes)
    assert len(compiled.plan.steps) == 1
    assert len(compiled.plan.folded) == (4 if shapes else 0)


@pytest.mark.parametrize("strategy", ["nnapi", "priority", "search"])
def test_steps_never_form_a_cycle(strategy):
    skip = parse_onnx("g (float[4] x) => (float[4] y) { a = Relu(x) b = Neg(a) y = Add(a, b) }")
    split(skip, {"x": noise(4)}, device(ops=["Relu", "Add"]), strategy=strategy)
    crossed = parse_onnx("""g (float[4] x) => (float[4] y, float[4] z) {
        a = Relu(x) y = Neg(a) b = Neg(x) z = Relu(b) }""")
    two = device("a", ["Relu"]), device("b", ["Neg"])
    split(crossed, {"x": noise(4)}, *two, strategy=strategy)


def test_an_output_that_a_later_step_reads_comes_back_intact():
    model = parse_onnx(
        "g (float[9] x, float[9] y) => (float[9] t, float[9] u) { t = Add(x, y) u = Relu(t) }"
    )
    compiled = split(model, {"x": noise(9), "y": noise(9, seed=1)}, device(ops=["Add"]))
    assert compiled.plan.steps[1].outputs_as_inputs == ["t"]


def test_outputs_that_are_inputs_constants_or_repeated():
    model = parse_onnx(
        """g (float[3] x, float[1] unused) => (float[3] x, float[3] w, float[3] y, float[3] y) {
        y = Relu(x) }""",
        w=noise(3, seed=2),
    )
    inputs = {"x": noise(3), "unused": noise(1)}
    compiled = split(model, inputs, device())
    outputs = compiled.run(inputs)
    outputs["x"].fill(7), outputs["w"].fill(7)
    assert_same(compiled.run(inputs), unsplit(model, {"x": noise(3), "unused": noise(1)}))


def test_a_model_without_operations_has_an_empty_plan():
    compiled = split(parse_onnx("g (float[3] x) => (float[3] x) {}"), {"x": noise(3)}, device())
    assert compiled.plan.kind == "empty"
    assert compiled.controller({"x": noise(3)}).done


def test_a_slot_takes_its_own_outputs_size_and_dtype():
    model = parse_onnx(
        "g (float[2, 9] x) => (int64[2, 3] y) { v, i = TopK(x, k) y = Neg(i) }", k=[3]
    )
    (slot,) = split(model, {"x": noise(2, 9)}, device(ops=["TopK"])).plan.pool.temporaries
    assert (slot.name, slot.dtype, slot.size) == ("i", "int64", 48)


CAPTURES = """g (float[4] x, bool c) => (float[4] y) {
    t = Relu(x)
    y = If(c) <
        then_branch = a () => (float[4] p) {
            p = If(c) <then_branch = aa () => (float[4] q) { q = Neg(t) },
                       else_branch = ab () => (float[4] r) { r = Abs(x) }> },
        else_branch = b () => (float[4] s) { s = Exp(t) }> }"""
SHADOWING = """g (float[4] x, bool c) => (float[4] y) {
    t = Relu(x)  u = Relu(t)  start = Neg(x)
    y = Loop(n, c, start) <body = b (int64 i, bool go, float[4] t) => (bool more, float[4] sum) {
        more = Identity(go)  sum = Add(t, u) }> }"""


@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize(("text", "crossing"), [(CAPTURES, ["t"]), (SHADOWING, ["u"])])
def test_captured_values_cross_like_any_input(text, crossing, condition):
    inputs = {"x": noise(4), "c": np.array(condition)}
    plan = split(parse_onnx(text, n=3), inputs, device(ops=["Relu"])).plan
    assert [step.temps_as_outputs for step in plan.steps if step.device == "npu"] == [crossing]


QUANTISED = """g (float[1, 2, 4, 4] x) => (uint8[1, 2, 4, 4] y, float[1, 2, 4, 4] z) {
    a = Relu(x)  q = QuantizeLinear(a, scale, zero)
    [dq] d = DequantizeLinear(q, scale, zero)  [dqw] wf = DequantizeLinear(w, scale, zero)
    [conv] c = Conv(d, wf)  [quant] y = QuantizeLinear(c, scale, zero)  [neg] z = Neg(d) }"""


@pytest.mark.parametrize("strategy", ["nnapi", "priority", "search"])
def test_a_quantised_group_stays_whole_on_a_device_that_takes_every_member(strategy):
    weights = np.arange(4, dtype=np.uint8).reshape(2, 2, 1, 1)
    model = parse_onnx(QUANTISED, scale=np.float32(0.125), zero=np.uint8(0), w=weights)
    partial = device("partial", ["Conv", "Relu"])
    rules = {"dtypes": ["uint8"], "constant_inputs": [1]}
    ops = dict.fromkeys(["Conv", "DequantizeLinear", "QuantizeLinear"], rules)
    dsp = device("dsp", ops, performance={"quant8": {"time": 0.2}})
    plan = split(model, {"x": noise(1, 2, 4, 4)}, partial, dsp, strategy=strategy).plan
    (step,) = [step for step in plan.steps if "conv" in step.operations]
    assert step.device == "dsp"
    assert {"dq#2", "dqw", "quant"} <= set(step.operations)
    assert plan.copies == ["dq#2"]


def test_a_weight_that_two_steps_read_counts_once():
    weights = noise(80, 80)
    model = parse_onnx(
        "g (float[1, 80] x) => (float[1, 80] y) { a = MatMul(x, w) b = Neg(a) y = MatMul(b, w) }",
        w=weights,
    )
    npu = device(ops=["MatMul"], memory_bytes=weights.nbytes)
    assert devices_of(split(model, {"x": noise(1, 80)}, npu)) == ["npu", "cpu", "npu"]


def test_a_step_without_inputs_and_a_step_of_no_ops():
    model = parse_onnx("""g (float[4] x) => (float[4] y) {
        r = RandomUniform<shape=[4], low=2.0, high=2.0>()  s = Add(x, r)
        same = Identity(s)  still = Dropout(same)  y = Neg(still) }""")
    plan = split(model, {"x": noise(4)}, device(ops=["RandomUniform", "Identity", "Dropout"])).plan
    assert plan.steps[0].inputs == []
    assert len(plan.steps) == 4


def test_shapes_that_depend_on_values_at_two_batch_sizes():
    model = parse_onnx(
        """g (float[n, 1, 4, 4] x) => (float[?, ?] y) {
        c = Conv(x, w)  r = Relu(c)  where = NonZero(r)  y = Gather(table, where) }""",
        w=noise(1, 1, 1, 1),
        table=noise(8),
    )
    npu = device(ops=["Conv", "Gather"], constraints={"static_shapes": True})
    compiled = split(model, {"x": noise(1, 1, 4, 4)}, npu, shapes={"x": (1, 1, 4, 4)})
    inputs = {"x": noise(3, 1, 4, 4, seed=5)}
    result = compiled.execute(inputs)
    assert_same(result.outputs, unsplit(model, inputs))
    assert [step.device for step in result.report.steps] == ["npu", "cpu"]
    assert result.report.output_shapes == {"y": result.outputs["y"].shape}


def test_the_pool_does_not_grow_with_the_number_of_steps():
    short, long = (
        split(chain(["Relu", "Cos"] * n), {"x": noise(2, 8)}, device(ops=["Relu"])) for n in (2, 37)
    )
    assert len(long.plan.steps) == 74
    assert long.plan.pool.size == short.plan.pool.size == 128


@pytest.mark.parametrize("width", [4, 80])
def test_models_alike_but_for_weights_or_shapes_share_no_cache_entry(width):
    cache = PreparedCache()
    text = f"g (float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}"
    for seed, batch in [(0, 1), (1, 1), (0, 2), (0, 1)]:
        model, inputs = (
            parse_onnx(text, w=noise(width, width, seed=seed)),
            {"x": noise(batch, width)},
        )
        split(model, inputs, device(), cache=cache, shapes={"x": (batch, width)})
    assert (cache.stats().misses, cache.stats().hits) == (3, 1)


def test_the_plan_does_not_depend_on_the_hash_seed(tmp_path):
    onnx.save(random_model(3, 40)[0], tmp_path / "model.onnx")
    script = """if True:
        import sys, partitioner
        from tests.support import device, system_of
        a = device("a", ["Add", "Mul", "Relu"], launch_us=1)
        system = system_of(a, device("b", ["MatMul", "Tanh", "Add"]))
        model = partitioner.load_model(sys.argv[1])
        for objective in ("latency", "makespan", "throughput", "energy"):
            print(partitioner.plan_model(model, system, objective=objective, effort=0.1).to_json())
    """
    printed = {
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / "model.onnx"],
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in ("1", "2", "3")
    }
    assert len(printed) == 1
    assert b'"compound"' in printed.pop()


def test_omitted_inputs_stay_omitted():
    model = parse_onnx(
        'g (float[5] x) => (float[5] y) { a = Neg(x) y = Clip(a, "", top) }', top=np.float32(0.1)
    )
    assert plan_model(loaded(model), system_of()).kind == "simple"
    assert devices_of(split(model, {"x": noise(5)}, device(ops=["Clip"]))) == ["cpu", "npu"]
