import ml_dtypes
import numpy as np
import onnx
import pytest

from partitioner import PreparedCache, compile_model, load_model, load_plan, plan_model, verify
from partitioner.errors import DeviceFailed, InvalidInput
from tests.partitioner.runtime.drivers import Scripted, scripted_system
from tests.support import (
    FAST,
    assert_same,
    chain,
    device,
    loaded,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

STATIC = {"static_shapes": True}
BATCHED = parse_onnx(
    """g (float[n, 2, 4] x) => (float[n, 8] y) { a = Relu(x)  s = Shape(x)  n = Gather(s, zero)
    target = Concat<axis=0>(n, eight)  b = Reshape(a, target)  y = Relu(b) }""",
    zero=[0],
    eight=[8],
)


def split(model, *devices, **keywords):
    return compile_model(
        loaded(model), system_of(*devices), **{"strategy": "nnapi", "fallback": False} | keywords
    )


def test_a_static_device_is_prepared_again_for_new_shapes_within_a_bound():
    driver, cache = Scripted("npu", ["Relu"], constraints=STATIC), PreparedCache(max_idle=0)
    compiled = compile_model(
        loaded(BATCHED),
        scripted_system(driver),
        strategy="nnapi",
        shapes={"x": (1, 2, 4)},
        cache=cache,
        max_shape_variants=2,
    )
    for batch in (1, 2, 2, 0, 3, 4, 4, 1):
        inputs = {"x": noise(batch, 2, 4)}
        result = compiled.execute(inputs)
        assert_same(result.outputs, unsplit(BATCHED, inputs))
        assert [step.device for step in result.report.steps] == ["npu", "cpu", "npu"]
    assert [graph.operands["x"].shape[0] for graph in driver.prepared[::2]] == [1, 2, 0, 3, 4]
    assert cache.stats().in_use == 3 * 3


def test_a_device_that_cannot_take_a_shape_is_replaced_for_that_step():
    npu, inputs = device(ops=["Relu"], constraints={"max_dim": 8}), {"x": noise(9, 2, 4)}
    result = split(BATCHED, npu, shapes={"x": (1, 2, 4)}, fallback=True).execute(inputs)
    assert_same(result.outputs, unsplit(BATCHED, inputs))
    assert "takes dimensions up to 8" in result.report.steps[0].cause
    with pytest.raises(DeviceFailed, match="takes dimensions up to 8"):
        split(BATCHED, npu, shapes={"x": (1, 2, 4)}).run(inputs)


@pytest.mark.parametrize("rule", [{"max_dim": 8}, {"max_tensor_bytes": 32}])
def test_a_size_that_the_plan_left_unbound_is_checked_when_it_arrives(rule):
    compiled = split(chain(["Relu"], shape=["n", 1]), device(constraints=rule), fallback=True)
    steps = [compiled.execute({"x": noise(n, 1)}).report.steps[0] for n in (8, 9, 8)]
    assert [step.device for step in steps] == ["npu", "cpu", "npu"]


def test_shapes_that_decide_an_if_are_planned_afresh():
    model = parse_onnx(
        """g (float[n] x) => (float[n] y) { size = Size(x)  big = Greater(size, two)
        y = If(big) <then_branch = t () => (float[n] p) { [up] p = Relu(x) },
                     else_branch = e () => (float[n] q) { [down] q = Neg(x) }> }""",
        two=2,
    )
    compiled = split(model, device(ops=["Relu"]), shapes={"x": (4,)})
    assert compiled.plan.steps[0].operations == ["up"]
    for length in (4, 1):
        assert_same(compiled.run({"x": noise(length)}), unsplit(model, {"x": noise(length)}))


SELECT = parse_onnx(
    """g (float[32] x) => (float[?] y) { keep = Greater(x, zero)  some = Compress(x, keep)
    a = Sqrt(some)  b = Cos(a)  c = Sqrt(b)  y = Add(c, a) }""",
    zero=np.float32(0),
)


def test_a_temporary_of_unknown_size_lives_outside_the_pool():
    compiled = split(SELECT, device(ops=["Sqrt"]))
    assert compiled.plan.pool.outside == ["some", "a", "b", "c"]
    assert "'some' is known only at run time; assumed [32]" in compiled.plan.assumptions[0]
    assert_same(compiled.run({"x": noise(32)}), unsplit(SELECT, {"x": noise(32)}))


@pytest.mark.parametrize("hint", [(0,), (3,), (16,), (1000,), (2, 2)])
def test_a_hint_earns_a_place_in_the_pool_and_a_wrong_one_does_no_harm(hint):
    compiled = split(SELECT, device(ops=["Sqrt"]), hints={"some": hint})
    assert [slot.shape for slot in compiled.plan.pool.temporaries] == [list(hint)] * 4
    for x in (noise(32), abs(noise(32)), -abs(noise(32))):
        assert_same(compiled.run({"x": x}), unsplit(SELECT, {"x": x}))


LOOP = """g (float[64, 64] x, int64 n, bool go) => (float[64, 64] y, float[?, 64, 64] all) {
    start = Neg(x)
    last, all = Loop(n, go, start) <body = b (int64 i, bool c, float[64, 64] h)
        => (bool more, float[64, 64] next, float[64, 64] row) {
        more = Less(i, three)  row = MatMul(h, x)
        next = If(more) <then_branch = t () => (float[64, 64] p) { m = MatMul(row, w) p = Tanh(m) },
                         else_branch = e () => (float[64, 64] q) { q = Cos(row) }> }>
    y = Neg(last) }"""


@pytest.mark.parametrize(("trips", "go"), [(0, True), (2, True), (9, True), (9, False)])
@pytest.mark.parametrize("fail", [None, "execute"])
def test_the_controller_drives_nested_plans(trips, go, fail):
    model = parse_onnx(LOOP, three=3, w=noise(64, 64, seed=1))
    host = {"name": "cpu", "driver": "onnxruntime"}
    compiled = compile_model(loaded(model), system_of(device(ops=["MatMul"], fail=fail), host=host))
    (step,) = [step for step in compiled.plan.steps if step.bodies]
    assert any(inner.bodies for inner in step.bodies["body"].steps)
    inputs = {"x": noise(64, 64), "n": np.array(trips), "go": np.array(go)}
    result = compiled.execute(inputs)
    assert_same(result.outputs, unsplit(model, inputs))
    assert bool(result.report.fallbacks) == bool(fail and trips and go)
    with compiled.controller(inputs) as controller:
        while not controller.done:
            controller.next()
            controller.fallback()
        assert_same(controller.outputs, unsplit(model, inputs))


def test_a_loop_whose_carried_value_grows():
    model = parse_onnx(
        """g (float[2] x) => (float[?] y) {
        grown = Loop(n, "", x) <body = b (int64 i, bool c, float[?] h)
            => (bool more, float[?] next) {
            more = Identity(c)  size = Shape(h)  pad = ConstantOfShape(size)
            next = Concat<axis=0>(h, pad) }>
        y = Cos(grown) }""",
        n=3,
    )
    assert_same(
        split(model, device(ops=["Cos"])).run({"x": noise(2)}), unsplit(model, {"x": noise(2)})
    )


def test_strings_sequences_and_functions_cross_steps():
    model = parse_onnx(
        """g (float[4] x) => (string[4] text, seq(float[?]) parts) {
        twice = acme.Twice(x)  whole = Cast<to=7>(twice)  words = Cast<to=8>(whole)
        text = Identity(words)
        pieces = SplitToSequence(twice)  parts = SequenceInsert(pieces, x) }
        <domain: "acme", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    compiled = split(model, device(ops=["Cast", "SequenceInsert"]))
    assert {"words", "pieces"} == set(compiled.plan.pool.outside)
    assert_same(compiled.run({"x": noise(4)}), unsplit(model, {"x": noise(4)}))
    assert verify(compiled, {"x": noise(4)}).ok


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        (10, np.float16),
        (16, ml_dtypes.bfloat16),
        (17, ml_dtypes.float8_e4m3fn),
        (22, ml_dtypes.int4),
    ],
)
def test_narrow_types_cross_steps(code, dtype):
    model = parse_onnx(
        f"g (float[5] x) => (float[5] y) {{ [a] t = Cast<to={code}>(x) [b] y = Cast<to=1>(t) }}",
        opset=24,
    )
    x = np.array([1, -2, 3.1, 0, 5], np.float32)
    with split(model, device(), pins={"a": "cpu"}).controller({"x": x}) as controller:
        controller.next()
        assert controller.read("t").dtype == dtype
        controller.next()
        assert controller.outputs["y"].tolist() == x.astype(dtype).astype(np.float32).tolist()


def test_the_runtimes_own_operators_get_their_shapes():
    model = parse_onnx(
        "g (float[2, 3] x) => (float[2, 3] y) { t = com.microsoft.Gelu(x) y = Relu(t) }"
    )
    assert split(model, device(ops=["Relu"])).plan.pool.temporaries[0].shape == [2, 3]


def test_what_a_kernel_takes_runs_although_inference_rejects_it():
    model = parse_onnx(
        "g (float[n] x) => (int64[?] y) { s = Shape(x) y = Range(zero, s, one) }", zero=0, one=1
    )
    assert split(model, shapes={"x": (3,)}).run({"x": noise(3)})["y"].tolist() == [0, 1, 2]


def test_a_relaxed_device_really_rounds_to_fp16():
    model = parse_onnx(
        "g (float[64] x) => (float[64] y) { t = Mul(x, w) y = Neg(t) }", w=noise(64, seed=1)
    )
    npu, x = device(performance=FAST | {"relaxed": {"time": 0.01}}), noise(64)
    rounded = x.astype("f2") * noise(64, seed=1).astype("f2")
    assert np.array_equal(split(model, npu, relaxed=True).run({"x": x})["y"], -rounded)
    assert np.array_equal(split(model, npu).run({"x": x})["y"], -(x * noise(64, seed=1)))


def test_inputs_need_not_be_contiguous_or_native():
    model = chain(["Relu", "Neg"])
    compiled, x = split(model, device(ops=["Relu"])), noise(8, 2).T
    for given in (x, x.astype(">f4"), x.tolist()):
        assert_same(compiled.run({"x": given}), unsplit(model, {"x": x.copy()}))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": noise(2, 8)}, "no input 'X'; did you mean 'x'"),
        ({}, r"input 'x' \(float32 \[2, 8\]\) is missing"),
        ({"x": noise(8, 2)}, r"must have the shape \[2, 8\], not \[8, 2\]"),
        ({"x": np.zeros((2, 8))}, "must be float32, not float64"),
        ({"x": [[1], [1, 2]]}, "not all of one length"),
        ({"x": "text"}, "expected numbers"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(InvalidInput, match=message):
        split(chain(["Relu"])).run(inputs)


def test_a_callers_buffer_is_written_in_place():
    targets = []

    def watch(run, inputs, outputs):
        targets.append(outputs[0])
        return run(inputs, outputs)

    model, inputs = chain(["Neg", "Relu"]), {"x": noise(2, 8)}
    compiled = compile_model(
        loaded(model), scripted_system(Scripted("npu", ["Relu"], watch)), strategy="nnapi"
    )
    roomy = np.zeros(20, np.float32)
    assert_same(compiled.run(inputs, out={"y": roomy}), unsplit(model, inputs))
    assert np.shares_memory(targets[0], roomy)
    with pytest.raises(InvalidInput, match=r"has 60 bytes, and its shape \[2, 8\] needs 64"):
        compiled.run(inputs, out={"y": roomy[:15]})
    with pytest.raises(InvalidInput, match="shares memory with 'x'"):
        compiled.run(inputs, out={"y": inputs["x"]})
    with pytest.raises(InvalidInput, match="needs 128"):
        split(SELECT).run({"x": abs(noise(32))}, out={"y": roomy})


@pytest.mark.parametrize("objective", ["latency", "makespan"])
def test_asking_for_some_outputs_skips_the_other_steps(objective):
    model = parse_onnx("g (float[4] x) => (float[4] a, float[4] b) { a = Relu(x) b = Neg(a) }")
    result = split(model, device(ops=["Relu"]), objective=objective).execute(
        {"x": noise(4)}, outputs=["a"]
    )
    assert (list(result.outputs), len(result.report.steps)) == (["a"], 1)


def test_nhwc_in_and_out():
    model = parse_onnx(
        "g (float[1, 3, 4, 5] x) => (float[1, 2, 4, 5] y) { y = Conv(x, w) }", w=noise(2, 3, 1, 1)
    )
    compiled, x = split(model), noise(1, 3, 4, 5)
    y = unsplit(model, {"x": x})["y"]
    assert_same(compiled.run({"x": x.transpose(0, 2, 3, 1)}, nhwc=["x"]), {"y": y})
    out = np.zeros((1, 4, 5, 2), np.float32)
    compiled.run({"x": x.transpose(0, 2, 3, 1)}, nhwc=True, out={"y": out})
    assert_same({"y": out}, {"y": y.transpose(0, 2, 3, 1)})


def test_weights_that_steps_share_are_read_once(tmp_path):
    model = parse_onnx(
        "g (float[1, 1100] x) => (float[1100, 1100] y) { a = Add(x, w) b = Cos(a) y = Mul(b, w) }",
        w=noise(1100, 1100),
    )
    onnx.save(model, tmp_path / "model.onnx")
    compiled = compile_model(
        load_model(tmp_path / "model.onnx"), system_of(device(ops=["Add", "Mul"])), strategy="nnapi"
    )
    (tmp_path / "model.onnx").unlink()
    inputs = {"x": noise(1, 1100)}
    assert_same(compiled.run(inputs), unsplit(model, inputs))
    first, _, last = (stage.target.prepare().prepared for stage in compiled._program.stages)
    assert first.shared["w"].owner is last.shared["w"].owner


def test_a_shared_weight_survives_the_runtimes_rewriting_of_transposes():
    text = """g (float[80, 80] x) => (float[80, 80] y) {
        a = Transpose<perm=[1, 0]>(x)  b = Add(a, w)  c = Transpose<perm=[1, 0]>(b)
        y = Mul(c, w) }"""
    model, inputs = parse_onnx(text, w=noise(80, 80, seed=1)), {"x": noise(80, 80)}
    assert_same(split(model, device(ops=["Mul"])).run(inputs), unsplit(model, inputs))


def test_a_shape_that_inference_gets_wrong_is_not_folded_into_the_result():
    text = """g (float[1, 1, h, w] x) => (float[1, 1, 1, 1] y) {
        p = Resize(x, "", scales)  n = Size(p)  f = Cast<to=1>(n)  t = ReduceSum(p)
        y = Div(t, f) }"""
    model, inputs = (
        parse_onnx(text, scales=np.float32([1, 1, 0.7, 0.7])),
        {"x": noise(1, 1, 10, 10)},
    )
    compiled = split(model, device(ops=["Resize"]), shapes={"x": (1, 1, 10, 10)})
    assert_same(compiled.run(inputs), unsplit(model, inputs))


def test_byte_strings_are_read_as_utf8():
    compiled = split(parse_onnx("g (string[1] x) => (string[1] y) { y = Identity(x) }"))
    assert compiled.run({"x": np.array(["größe".encode()])})["y"].tolist() == ["größe"]
    with pytest.raises(InvalidInput, match="utf-8"):
        compiled.run({"x": np.array([b"\xff"])})


def test_seeded_random_operations_start_afresh_in_each_compiled_model():
    model = parse_onnx("g (float[4] x) => (float[4] y) { y = RandomNormalLike<seed=3.0>(x) }")
    assert_same(*(split(model).run({"x": noise(4)}) for _ in range(2)))


def test_a_stored_plan_runs_only_with_its_own_model_and_system():
    model, system = loaded(BATCHED), system_of(device(ops=["Relu"]))
    stored = plan_model(model, system, strategy="nnapi", shapes={"x": (2, 2, 4)}).to_dict()
    compiled = compile_model(model, system, plan=load_plan(stored))
    assert compiled.plan.to_dict() == stored
    assert_same(compiled.run({"x": noise(2, 2, 4)}), unsplit(BATCHED, {"x": noise(2, 2, 4)}))
    with pytest.raises(InvalidInput, match="another model"):
        compile_model(loaded(SELECT), system, plan=load_plan(stored))
    with pytest.raises(InvalidInput, match="another system"):
        compile_model(model, system_of(), plan=load_plan(stored))
    for slot in stored["pool"]["temporaries"]:
        slot["offset"] = 0
    with pytest.raises(InvalidInput, match="overlaps"):
        compile_model(model, system, plan=load_plan(stored))


def test_a_stored_plan_with_a_pin_inside_a_body_runs_at_other_shapes():
    model = parse_onnx("""g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] p) { [up] p = Relu(x) },
                   else_branch = e () => (float[n] q) { q = Neg(x) }> }""")
    system = system_of(device(ops=["Relu"]))
    plan = plan_model(loaded(model), system, shapes={"x": (4,)}, pins={"up": "npu"})
    inputs = {"x": noise(6), "c": np.array(True)}
    result = compile_model(loaded(model), system, plan=plan, fallback=False).execute(inputs)
    assert_same(result.outputs, unsplit(model, inputs))
    assert result.report.plan.steps[0].bodies["then_branch"].steps[0].device == "npu"
