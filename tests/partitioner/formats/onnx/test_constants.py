"""A weight is held once, however it is read, and can be fed where the file allows."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

from hetplan import backend
from partitioner import compile_model, export_bundle, load_bundle, load_model, plan_model
from partitioner.errors import InvalidInput
from partitioner.formats import specialise
from tests.support import (
    assert_same,
    device,
    hetplan,
    loaded,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

W, X = noise(96, 96, seed=1), noise(96, 96)
IF = """m = ReduceMax<keepdims=0>(x)  c = IsNaN(m)  y = If(c) <
    then_branch = a () => (float[96,96] p) { p = MatMul(x, w) },
    else_branch = b () => (float[96,96] q) { [t] t = Transpose(w)  q = MatMul(x, t) }>"""
# The operations, and those of them that must be left to run.
READINGS = {
    "transposed twice": ("t = Transpose(w) u = Transpose(w) a = MatMul(x, t) y = MatMul(a, u)", ""),
    "through identities": ("t = Identity(w) u = Identity(t) a = MatMul(x, t) y = MatMul(a, u)", ""),
    "stored twice": ("a = MatMul(x, w) y = MatMul(a, twin)", ""),
    "transposed and back": ("t = Transpose(w) u = Transpose(t) a = MatMul(x, w) y = Add(a, u)", ""),
    "split": (
        "t, u = Split<axis=1>(w) a = MatMul(x, t) b = MatMul(x, u) y = Concat<axis=1>(a, b)",
        "",
    ),
    "tied": ("[t] t = Transpose(w) a = Add(x, w) y = MatMul(a, t)", "t"),
    "tied by a copy": ("[t] t = Transpose(twin) a = Add(x, w) y = MatMul(a, t)", "t"),
    "two layouts": ("[t] t = Transpose(w) [u] u = Neg(w) a = Add(x, u) y = MatMul(a, t)", "tu"),
    "tied after a fold": ("v = Neg(w) [t] t = Transpose(v) a = Add(x, v) y = MatMul(a, t)", "t"),
    "tied across branches": (IF, ""),
}


@pytest.mark.parametrize("case", READINGS)
def test_a_weight_is_held_once(case, tmp_path):
    text, unfolded = READINGS[case]
    model = parse_onnx(f"g (float[96,96] x) => (float[96,96] y) {{ {text} }}", w=W, twin=W)
    graph = specialise(loaded(model))
    assert sum(o.estimated_bytes for o in graph.operands.values() if o.constant) == W.nbytes
    constant = [op for op in graph.operations if all(graph.operands[n].constant for n in op.reads)]
    assert [op.name for op in constant] == list(unfolded)

    system = system_of(device(memory_bytes=W.nbytes))
    compiled = compile_model(loaded(model), system, fallback=False)
    assert {step.device for step in compiled.plan.steps} == {"npu"}
    assert_same(compiled.run({"x": X}), unsplit(model, {"x": X}))
    export_bundle(loaded(model), system, compiled.plan, tmp_path / "b")
    assert (tmp_path / "b/weights.bin").stat().st_size == W.nbytes


@pytest.mark.parametrize(
    "repeat", ["Expand(v, thrice)", "Tile(v, thrice)", "Concat<axis=0>(v, v, v)"]
)
def test_a_weight_is_not_stored_for_each_item_of_a_batch(repeat):
    model = parse_onnx(
        f"""g (float[96,96] x) => (float[3,96,96] y) {{
            [lift] v = Unsqueeze(w, first)  [repeat] t = {repeat}  y = Add(x, t) }}""",
        w=W,
        first=np.int64([0]),
        thrice=np.int64([3, 1, 1]),
    )
    compiled = compile_model(loaded(model), system_of(device(memory_bytes=W.nbytes + 24)))
    assert "lift" in compiled.plan.folded and "repeat" not in compiled.plan.folded
    assert max(o.estimated_bytes for o in compiled.graph.operands.values() if o.data) == W.nbytes
    assert_same(compiled.run({"x": X}), unsplit(model, {"x": X}))


def test_constants_that_only_look_alike_stay_apart():
    other = W.copy()
    other[0, 0] += 1
    model = parse_onnx(
        """g (float[96,96] x) => (float[96,96] y, float[96,96] w, float[96,96] twin, float[1] plus,
            float[1] minus, int32[1] whole, float scalar) {
            a = MatMul(x, w) y = MatMul(a, other) }""",
        w=W,
        twin=W,
        other=other,
        plus=np.float32([0]),
        minus=np.float32([-0.0]),
        whole=np.int32([0]),
        scalar=np.float32(0),
    )
    outputs = compile_model(loaded(model), system_of()).run({"x": X})
    assert_same(outputs, unsplit(model, {"x": X}))
    assert np.signbit([outputs["plus"], outputs["minus"]]).tolist() == [[False], [True]]


def test_a_weight_without_data_counts_once_through_identities():
    operations = [
        {"type": "Identity", "inputs": ["w"], "outputs": ["t"]},
        {"type": "MatMul", "inputs": ["x", "w"], "outputs": ["a"]},
        {"type": "MatMul", "inputs": ["a", "t"], "outputs": ["y"]},
    ]
    x = {"name": "x", "dtype": "float32", "shape": [96, 96]}
    operands = [x, x | {"name": "w", "constant": True}]
    graph = specialise(
        load_model(
            {"operands": operands, "operations": operations, "inputs": ["x"], "outputs": ["y"]}
        )
    )
    assert [name for name, operand in graph.operands.items() if operand.constant] == ["w"]


def with_a_default():
    model = parse_onnx(
        """g (float[2] x, bool c) => (float[2] y, float[2] z) {
            k = Neg(w)  y = Mul(x, k)  z = If(c) <
            then_branch = a () => (float[2] p) { p = Add(x, w) },
            else_branch = b () => (float[2] q) { q = Add(x, same) }> }""",
        w=np.float32([1, 2]),
        same=np.float32([1, 2]),
    )
    model.graph.input.append(helper.make_tensor_value_info("w", 1, ["n"]))
    return model


PLAIN = {"x": np.float32([3, 4]), "c": np.array(True)}
FED = PLAIN | {"w": np.float32([5, 6])}


def test_an_initializer_that_is_an_input_is_fed_once_the_caller_says_so(tmp_path):
    model, system = with_a_default(), system_of(device(ops=["Mul", "Add"]))
    graph = loaded(model)
    with pytest.raises(InvalidInput, match=r"'w' was planned as a constant; .* give its shape"):
        compile_model(graph, system).run(FED)
    plan = plan_model(graph, system, shapes={"w": (2,)})
    export_bundle(graph, system, plan, tmp_path / "b")
    export_bundle(graph, system, plan, tmp_path / "b")
    for compiled in (
        compile_model(graph, system, shapes={"w": None}),
        compile_model(graph, system, plan=plan),
        load_bundle(tmp_path / "b", system),
    ):
        for inputs in (FED, PLAIN, FED | {"c": np.array(False)}):
            assert_same(compiled.run(inputs), unsplit(model, inputs))
        with pytest.raises(InvalidInput, match="same"):
            compiled.run(PLAIN | {"same": np.float32([0, 0])})
    other_shape = PLAIN | {"w": np.float32([9])}
    assert_same(
        compile_model(graph, system, plan=plan).run(other_shape), unsplit(model, other_shape)
    )


def test_the_backend_feeds_an_initializer():
    outputs = backend.run_model(with_a_default(), FED)
    assert [value.tolist() for value in outputs] == [[-15, -24], [8, 10]]


@pytest.mark.parametrize(
    ("inputs", "flags"),
    [(FED, []), (PLAIN, []), (PLAIN, ["--shape", "w=2"]), (FED, ["--shape", "w=2"])],
)
def test_the_command_feeds_an_initializer(tmp_path, inputs, flags):
    model, given, got = (tmp_path / name for name in ("m.onnx", "in.npz", "out.npz"))
    onnx.save(with_a_default(), model)
    np.savez(given, **inputs)
    done = hetplan("run", model, "--inputs", given, "--outputs", got, "--json", *flags)
    assert done.status == 0, done.err
    assert ("w" in json.loads(done.out)["plan"]["model"]["shapes"]) == bool(flags or "w" in inputs)
    assert_same(dict(np.load(got)), unsplit(with_a_default(), inputs))
