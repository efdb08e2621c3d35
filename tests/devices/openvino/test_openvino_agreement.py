"""What the `openvino` driver takes, it gets right."""

import numpy as np
import pytest

from devices.openvino.repairs import in_need_of_repair
from devices.openvino.table import FORMS
from partitioner import compile_model, plan_model
from partitioner.driver import PrepareOptions
from partitioner.errors import DeviceFailed
from partitioner.formats import specialise
from tests.devices.openvino.differential.trial import CHAIN, SUBJECTS
from tests.devices.openvino.differential.worker import verdicts
from tests.devices.openvino.test_openvino import types_on_the_host, with_openvino
from tests.support import assert_same, loaded, noise, parse_onnx, unsplit

pytest.importorskip("openvino")


def test_every_type_that_it_takes_is_drawn_and_agrees():
    trials = [(subject, seed) for subject in SUBJECTS for seed in range(60)]
    results = [*verdicts(trials, until_agreed=True), *verdicts((CHAIN, n) for n in range(20))]
    assert [each for each in results if each[1].status in ("wrong", "crashed")] == []
    assert {kind for _, verdict in results for kind in verdict.types} == FORMS.keys()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[2,2] x) => (float y) { y = Det(x) }", "not shown to agree on Det"),
        (
            "(float[2] x, float v) => (float[4] y) <int64[2] p = {1,1}> { y = Pad(x, p, v) }",
            "Pad when input 2 ('v') is not constant",
        ),
        (
            "(float[0,1] x) => (float[0] y) <int64 i = {-1}> { y = Gather<axis=1>(x, i) }",
            "Gather when 'x' is empty",
        ),
        (
            "(float[1,4] x) => (float[1,2] y, int64[1,2] i) <int64[1] k = {2}>"
            "{ y, i = TopK<sorted=0>(x, k) }",
            "TopK with sorted = 0",
        ),
        (
            "(float x) => (float[n] y) <float a = {0}, float d = {0.1}> { y = Range(a, x, d) }",
            "Range with a float step that is not a power of two",
        ),
        (
            "(float[n,3] x, int64[2,1] i) => (float[2] y) { y = GatherND<batch_dims=1>(x, i) }",
            "GatherND with batches that may differ in size",
        ),
    ],
)
def test_another_form_is_refused_with_what_sets_it_apart(text, reason):
    graph, driver = specialise(loaded(parse_onnx(f"g {text}"))), with_openvino().driver("ov")
    (given,) = driver.unsupported(graph, PrepareOptions()).values()
    assert reason in given
    with pytest.raises(DeviceFailed, match="not shown to agree"):
        driver.prepare(graph, PrepareOptions())


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("(float x) => (float[n] y) <float a = {5}, float d = {1}> { y = Range(a, x, d) }", 2),
        ("(float[2] x) => (float[1] y) { y = ReduceMax(x) }", [-np.inf, -np.inf]),
        ("(float[2] x) => (float[2] y) <float e = {0.5}> { y = Pow(x, e) }", [-np.inf, 4]),
        ("(float[2] x) => (float[2] y) <float e = {-0.5}> { y = Pow(x, e) }", [-np.inf, -0.0]),
        (
            "(float[2] x) => (uint8[2] y, float s, uint8 z) { y,s,z = DynamicQuantizeLinear(x) }",
            [0, 0],
        ),
        ("(float[1] x) => (float[1] y) <float d = {41}> { q = Div(x, d) y = Floor(q) }", [41]),
        (
            "(float[17] x) => (float[9] y, int64[9] i) <int64[1] k = {9}> { y, i = TopK(x, k) }",
            np.arange(17) % 2,
        ),
    ],
)
def test_what_it_would_get_wrong_is_put_right(text, x):
    assert types_on_the_host(parse_onnx(f"g {text}"), {"x": np.array(x, np.float32)}) == []


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Mean", "Less"])
@pytest.mark.parametrize("operands", ["flat, one", "one, flat"])
def test_the_axes_of_a_single_element_are_kept(opset, op_type, operands):
    model = parse_onnx(
        f"""g (float[3,5] x) => (float[1,1,15] y) <int64[1] s = {{-1}}, float[1,1,1] one = {{2}}> {{
            flat = Reshape(x, s)  t = {op_type}({operands})  u = Cast<to=1>(t)  y = Neg(u)
        }}""",
        opset=opset,
    )
    assert types_on_the_host(model, {"x": noise(3, 5)}) == []


