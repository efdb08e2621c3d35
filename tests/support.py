"""Small models and systems for the tests."""

import io
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from app.cli.main import main
from devices import load_system
from partitioner import load_model

ROOT = Path(__file__).parent.parent
HOST = {"name": "cpu", "driver": "onnxruntime", "launch_us": 10, "options": {"threads": 1}}
FAST = {kind: {"time": 0.1, "energy": 0.1} for kind in ("float32", "quant8")}
needs_qnn = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs the extra `qnn`")


def device(name="npu", ops=None, **fields):
    spec = {"name": name, "driver": "simulated", "performance": FAST, "options": {"threads": 1}}
    return spec | ({} if ops is None else {"ops": ops}) | fields


def system_of(*devices, host=HOST):
    return load_system({"name": "board", "host": host["name"], "devices": [host, *devices]})


def parse_onnx(text, opset=17, **constants):
    """A model in ONNX's own text syntax, with keyword arguments as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "acme": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def loaded(model):
    return load_model(model.SerializeToString())


def unsplit(model, inputs):
    """What plain ONNX Runtime gives, by output name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(actual, expected, tolerance=1e-5):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        pairs = (
            zip(actual[name], value, strict=True)
            if isinstance(value, list)
            else [(actual[name], value)]
        )
        for got, wanted in pairs:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            if wanted.dtype.kind == "f":
                peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * peak, err_msg=name)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=name)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def chain(types, shape=(2, 8)):
    """x → types[0] → types[1] → … → y, with operations o0, o1… and temporaries t1, t2…"""
    names = ["x", *(f"t{index}" for index in range(1, len(types))), "y"]
    nodes = [helper.make_node(t, [names[i]], [names[i + 1]], f"o{i}") for i, t in enumerate(types)]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph(nodes, "chain", [x], [y])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def hetplan(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return Finished(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def branching():
    """An If, which no device but the host takes, around products that the NPU is better at."""

    def op(name, kind, *inputs):
        return {"name": name, "type": kind, "inputs": inputs, "outputs": [f"{name}_out"]}

    def body(*operations):
        return {"operations": operations, "outputs": operations[-1]["outputs"]}

    bodies = {
        "then_branch": body(
            op("square", "MatMul", "x", "x"),
            op("negate", "Neg", "square_out"),
            op("cube", "MatMul", "negate_out", "x"),
        ),
        "else_branch": body(op("absolute", "Abs", "x")),
    }
    model = {
        "name": "branching",
        "operands": [
            {"name": "x", "dtype": "float32", "shape": [512, 512]},
            {"name": "c", "dtype": "bool", "shape": []},
        ],
        "operations": [op("choice", "If", "c") | {"attributes": bodies}],
        "inputs": ["x", "c"],
        "outputs": ["choice_out"],
    }
    npu = device(ops=["MatMul"], launch_us=20)
    return model, {"name": "board", "host": "cpu", "devices": [HOST, npu]}
