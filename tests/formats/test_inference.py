"""A shape that hetplan takes as certain is the one that the kernel gives."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from partitioner.formats.specialise import fits, specialise
from tests.support import loaded, noise, unsplit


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
