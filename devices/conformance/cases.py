"""Small models, each of which has tripped some runtime or is likely to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partitioner.driver import Value
from partitioner.dtypes import Array, dtype_of
from partitioner.formats.loading import load_model
from partitioner.graph import Graph


@dataclass(frozen=True)
class Case:
    name: str
    model: Graph
    inputs: Mapping[str, Value]
    # By output. Absent: what ONNX Runtime gives, which cannot serve for a vendor operation.
    expected: Mapping[str, Value] | None = None
    # Whether the model is prepared with the dimensions that it leaves open still open.
    dynamic: bool = False


def standard_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Array:
        return np.asarray(rng.uniform(-1, 1, shape), np.float32)

    image, matrix = {"x": noise(1, 4, 8, 8)}, {"x": noise(3, 64)}
    for kind in ("Relu", "Sigmoid", "Tanh", "Neg", "Softmax", "Transpose", "GlobalAveragePool"):
        yield _case(kind, [_op(kind, "x")], image)
    for kind in ("Add", "Sub", "Mul"):
        yield _case(kind, [_op(kind, "x b")], image | {"b": noise(1, 4, 1, 1)})
    yield _case("MaxPool", [_op("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2])], image)
    yield _case("Conv", [_op("Conv", "x w b")], image, w=noise(6, 4, 3, 3), b=noise(6))
    yield _case("Concat", [_op("Concat", "x x", axis=1)], image)
    yield _case("Reshape", [_op("Reshape", "x to")], image, to=np.array([4, 64]))
    for name in ("large weights", "the same model with other weights"):
        yield _case(name, [_op("MatMul", "x w")], matrix, w=noise(64, 128))
    yield _case(
        "inputs and outputs by position",
        [_op("Sub", "a z", "t"), _op("Relu", "t", "b")],
        {"z": noise(2, 8), "a": noise(2, 8)},
        outputs=["t", "b"],
    )
    yield _case(
        "odd names", [_op("Relu", 'é/"x:0', "a,b\\")], {'é/"x:0': noise(2, 8)}, outputs=["a,b\\"]
    )
    yield _case("an operation that does nothing", [_op("Identity", "x")], image)
    yield _case(
        "two outputs with one value",
        [_op("Relu", "x"), _op("Identity", "y", "z")],
        image,
        outputs=["y", "z"],
    )
    yield _case("an unused input", [_op("Relu", "x")], {"unused": noise(2)} | image)
    yield _case("a scalar", [_op("Relu", "x")], {"x": np.array(0.5, np.float32)})
    yield _case("an empty tensor", [_op("Relu", "x")], {"x": noise(0, 4)})
    yield _case("an open dimension", [_op("Relu", "x")], matrix, dynamic=True)
    yield _case("a size that depends on values", [_op("NonZero", "x")], {"x": noise(3, 5) > 0})
    yield _case(
        "two dtypes out", [_op("TopK", "x k", "v i")], matrix, outputs=["v", "i"], k=np.array([3])
    )
    yield _case("indices", [_op("Gather", "w x")], {"x": np.array([5, -1, 0])}, w=noise(8, 4))
    yield _case("float16", [_op("Relu", "x")], {"x": noise(2, 8).astype(np.float16)})
    yield _case("text", [_op("Identity", "x")], {"x": np.array(["a", "é"], object)})
    yield _case(
        "a quantised group",
        [
            _op("DequantizeLinear", "x scale zero", "real"),
            _op("Relu", "real", "result"),
            _op("QuantizeLinear", "result scale zero"),
        ],
        {"x": rng.integers(0, 256, (1, 4, 8, 8), np.uint8)},
        scale=np.array(0.125, np.float32),
        zero=np.array(128, np.uint8),
    )
    yield from _narrowing_cases()


def _narrowing_cases() -> Iterator[Case]:
    """A device that would compute these in a narrower type must refuse them."""
    for name, kind, dtype, left, right in (
        ("float64 keeps its digits", "Add", "float64", 1 + 3e-8, 1e-8),
        ("int64 keeps its digits", "Add", "int64", 2**40 + 1, 2),
        ("int32 keeps its digits", "Div", "int32", 2**30 + 5, 3),
        ("uint8 wraps round", "Add", "uint8", 200, 100),
    ):
        inputs = {"a": np.array([left, right], dtype), "b": np.array([right, right], dtype)}
        yield _case(name, [_op(kind, "a b")], inputs)


def _op(kind: str, inputs: str, outputs: str = "y", **attributes: Any) -> dict[str, Any]:
    wiring = {"inputs": inputs.split(), "outputs": outputs.split()}
    return {"type": kind, "attributes": attributes, **wiring}


def _case(
    name: str,
    operations: Sequence[Mapping[str, Any]],
    inputs: Mapping[str, Array],
    *,
    outputs: Sequence[str] = ("y",),
    dynamic: bool = False,
    **constants: Array,
) -> Case:
    operands = [
        {"name": key, "dtype": dtype_of(array), "shape": list(array.shape)}
        | ({"data": array.tolist()} if key in constants else {})
        | ({"shape": ["n", *array.shape[1:]]} if dynamic else {})
        for key, array in {**inputs, **constants}.items()
    ]
    description = {
        "operands": operands,
        "operations": list(operations),
        "inputs": list(inputs),
        "outputs": list(outputs),
    }
    return Case(name, load_model(description, name=name), inputs, dynamic=dynamic)
