"""Small models, each of which has tripped some runtime or is likely to."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from devices.conformance.case import Case, case, op
from devices.conformance.edge_cases import edge_cases
from partitioner.graph.dtypes import Array


def standard_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Array:
        return np.asarray(rng.uniform(-1, 1, shape), np.float32)

    image, matrix = {"x": noise(1, 4, 8, 8)}, {"x": noise(3, 64)}
    for kind in ("Relu", "Sigmoid", "Tanh", "Neg", "Softmax", "Transpose", "GlobalAveragePool"):
        yield case(kind, [op(kind, "x")], image)
    for kind in ("Add", "Sub", "Mul"):
        yield case(kind, [op(kind, "x b")], image | {"b": noise(1, 4, 1, 1)})
    yield case("MaxPool", [op("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2])], image)
    yield case("Conv", [op("Conv", "x w b")], image, w=noise(6, 4, 3, 3), b=noise(6))
    yield case("Concat", [op("Concat", "x x", axis=1)], image)
    yield case("Reshape", [op("Reshape", "x to")], image, to=np.array([4, 64]))
    for name in ("large weights", "the same model with other weights"):
        yield case(name, [op("MatMul", "x w")], matrix, w=noise(64, 128))
    yield case(
        "inputs and outputs by position",
        [op("Sub", "a z", "t"), op("Relu", "t", "b")],
        {"z": noise(2, 8), "a": noise(2, 8)},
        outputs=["t", "b"],
    )
    yield case(
        "odd names", [op("Relu", 'é/"x:0', "a,b\\")], {'é/"x:0': noise(2, 8)}, outputs=["a,b\\"]
    )
    yield case("an operation that does nothing", [op("Identity", "x")], image)
    yield case(
        "two outputs with one value",
        [op("Relu", "x"), op("Identity", "y", "z")],
        image,
        outputs=["y", "z"],
    )
    yield case("an unused input", [op("Relu", "x")], {"unused": noise(2)} | image)
    yield case("a scalar", [op("Relu", "x")], {"x": np.array(0.5, np.float32)})
    yield case("an empty tensor", [op("Relu", "x")], {"x": noise(0, 4)})
    yield case("an open dimension", [op("Relu", "x")], matrix, dynamic=True)
    yield case("a size that depends on values", [op("NonZero", "x")], {"x": noise(3, 5) > 0})
    yield case(
        "two dtypes out", [op("TopK", "x k", "v i")], matrix, outputs=["v", "i"], k=np.array([3])
    )
    yield case("indices", [op("Gather", "w x")], {"x": np.array([5, -1, 0])}, w=noise(8, 4))
    yield case("float16", [op("Relu", "x")], {"x": noise(2, 8).astype(np.float16)})
    yield case("text", [op("Identity", "x")], {"x": np.array(["a", "é"], object)})
    yield case(
        "a quantised group",
        [
            op("DequantizeLinear", "x scale zero", "real"),
            op("Relu", "real", "result"),
            op("QuantizeLinear", "result scale zero"),
        ],
        {"x": rng.integers(0, 256, (1, 4, 8, 8), np.uint8)},
        scale=np.array(0.125, np.float32),
        zero=np.array(128, np.uint8),
    )
    yield from _narrowing_cases()
    yield from edge_cases(noise)


def _narrowing_cases() -> Iterator[Case]:
    """A device that would compute these in a narrower type must refuse them."""
    for name, kind, dtype, left, right in (
        ("float64 keeps its digits", "Add", "float64", 1 + 3e-8, 1e-8),
        ("int64 keeps its digits", "Add", "int64", 2**40 + 1, 2),
        ("int32 keeps its digits", "Div", "int32", 2**30 + 5, 3),
        ("uint8 wraps round", "Add", "uint8", 200, 100),
    ):
        inputs = {"a": np.array([left, right], dtype), "b": np.array([right, right], dtype)}
        yield case(name, [op(kind, "a b")], inputs)
