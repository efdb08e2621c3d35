"""A shape that hetplan takes as certain is the one that the kernel gives."""

import ast
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from partitioner import compile_model, export_bundle, load_bundle, plan_model
from partitioner.errors import InvalidModel
from partitioner.formats import fits, specialise
from partitioner.formats.onnx.operators import known_types
from partitioner.formats.onnx.passes.unreliable_shapes import TRIED_TYPES
from tests.partitioner.formats.onnx.shape_trials import seeds
from tests.support import ROOT, assert_same, device, loaded, noise, parse_onnx, system_of, unsplit


def padding(rng, kernel):
    explicit = {"pads": [rng.randrange(kernel), rng.randrange(kernel)]}
    return rng.choice([explicit, *({"auto_pad": m} for m in ("SAME_UPPER", "SAME_LOWER", "VALID"))])


def random_node(op_type, rng):
    """The constant inputs after the first, and the attributes."""
    kernel, strides = rng.randint(1, 4), [rng.randint(1, 4)]
    if op_type.endswith("Pool"):
        window = {"kernel_shape": [kernel], "strides": strides, "ceil_mode": rng.randint(0, 1)}
        return [], window | padding(rng, kernel) | rng.choice([{}, {"dilations": [2]}])
    if op_type.startswith("Conv"):
        extra = rng.choice([{}, {"output_padding": [1]}]) if op_type == "ConvTranspose" else {}
        return [noise(1, 1, kernel)], {"strides": strides} | padding(rng, kernel) | extra
    if op_type == "Resize":
        return [np.float32([]), np.float32([1, 1, rng.choice([0.5, 0.7, 0.9, 1.3, 5 / 3])])], {}
    if op_type == "Slice":
        ends = [rng.choice([rng.randint(-35, 35), 2**63 - 1, -(2**63), 2**31 - 1]) for _ in "ab"]
        return [np.array([value]) for value in (*ends, 2, rng.choice([1, 2, -1, -2]))], {}
    if op_type == "Squeeze":
        return [np.array(rng.choice([[], [1]]), np.int64)], {}
    return [noise(3, 4)], {"equation": rng.choice(["nik,ij->ij", "...ik,ij->...i"])}


@pytest.mark.parametrize(
    "op_type",
    [
        "MaxPool",
        "AveragePool",
        "LpPool",
        "Conv",
        "ConvTranspose",
        "Resize",
        "Slice",
        "Squeeze",
        "Einsum",
    ],
)
def test_certain_shapes_are_the_kernels(op_type):
    rng, checked = random.Random(op_type), 0
    for _ in range(60):
        constants, attributes = random_node(op_type, rng)
        tensors = [numpy_helper.from_array(value, f"c{i}") for i, value in enumerate(constants)]
        node = helper.make_node(op_type, ["x", *(t.name for t in tensors)], ["y"], **attributes)
        x = helper.make_tensor_value_info("x", 1, [None] * 3)
        graph = helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name="y")], tensors)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])
        shape = (2, 1, rng.choice([10, 20, 30, rng.randint(8, 30)]))
        try:
            actual = unsplit(model, {"x": noise(*shape)})["y"].shape
        except Exception:  # the kernel refuses some of these combinations
            continue
        checked += 1
        assert specialise(loaded(model), {"x": shape}).operands["y"].shape == actual, node
        assert fits(
            specialise(loaded(model), {"x": (None, *shape[1:])}).operands["y"].shape, actual
        )
    assert checked >= 20


