import copy
import json

import numpy as np
import pytest

from devices import load_system
from partitioner import compile_model, load_model, plan_model
from partitioner.errors import InvalidInput, InvalidModel, NoPlan, NotRunnable, TooLarge
from partitioner.graph import Operand
from tests.support import device, system_of

TINY = {
    "name": "tiny",
    "operands": [
        {"name": "x", "dtype": "float32", "shape": ["batch", 2]},
        {"name": "w", "dtype": "float32", "shape": [2, 2], "data": [[1, 2], [3, -4]]},
    ],
    "operations": [
        {
            "name": "act",
            "type": "LeakyRelu",
            "inputs": ["h"],
            "outputs": ["y"],
            "attributes": {"alpha": 0.5},
        },
        {"name": "größe", "type": "MatMul", "inputs": ["x", "w"], "outputs": ["h"]},
    ],
    "inputs": ["x"],
    "outputs": ["y"],
}


def changed(*edits):
    """Each edit is a path into TINY followed by the new value."""
    document = copy.deepcopy(TINY)
    for *path, last, value in edits:
        target = document
        for key in path:
            target = target[key]
        if isinstance(target, list) and last == len(target):
            target.append(value)
        else:
            target[last] = value
    return document


def test_operations_come_in_any_order_and_run():
    compiled = compile_model(
        load_model(changed(("operations", 0, "device", "npu"))),
        system_of(device(ops=["LeakyRelu"])),
    )
    assert [step.operations for step in compiled.plan.steps] == [["größe"], ["act"]]
    assert compiled.run({"x": [[1, 1]]})["y"].tolist() == [[4, -1]]
    assert compiled.plan.assumptions == ["the shape of 'x' is [batch, 2]; assumed [1, 2]"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_description_gives_the_same_plan_however_it_was_saved(tmp_path, encoding):
    spelt = changed(("operands", 0, "dtype", "FP32"), ("operands", 1, "dtype", "float"))
    text = "\n" + json.dumps(spelt, indent=2, ensure_ascii=False)
    (tmp_path / "model.onnx").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    plans = [
        plan_model(load_model(source), load_system()) for source in (tmp_path / "model.onnx", TINY)
    ]
    assert plans[0].to_json() == plans[1].to_json()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("operations", 1, "inputs", ["y", "w"]), "cycle: act → größe → act"),
        (("operations", 0, "inputs", ["hh"]), "'act' reads 'hh', which is not.*did you mean 'h'"),
        (("operations", 0, "outputs", ["h"]), "'h' is written twice, by 'act' and by 'größe'"),
        (("operations", 0, "outputs", ["x"]), "'x' is written twice"),
        (("operations", 0, "name", "größe"), "both named 'größe'"),
        (
            ("operations", 0, "atributes", {}),
            r"operations\[0\] \('act'\): unknown field 'atributes'; did you mean 'attributes'",
        ),
        (("operations", 0, "attributes", {"alfa": 1}), "no attribute 'alfa'.*did you mean 'alpha'"),
        (
            ("operations", 0, "attributes", {"alpha": "big"}),
            "cannot read attribute 'alpha' as FLOAT",
        ),
        (
            ("operations", 0, "type", "LeakyRellu"),
            "unknown type 'LeakyRellu'.*did you mean 'LeakyRelu'",
        ),
        (("operations", 0, "device", "npuu"), "pinned to 'npuu'.*did you mean 'npu'"),
        (("operations", 0, "cost_us", {"npu": 1}), "lacks the host, 'cpu'"),
        (
            ("operations", 0, "cost_us", -1),
            r"\('act'\).cost_us: expected greater than or equal to 0",
        ),
        (("operands", 0, "dtype", "flaot32"), "unknown dtype 'flaot32'; did you mean 'float32'"),
        (
            ("operands", 0, "shape", [1, 3]),
            r"'größe' \(MatMul\) is invalid with 'x' float32 \[1, 3\]",
        ),
        (("operands", 0, "shape", [1.5]), "a dimension is a whole number"),
        (
            ("operands", 1, "data", [1, 2, 3]),
            r"operand 'w': the data has shape \[3\], not \[2, 2\]",
        ),
        (("operands", 2, {"name": "k", "dtype": "uint8", "data": [300]}), "300 does not fit uint8"),
        (("operands", 2, {"name": "k", "dtype": "int64", "data": [1.5]}), "1.5 does not fit int64"),
        (("operands", 2, {"name": "h", "dtype": "int32"}), "'h' is declared as int32"),
        (("operands", 2, {"name": "x", "dtype": "int32"}), "'x' is declared twice"),
        (("inputs", ["x", "z"]), "input 'z' is not declared"),
        (("outputs", ["yy"]), "nothing writes the model's output 'yy'"),
        (("format_version", 2), "reads version 1, not 2"),
    ],
)
def test_a_fault_is_named_with_its_place(edit, message):
    with pytest.raises(InvalidModel, match=message):
        plan_model(load_model(changed(edit)), load_system())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b'{"name": "a",\n "operands": [,]}', "line 2, column 15"),
        (b'{"name": "a", "name": "b"}', "'name' appears twice"),
        ('{"name": "größe"}'.encode("cp1252"), "save the file as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "expected an object"),
        (b"name: tiny\n", "not ONNX, TFLite or a JSON description"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model(content, message):
    with pytest.raises(InvalidModel, match=message):
        load_model(content)


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"X": (1, 2)}, InvalidInput, "no input 'X'; did you mean 'x'"),
        ({"x": (1, 3)}, InvalidInput, r"must have the shape \[batch, 2\], not \[1, 3\]"),
        ({"x": (-4, 2)}, InvalidInput, "must be a list of sizes"),
        ({"x": (2**60, 2)}, TooLarge, "'x' of shape"),
    ],
)
def test_a_wrong_shape(shapes, error, message):
    with pytest.raises(error, match=message):
        plan_model(load_model(TINY), load_system(), shapes=shapes)