@pytest.mark.parametrize("total", ["y = Add(z, u)", "y = Sub(z, u)", "v = Neg(u) y = Sum(v, z)"])
def test_a_convolution_is_not_lost_in_a_sum_of_free_shape(total):
    model = parse_onnx(
        f"""g (float[n,1,5,1] x, float[n,3,3,1] z) => (float[n,3,3,1] y) {{
            u = Conv(x, w, b)  {total}
        }}""",
        w=noise(3, 1, 3, 1),
        b=noise(3),
    )
    assert types_on_the_host(model, {"x": noise(4, 1, 5, 1), "z": noise(4, 3, 3, 1)}) == []


def test_a_provider_is_spared_what_needs_rewriting():
    model = parse_onnx(
        """g (float x) => (float[n] y) <float a = {5}, float d = {1}> {
            [count] r = Range(a, x, d)
            y = Clip(r, d)
        }"""
    )
    assert in_need_of_repair(specialise(loaded(model))).keys() == {"count"}


def test_a_stored_plan_that_gives_it_another_form_runs_on_the_host(monkeypatch):
    model = parse_onnx("g (float[8,8] x) => (float[8,8] y) { t = Relu(x) y = Softmax(t) }")
    plan = plan_model(loaded(model), with_openvino(), strategy="priority")
    monkeypatch.delitem(FORMS, "Softmax")
    inputs = {"x": noise(8, 8)}
    result = compile_model(loaded(model), with_openvino(), plan=plan).execute(inputs)
    assert_same(result.outputs, unsplit(model, inputs))
    (fallback,) = result.report.fallbacks
    assert "not shown to agree on Softmax" in fallback.cause


def test_a_branch_may_read_an_output():
    model = parse_onnx(
        """g (float[4] x, bool c) => (float[4] t, float[4] y) {
            t = Exp(x)
            y = If(c) <then_branch = a () => (float[4] p) { p = Neg(t) },
                       else_branch = b () => (float[4] q) { u = Abs(t) q = Add(u, t) }>
        }"""
    )
    assert types_on_the_host(model, {"x": noise(4), "c": np.array(False)}) == []


def test_the_host_takes_over_when_a_tensor_turns_out_empty():
    model = parse_onnx(
        """g (float[4] x) => (float[1] y) <float zero = {0}> {
            positive = Greater(x, zero)
            places = NonZero(positive)
            picked = Gather(x, places)
            total = ReduceSum<keepdims=0>(picked)
            y = Add(total, one)
        }""",
        one=np.ones(1, np.float32),
    )
    compiled = compile_model(loaded(model), with_openvino(), strategy="priority")
    assert [step.device for step in compiled.plan.steps] == ["ov"]
    for sign, fails in ((1, False), (-1, True)):
        inputs = {"x": np.full(4, sign, np.float32)}
        result = compiled.execute(inputs)
        assert_same(result.outputs, unsplit(model, inputs))
        assert bool(result.report.fallbacks) == fails


@pytest.mark.parametrize(
    "options", [{}, {"threads": 2}, {"threads": 0, "properties": {"INFERENCE_NUM_THREADS": 1}}]
)
def test_a_run_that_fails_says_so_and_harms_no_other(options):
    driver = with_openvino(**options).driver("ov")
    model = parse_onnx("g (float[4,5] x, int64[2] to) => (float[4,5] y) { y = Expand(x, to) }")
    graph, x = specialise(loaded(model)), noise(4, 5)
    for _ in range(3):
        run = driver.prepare(graph, PrepareOptions()).bind()
        for _ in range(2):
            np.testing.assert_array_equal(run([x, np.array([1, 1])], [None])[0], x)
        with pytest.raises(DeviceFailed):
            run([x, np.array([3, 3])], [None])