def test_every_believed_type_is_held_to_its_kernel():
    # The oldest runtime that hetplan takes cannot run these.
    absent = {"DeformConv", "TensorScatter"} - {each.op_name for each in get_all_opkernel_def()}
    assert (TRIED_TYPES & known_types().keys()) - absent - seeds().keys() == set()
    # A process of its own, since the trials fork and this one has threads.
    done = subprocess.run(
        [sys.executable, "-m", "tests.partitioner.formats.onnx.shape_trials", "8"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ast.literal_eval(done.stdout.splitlines()[-1])["right"] > 1000


RESIZE = "k = Constant<value=float[2]{1, 0.7}>()  r = Resize(%s, , k)"
FUNCTIONS = """
    <domain: "acme", opset_import: ["": 19]> Shrink (a) => (r) { %s }
    <domain: "acme", opset_import: ["": 19, "acme": 1]> Outer (a) => (b) { b = acme.Shrink(a) }
    <domain: "acme", opset_import: ["": 19]> Scaled <scales: floats = [1.0, 0.7]> (a) => (b) {
        k = Constant<value_floats: floats = @scales>()  b = Resize(a, , k) }""" % (RESIZE % "a")
BRANCH = "b () => (float[?,?] r) { %s }" % (RESIZE % "x")
# What gives `t`, the shape of `x`, and the shape of `t` by the kernel, which inference gets wrong.
MISINFERRED = {
    "function": ("t = acme.Shrink(x)", (2, 10), (2, 7)),
    "function in a function": ("t = acme.Outer(x)", (2, 10), (2, 7)),
    "default attribute": ("t = acme.Scaled(x)", (2, 10), (2, 7)),
    "given attribute": ("t = acme.Scaled<scales = [1.0, 0.9]>(x)", (2, 10), (2, 9)),
    "branches": (
        f"m = ReduceMax<keepdims=0>(x)  c = IsNaN(m)  t = If(c) <then_branch = {BRANCH},"
        f" else_branch = {BRANCH}>",
        (2, 10),
        (2, 7),
    ),
    "scan": (
        "t = Scan(x) <num_scan_inputs = 1, scan_output_axes = [-1],"
        " body = b (float[?,?] row) => (float[?,?] r) { %s }>" % (RESIZE % "row"),
        (3, 2, 10),
        (2, 7, 3),
    ),
    "small output_shape": (
        "t = ConvTranspose<output_shape=[7,7]>(x, w)",
        (2, 1, 8, 8),
        (2, 2, 7, 7),
    ),
    "pads beside auto_pad": (
        't = MaxPool<kernel_shape=[2], pads=[1,1], auto_pad="VALID">(x)',
        (2, 3, 8),
        (2, 3, 7),
    ),
    "slope that broadcasts": ("t = PRelu(x, w)", (1, 3), (1, 2, 3, 3)),
    "scalar": ("t = NonZero(x)", (), (1, 1)),
    "type that was never tried": ("t = com.microsoft.Inverse(x)", (3, 3), (3, 3)),
}


@pytest.mark.parametrize("case", MISINFERRED)
def test_a_shape_is_read_as_the_kernel_has_it(case, tmp_path):
    text, shape, expected = MISINFERRED[case]
    dims = f"[{','.join('?' * len(shape))}]" if shape else ""
    model = parse_onnx(
        f"g (float{dims} x) => (int64[?] s, int64[1] first, int64 n) {{ {text}"
        f"  s = Shape(t)  first = Shape<end=1>(t)  n = Size(t) }} {FUNCTIONS}",
        19,
        w=noise(1, 2, 3, 3),
    )
    graph, system, inputs = loaded(model), system_of(), {"x": noise(*shape)}
    wanted = {"s": np.int64(expected), "first": np.int64(expected[:1]), "n": np.prod(expected)}
    assert_same(unsplit(model, inputs), wanted)
    assert_same(compile_model(graph, system, shapes={"x": shape}).run(inputs), wanted)
    export_bundle(graph, system, plan_model(graph, system, shapes={"x": shape}), tmp_path / "b")
    assert_same(load_bundle(tmp_path / "b", system).run(inputs), wanted)


def test_a_shape_read_inside_a_function_is_the_kernels(tmp_path):
    model = parse_onnx(
        """g (float[?,?] x) => (int64[2] s) { s = acme.Measure(x) }
        <domain: "acme", opset_import: ["": 19]> Measure (a) => (b) { %s  b = Shape(r) }"""
        % (RESIZE % "a"),
        19,
    )
    graph, system = loaded(model), system_of()
    export_bundle(graph, system, plan_model(graph, system, shapes={"x": (2, 10)}), tmp_path / "b")
    for compiled in (
        compile_model(graph, system, shapes={"x": (2, 10)}),
        load_bundle(tmp_path / "b", system),
    ):
        assert compiled.run({"x": noise(2, 10)})["s"].tolist() == [2, 7]


def test_a_shape_that_cannot_be_confirmed_serves_estimates_only():
    model = parse_onnx(
        "g (float[3,3] x) => (float[?,?] y) { t = com.microsoft.Inverse(x) y = Relu(t) }"
    )
    plan = plan_model(loaded(model), system_of(device(ops=["Relu"])), strategy="priority")
    assert plan.pool.outside == ["t"]
    assert plan.assumptions == ["the shape of 't' is known only at run time; assumed [3, 3]"]


def test_a_type_that_only_the_file_declares():
    model = parse_onnx("""g (float[1,3,8] q) => (float[1,3,8] y, float[1,2,3,3] z)
        <float[1,2,3,3] qk> {
        y, "", "", qk = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q)  z = Neg(qk) }""")
    inputs = {"q": noise(1, 3, 8)}
    for system in (system_of(), system_of(device(ops=["Neg"]))):
        compiled = compile_model(loaded(model), system, strategy="priority", fallback=False)
        assert_same(compiled.run(inputs), unsplit(model, inputs))


def test_a_wrong_rank_is_refused_before_a_kernel_aborts_on_it():
    with pytest.raises(InvalidModel, match="Multinomial"):
        specialise(loaded(parse_onnx("g (float[4] x) => (int32[?] y) { y = Multinomial(x) }")))


def test_a_hint_spreads_by_dimension_name():
    model = parse_onnx("""g (float[batch,n] x, float[batch,n] mask, float[n,m] other)
        => (float[?,?] y) { t = Relu(mask)  u = Add(x, t)  y = MatMul(u, other) }""")
    system = system_of(device(ops=["Relu"]))
    plan = plan_model(loaded(model), system, strategy="priority", hints={"x": (3, 900)})
    assert [(slot.name, slot.shape, slot.hinted) for slot in plan.pool.temporaries] == [
        ("t", [3, 900], True)
    ]
    assert plan.assumptions[1:] == [
        "'mask' is taken to be [3, 900], as hinted by name",
        "the shape of 'other' is [n, m]; assumed [900, 128]",
    ]
