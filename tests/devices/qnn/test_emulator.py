"""Qualcomm's own compiler and emulator, on small models."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from devices import load_system
from devices.conformance import check_driver
from devices.conformance.cases import standard_cases
from hetplan import compare, compile_model, explain, load_model
from partitioner.errors import InvalidSystem
from tests.support import (
    HOST,
    assert_same,
    chain,
    hetplan,
    loaded,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

plugin = pytest.importorskip("onnxruntime_qnn")

SNAPDRAGON = "snapdragon-8-gen-3"
ON_THE_NPU = {"strategy": "priority", "relaxed": True}
FLOAT16 = 1e-2


def placement(plan):
    return [(step.device, step.operations) for step in plan.steps]


def test_a_split_model_is_right_and_marked_as_simulated():
    model = parse_onnx(
        """g (float[1,24,56,56] x) => (y) {
            [pool] a = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)
            [sinh] b = Sinh(a)
            [conv] y = Conv(b, w)
        }""",
        w=noise(4, 24, 3, 3),
    )
    inputs, system = {"x": noise(1, 24, 56, 56)}, load_system(SNAPDRAGON)
    with compile_model(loaded(model), system, fallback=False, **ON_THE_NPU) as compiled:
        result = compiled.execute(inputs)
    assert placement(compiled.plan) == [("npu", ["pool"]), ("cpu", ["sinh"]), ("npu", ["conv"])]
    assert all(step.simulated for step in result.report.steps)
    assert_same(result.outputs, unsplit(model, inputs), FLOAT16)
    (sinh,) = explain(loaded(model), system, compiled.plan, ["sinh"]).operations
    assert sinh.alternatives[0].reason.startswith("QNN: Operators of type `Sinh`")


def test_an_old_clip_and_the_square_of_minus_zero_are_right():
    body = "y = Clip<min=0.0, max=6.0>(x) z = Pow(x, two)"
    model = parse_onnx(f"g (float[4] x) => (y, z) {{ {body} }}", 10, two=np.float32(2))
    inputs, system = {"x": np.array([-0.0, -1e-9, -3, 7], np.float32)}, load_system(SNAPDRAGON)
    with compile_model(loaded(model), system, fallback=False, **ON_THE_NPU) as compiled:
        assert [step.device for step in compiled.plan.steps] == ["npu"]
        assert_same(compiled.run(inputs), unsplit(model, inputs), FLOAT16)


def test_float32_stays_off_the_npu_unless_relaxed(tmp_path):
    onnx.save(chain(["Relu"]), tmp_path / "model.onnx")
    said = hetplan("explain", tmp_path / "model.onnx", "--system", SNAPDRAGON).out
    assert "computes float32 as float16; allow that with `relaxed`" in said


def test_a_model_without_weights_is_asked_about():
    description = {
        "operands": [
            {"name": "x", "dtype": "float32", "shape": [1, 64]},
            {"name": "w", "dtype": "float32", "shape": [64, 64], "constant": True},
        ],
        "operations": [
            {"name": "product", "type": "MatMul", "inputs": ["x", "w"], "outputs": ["t"]},
            {"name": "sinh", "type": "Sinh", "inputs": ["t"], "outputs": ["y"]},
        ],
        "inputs": ["x"],
        "outputs": ["y"],
    }
    plan = compile_model(load_model(description), load_system(SNAPDRAGON), **ON_THE_NPU).plan
    assert placement(plan) == [("npu", ["product"]), ("cpu", ["sinh"])]


def test_int64_runs_on_the_npu_until_a_value_needs_more_than_32_bits():
    model = loaded(parse_onnx("g (int64[2] x) => (y) { y = Abs(x) }"))
    with compile_model(model, load_system(SNAPDRAGON), **ON_THE_NPU) as compiled:
        for value, device in ((2**30 + 1, "npu"), (2**40, "cpu")):
            result = compiled.execute({"x": np.array([-value, 1])})
            assert result.outputs["y"].tolist() == [value, 1]
            assert result.report.steps[0].device == device
    assert "32 bits" in result.report.fallbacks[0].cause


def test_what_it_takes_only_beside_its_neighbours_is_not_cut_from_them():
    gelu = parse_onnx(
        """g (float[1,64] x) => (y) {
            [div] a = Div(x, root) [erf] b = Erf(a) [add] c = Add(b, one)
            [mul] d = Mul(x, c) [halve] y = Mul(d, half)
        }""",
        **{name: np.float32(n) for name, n in {"root": 2**0.5, "one": 1, "half": 0.5}.items()},
    )
    model, speed = loaded(gelu), {"relaxed": {"time": 0.001, "energy": 0.1}}
    options = {"soc_model": 57, "htp_arch": 75}
    system = system_of({"name": "npu", "driver": "qnn", "options": options, "performance": speed})
    assert compile_model(model, system, relaxed=True).plan.placement["erf"] == "npu"
    with compile_model(model, system, relaxed=True, pins={"mul": "cpu"}, fallback=False) as cut:
        inputs = {"x": noise(1, 64)}
        assert cut.plan.placement["erf"] == "cpu"
        assert_same(cut.run(inputs), unsplit(gelu, inputs), FLOAT16)
    (erf,) = explain(model, system, cut.plan, ["erf"]).operations
    assert "apart from some of its neighbours" in erf.alternatives[0].reason
    (row,) = compare(model, system, cut.plan, strategies=["search"], frontier=0).rows
    assert row.cost == pytest.approx(cut.plan.estimate.latency_us)


def test_the_kit_retries_in_float16(monkeypatch):
    wanted = {
        "Conv": ("passed", True),
        "an unused input": ("passed", True),
        "Dropout passes its input on": ("passed", True),
        "a quantised group": ("passed", False),
        "Pad on an empty tensor": ("refused", False),
        "int64 keeps its digits": ("refused", False),
    }
    cases = [case for case in standard_cases() if case.name in wanted]
    monkeypatch.setattr("devices.conformance.checks.standard_cases", lambda: cases)
    outcomes = check_driver(load_system(SNAPDRAGON).driver("npu")).outcomes
    assert {each.case: (each.status, each.relaxed) for each in outcomes} == wanted


def test_the_emulator_is_no_device_of_this_machine():
    ep = system_of({"name": "ep", "driver": "onnxruntime", "options": {"provider": "qnn"}})
    if not ep.driver("ep").simulated:
        pytest.skip("this machine has a real NPU")
    listed = json.loads(hetplan("devices", "--json").out)
    assert "emulated" in listed["drivers"][0]["left_out"]["QNN"]
    assert "ort-qnn" not in [device["name"] for device in listed["devices"]]


def test_a_library_is_taken_by_its_path(tmp_path):
    """In a process of its own, which has yet to register it."""
    onnx.save(chain(["Relu"]), model := tmp_path / "model.onnx")
    options = {"provider": "QNN", "library": plugin.get_library_path()}
    devices = [HOST, {"name": "ep", "driver": "onnxruntime", "options": options}]
    (system := tmp_path / "system.json").write_text(
        json.dumps({"name": "board", "host": "cpu", "devices": devices})
    )
    script = (
        "import pkgutil; pkgutil.iter_modules = list\n"  # so that no package is discovered
        "from hetplan.cli.main import main; main()"
    )
    flags = ["--system", system, "--relaxed", "--strategy", "priority", "--json"]
    command = [sys.executable, "-c", script, "plan", model, *flags]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [step["device"] for step in plan["steps"]] == ["ep"]


def test_a_provider_comes_from_one_library(tmp_path):
    load_system(SNAPDRAGON)
    (other := tmp_path / "other.so").touch()
    options = {"provider": "QNN", "library": str(other)}
    with pytest.raises(InvalidSystem, match="already has that provider"):
        system_of({"name": "ep", "driver": "onnxruntime", "options": options})
