"""A case of the kit, and shorthand for writing one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partitioner.driver import Value
from partitioner.formats.loading import load_model
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array, dtype_of


@dataclass(frozen=True)
class Case:
    name: str
    model: Graph
    inputs: Mapping[str, Value]
    # By output. Absent: what ONNX Runtime gives, which cannot serve for a vendor operation.
    expected: Mapping[str, Value] | None = None
    # Whether the model is prepared with the dimensions that it leaves open still open.
    dynamic: bool = False
    # The inputs of further runs of the same step, in which open dimensions may have other sizes.
    later: Sequence[Mapping[str, Value]] = ()


def op(kind: str, inputs: str, outputs: str = "y", **attributes: Any) -> dict[str, Any]:
    wiring = {"inputs": inputs.split(), "outputs": outputs.split()}
    return {"type": kind, "attributes": attributes, **wiring}


def case(
    name: str,
    operations: Sequence[Mapping[str, Any]],
    inputs: Mapping[str, Array],
    *,
    outputs: Sequence[str] = ("y",),
    dynamic: bool = False,
    later: Sequence[Mapping[str, Array]] = (),
    opset: int | None = None,
    **constants: Array,
) -> Case:
    """`dynamic` leaves each input's first dimension open. `later` lists only what changes."""
    operands = [
        {"name": key, "dtype": dtype_of(array), "shape": list(array.shape)}
        | ({"data": array.tolist()} if key in constants else {})
        | ({"shape": [None, *array.shape[1:]]} if dynamic and key in inputs else {})
        for key, array in {**inputs, **constants}.items()
    ]
    description = {
        "operands": operands,
        "operations": list(operations),
        "inputs": list(inputs),
        "outputs": list(outputs),
    } | ({"opset": opset} if opset else {})
    first, *runs = (
        {key: np.asarray(value) for key, value in {**inputs, **changed}.items()}
        for changed in ({}, *later)
    )
    return Case(name, load_model(description, name=name), first, dynamic=dynamic, later=runs)