def test_a_constant_without_data_can_be_planned_but_not_run():
    sized = {"name": "w", "dtype": "float32", "shape": [2, 2], "constant": True}
    compiled = compile_model(load_model(changed(("operands", 1, sized))), load_system())
    assert not compiled.plan.runnable
    with pytest.raises(NotRunnable, match="'w' has a size but no data"):
        compiled.run({"x": [[1, 1]]})


def test_a_vendor_operation_goes_only_to_a_device_that_names_it():
    output = {"name": "y", "dtype": "float32", "shape": ["batch", 2]}
    model = load_model(changed(("operations", 0, "type", "acme:Warp"), ("operands", 2, output)))
    with pytest.raises(NoPlan, match=r"no device takes vendor operation 'act' \(acme:Warp\)"):
        plan_model(model, system_of(device()))
    compiled = compile_model(model, system_of(device(ops=["acme:Warp"])), shapes={"x": (5, 2)})
    assert compiled.graph.operands["y"].shape == (5, 2)
    with pytest.raises(NotRunnable, match="is simulated"):
        compiled.run({"x": np.ones((5, 2), np.float32)})


def test_a_priced_description_is_planned_as_written():
    document = {
        "operands": [{"name": name, "dtype": "float32", "shape": [250]} for name in "xtuy"],
        "operations": [
            {"name": "a", "type": "Conv", "inputs": ["x"], "outputs": ["t"], "cost_us": 100},
            {"name": "dead", "type": "Neg", "inputs": ["x"], "outputs": ["u"], "cost_us": 1},
            {
                "name": "b",
                "type": "Conv",
                "inputs": ["t"],
                "outputs": ["y"],
                "cost_us": {"cpu": 50, "npu": 7},
            },
        ],
        "inputs": ["x"],
        "outputs": ["y"],
    }
    npu = device(ops=["Conv"], launch_us=3, transfer_gb_s=1)
    plan = compile_model(load_model(document), system_of(npu), strategy="nnapi").plan
    assert [(step.device, step.operations) for step in plan.steps] == [
        ("cpu", ["dead"]),
        ("npu", ["a", "b"]),
    ]
    assert plan.estimate.latency_us == pytest.approx((10 + 1) + (3 + 2 + 10 + 7))
    assert plan.estimate.energy == pytest.approx((10 + 1) + (3 + 2 + 10 + 5))
    assert plan.estimate.makespan_us == plan.estimate.period_us == pytest.approx(22)


def test_bodies_and_tensor_attributes():
    def branch(operation):
        return {"operations": [operation | {"outputs": ["r"]}], "outputs": ["r"]}

    filled = {"type": "Constant", "attributes": {"value": {"dtype": "float32", "data": [7, 8]}}}
    bodies = {
        "then_branch": branch({"type": "Gelu", "inputs": ["x"]}),
        "else_branch": branch(filled),
    }
    document = {
        "operands": [
            {"name": "c", "dtype": "bool", "shape": []},
            {"name": "x", "dtype": "float32", "shape": [2]},
        ],
        "operations": [{"type": "If", "inputs": ["c"], "outputs": ["y"], "attributes": bodies}],
        "inputs": ["c", "x"],
        "outputs": ["y"],
    }
    compiled = compile_model(load_model(document), system_of(), fallback=False)
    assert compiled.run({"c": True, "x": [0, 20]})["y"].tolist() == [0, 20]
    assert compiled.run({"c": False, "x": [0, 20]})["y"].tolist() == [7, 8]


def test_an_absurd_shape_is_refused_without_working_out_its_size():
    shape = [2**62] * 20_000
    assert Operand("x", "float32", tuple(shape)).estimated_bytes.bit_length() < 300
    assert Operand("x", "float32", (*shape, 0)).estimated_bytes == 0
    model = copy.deepcopy(TINY)
    model["operands"][0]["shape"] = shape
    with pytest.raises(TooLarge, match="more than 64 dimensions"):
        load_model(model)
