"""Models of one operation, named `core`, and what a device says of them."""

from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from partitioner.driver import PrepareOptions
from partitioner.formats import specialise
from tests.support import loaded


class Given(NamedTuple):
    """An input whose values come at run time."""

    shape: tuple
    dtype: str = "float32"


class Quantised(NamedTuple):
    """An input that comes through a DequantizeLinear."""

    source: Given | np.ndarray
    zero_point: int = 0
    scales: int | None = None
    axis: int = 0


def given(*shape, dtype="float32"):
    return Given(shape, dtype)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def ints(*values):
    return np.array(values, "int64")


def single(op_type, *inputs, outputs=1, to_dtype=None, opset=21, **attributes):
    """With `to_dtype`, a QuantizeLinear follows. An input of None is omitted."""
    nodes, declared, constants = [], [], []

    def add(name, value):
        if isinstance(value, Quantised):
            shape = () if value.scales is None else (value.scales,)
            parts = [
                add(f"{name}_stored", value.source),
                add(f"{name}_scale", np.full(shape, 0.5, "float32")),
                add(f"{name}_zero", np.full(shape, value.zero_point, value.source.dtype)),
            ]
            nodes.append(helper.make_node("DequantizeLinear", parts, [name], axis=value.axis))
        elif isinstance(value, Given):
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
            declared.append(helper.make_tensor_value_info(name, dtype, value.shape))
        elif value is not None:
            constants.append(numpy_helper.from_array(np.asarray(value), name))
        return "" if value is None else name

    read = [add(f"in{position}", value) for position, value in enumerate(inputs)]
    written = [f"out{position}" for position in range(outputs)]
    nodes.append(helper.make_node(op_type, read, written, "core", **attributes))
    if to_dtype:
        parts = [*written, add("scale", np.float32(0.5)), add("zero", np.zeros((), to_dtype))]
        written = ["stored"]
        nodes.append(helper.make_node("QuantizeLinear", parts, written))
    results = [ValueInfoProto(name=name) for name in written]
    graph = helper.make_graph(nodes, "single", declared, results, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def refusals(model, system, name="npu"):
    """Those of every operation in a loaded model."""
    refused = system.driver(name).refusals(specialise(model), PrepareOptions())
    return [refusal for each in refused.values() for refusal in each]


def said(model, system, name="npu"):
    """Every reason, as one text. Empty if the device takes the whole ONNX model."""
    return "\n".join(refusal.reason for refusal in refusals(loaded(model), system, name))
