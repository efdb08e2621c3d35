"""Cases at the edges of what operators do, where a runtime may be wrong without a word."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from devices.conformance.case import Case, case, op
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import with_bodies

Noise = Callable[..., Array]


def edge_cases(noise: Noise) -> Iterator[Case]:
    yield from _passed_on(noise)
    yield from _run_time_operands(noise)
    yield from _empty(noise)
    yield from _rare_forms(noise)
    yield _loop(noise)


def _passed_on(noise: Noise) -> Iterator[Case]:
    """An optimiser removes these operations, and the output must still be a copy."""
    x, resized = {"x": noise(3, 4)}, [{"x": noise(n, 4)} for n in (5, 1)]
    for passing in (op("Dropout", "x"), op("Sum", "x"), op("Cast", "x", to="float32")):
        name = f"{passing['type']} passes its input on"
        yield case(name, [passing], x)
        yield case(f"{name}, at any size", [passing], x, dynamic=True, later=resized)
    yield case(
        "an input and a result are each passed on",
        [op("Relu", "x"), op("Dropout", "x", "a"), op("Dropout", "y", "b")],
        x,
        outputs=["a", "y", "b"],
    )


def _run_time_operands(noise: Noise) -> Iterator[Case]:
    """Each is usually a constant, which a compiler may take for granted."""
    x, one, three = {"x": noise(4, 6)}, np.array(1, np.float32), np.array(3, np.float32)
    yield case(
        "Pad with a run-time value",
        [op("Pad", "x pads value")],
        x | {"value": three},
        later=[{"value": one}],
        pads=np.array([1, 1, 1, 1]),
    )
    yield case(
        "Clip with a run-time bound",
        [op("Clip", "x low")],
        x | {"low": one / 2},
        later=[{"low": -one / 2}],
    )
    bounds = {"start": one, "limit": 2 * three}
    backwards = [{"start": 5 * one, "limit": 2 * one}, {"limit": one}]
    counting = [op("Range", "start limit step")]
    yield case("a Range that may be empty", counting, bounds, later=backwards, step=one)
    yield case("a Range with a run-time step", counting, bounds | {"step": one}, later=backwards)
    yield case(
        "a run after one that fails",
        [op("Add", "x b")],
        x,
        dynamic=True,
        later=[{"x": noise(3, 6)}],
        b=noise(4, 6),
    )


def _empty(noise: Noise) -> Iterator[Case]:
    x, nothing, last = {"x": noise(3, 4)}, {"x": noise(0, 4)}, np.array(-1)
    constants: dict[str, Any]
    for operation, constants in (
        (op("Gather", "x i", axis=1), {"i": last}),
        (op("ReduceSum", "x axes"), {"axes": np.array([0])}),
        (op("Pad", "x pads"), {"pads": np.array([1, 0, 1, 0])}),
        (op("Concat", "x w", axis=0), {"w": noise(2, 4)}),
    ):
        name, only = f"{operation['type']} on an empty tensor", [operation]
        yield case(name, only, nothing, **constants)
        yield case(f"{name} at run time", only, x, dynamic=True, later=[nothing], **constants)
    yield case(
        "Expand to an empty tensor, and then Add",
        [op("Expand", "x to", "wide"), op("Add", "wide w")],
        x | {"to": np.array([4, 3, 4])},
        later=[{"to": np.array([0, 3, 4])}],
        w=noise(4),
    )
    yield case(
        "a product over an axis that turns out empty",
        [
            op("Slice", "x start end", "rest"),
            op("Transpose", "rest", "flipped"),
            op("MatMul", "flipped rest"),
        ],
        x,
        dynamic=True,
        # The slice of one row is empty. The step may not know that before it runs.
        later=[{"x": noise(1, 4)}],
        start=np.array([1]),
        end=np.array([99]),
    )


def _rare_forms(noise: Noise) -> Iterator[Case]:
    for dtype in ("uint8", "uint16", "int16"):
        yield case(
            f"quantising to {dtype} saturates",
            [
                op("QuantizeLinear", "x scale zero", "q"),
                op("DequantizeLinear", "q scale zero", "real"),
                op("Conv", "real w"),
            ],
            {"x": noise(1, 3, 8, 8)},
            opset=21,
            scale=np.array(2**-16, np.float32),
            zero=np.array(0, dtype),
            w=noise(4, 3, 3, 3),
        )
    yield case(
        "RoiAlign",
        [op("RoiAlign", "x boxes batch", output_height=2, output_width=2)],
        {"x": noise(1, 2, 8, 8)},
        boxes=np.array([[0, 0, 5, 5], [1.5, 2, 6, 7]], np.float32),
        batch=np.array([0, 0]),
    )
    yield case("HardSigmoid with a beta of 0", [op("HardSigmoid", "x", beta=0)], {"x": noise(2, 8)})
    yield case(
        "a pooling window that would start in the padding",
        [op("MaxPool", "x", kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1)],
        {"x": noise(1, 2, 4)},
    )
    yield case(
        "a strided Conv from one channel to one column",
        [op("Conv", "x w", strides=[1, 2], pads=[1, 1, 1, 1])],
        {"x": noise(1, 1, 9, 2)},
        w=noise(3, 1, 3, 3),
    )
    yield case(
        "a constant divided by a layer's result",
        [op("MatMul", "x w", "t"), op("Div", "three t")],
        {"x": 2 + noise(3, 4), "w": 2 + noise(4, 5)},
        three=np.array(3, np.float32),
    )
    yield case(
        "FusedMatMul with transBatchB",
        [op("com.microsoft:FusedMatMul", "a b", transBatchB=1)],
        {"a": noise(3, 3, 3), "b": noise(3, 3, 3)},
    )
    yield case(
        "MultiHeadAttention with a bias",
        [op("com.microsoft:MultiHeadAttention", "q k v bias", num_heads=2)],
        {name: noise(1, 3, 8) for name in "qkv"},
        bias=noise(24),
    )


def _loop(noise: Noise) -> Case:
    """A description has no bodies, so this one is put in afterwards."""
    x, go, trips = noise(2), np.array(True), np.array(2)
    body = case(
        "body",
        [
            op("Identity", "go", "again") | {"name": "again"},
            op("Neg", "x", "row") | {"name": "row"},
        ],
        {"trip": trips, "go": go, "x": x},
        outputs=["again", "row"],
    ).model
    outer = case(
        "a Loop of no trips",
        [op("Loop", "trips start")],
        {"x": x, "trips": trips, "start": go},
        later=[{"trips": np.array(0)}, {"start": ~go}],
    )
    loop = with_bodies(outer.model.operations[0], {"body": replace(body, captured=("x",))})
    return replace(outer, model=replace(outer.model, operations=(loop,)))
