"""A format that hetplan has never heard of goes through the public functions."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from partitioner import (
    compile_model,
    explain,
    export_bundle,
    load_bundle,
    load_model,
    plan_model,
    verify,
)
from partitioner.errors import InvalidModel
from partitioner.formats import format_of, registered_format, specialise
from partitioner.measuring.ranges import RangeRecorder
from tests.devices.plugins import install
from tests.partitioner.formats.toy import ToyFormat, toy_file
from tests.support import HOST, ROOT, chain, device, hetplan, noise, system_of

BODY = [["v"], ["w"], [["inner", "grind", ["v"], "g"], ["flip", "If", ["g"], "w"]]]
CONTENT = toy_file(
    64,
    ["x"],
    ["y"],
    ["first", "grind", ["x"], "a"],
    ["size", "Loop", ["a"], "b"],
    ["again", "thrice", ["b"], "c", BODY],
    ["sum", "plus", ["c", "x"], "y"],
)
X = noise(64)
Y = X - np.sin(-np.sin(-np.sin(np.abs(np.sin(X)))))
NPU = device(ops=["grind"], launch_us=5)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    for folder in install(tmp_path, toy="tests.partitioner.formats.toy:ToyEngine"):
        monkeypatch.syspath_prepend(folder)
    with registered_format("toy", ToyFormat()):
        yield load_model(CONTENT)


def devices_of(plan):
    return [(step.device, step.operations) for step in plan.steps]


def test_its_own_work_and_loop_decide_the_plan(toy):
    plan = plan_model(toy, system_of(NPU))
    assert devices_of(plan) == [
        ("npu", ["first"]),
        ("cpu", ["size"]),
        ("cpu", ["again"]),
        ("cpu", ["sum"]),
    ]
    body = plan.steps[2].bodies["each"]
    assert devices_of(body) == [("npu", ["inner"]), ("cpu", ["flip"])]
    assert plan.steps[2].estimate.time_us == pytest.approx(3 * body.estimate.latency_us)


@pytest.mark.parametrize("strategy", ["search", "nnapi", "host"])
def test_it_runs_on_the_usual_host_and_on_a_simulated_device(toy, strategy):
    compiled = compile_model(toy, system_of(NPU), strategy=strategy, fallback=False)
    np.testing.assert_array_equal(compiled.run({"x": X})["y"], Y)
    assert verify(compiled, {"x": X}).ok


def test_it_is_explained(toy):
    system = system_of(NPU)
    found = {each.name: each for each in explain(toy, system, plan_model(toy, system)).operations}
    assert (found["again"].status, found["inner"].device) == ("split", "npu")
    assert [each.verdict for each in found["flip"].alternatives] == ["refused"]


def test_its_ranges_are_recorded_inside_its_loop(toy):
    recorder = RangeRecorder(compile_model(toy, system_of(NPU)))
    recorder.observe({"x": X})
    assert recorder.ranges.keys() == set("xabcyvgw")


def test_its_bundle_holds_its_own_files_and_can_be_replaced(toy, tmp_path):
    system, folder = system_of(NPU), tmp_path / "bundle"
    for _ in range(2):
        export_bundle(toy, system, plan_model(toy, system), folder)
    assert {path.suffix for path in folder.glob("step-*")} == {".toy"}
    np.testing.assert_array_equal(load_bundle(folder, system).run({"x": X})["y"], Y)


def test_the_command_line_takes_it(toy, tmp_path):
    model, board = tmp_path / "model", tmp_path / "board.json"
    model.write_bytes(CONTENT)
    board.write_text(json.dumps({"host": "cpu", "devices": [HOST, NPU]}))
    np.savez(tmp_path / "in.npz", x=X)
    files = ["--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"]
    assert hetplan("run", model, "--system", board, *files).status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], Y)
    assert "thrice" in hetplan("explain", model, "--system", board, "--all").out
    refused = hetplan("export", model, "--system", board, "--annotated", tmp_path / "a.onnx")
    assert refused.status == 2
    assert "only an ONNX model can be annotated" in refused.err


def test_a_system_may_name_its_operators(toy):
    assert not system_of(device(ops=["plus", "grind", "thrice"])).warnings


def test_a_runtime_for_onnx_refuses_it(toy):
    pytest.importorskip("openvino")
    system = system_of({"name": "ov", "driver": "openvino"})
    first = explain(toy, system, plan_model(toy, system), ["first"]).operations[0]
    assert first.alternatives[0].refusals[0].reason == "OpenVINO runs ONNX models, not toy"


def test_a_graph_keeps_its_format(toy):
    part = pickle.loads(pickle.dumps(specialise(toy).segment(["again"])))
    for graph in (part, replace(part, name="other"), part.operations[0].bodies["each"]):
        assert isinstance(format_of(graph), ToyFormat)
    assert load_model(chain(["Relu"])).format == "onnx"


def test_a_format_is_known_only_while_it_is_registered():
    with registered_format("toy", ToyFormat()):
        model = load_model(CONTENT)
    with pytest.raises(InvalidModel, match="format, 'toy', is not known"):
        format_of(model)
    with pytest.raises(ValueError, match="already"), registered_format("onnx", ToyFormat()):
        pass


def test_no_format_is_imported_before_its_first_use():
    code = "import sys, partitioner.formats; print(*{'onnx', 'onnxruntime'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True)
    assert done.stdout.split() == []
