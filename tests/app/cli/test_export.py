import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from partitioner.formats.onnx import annotated
from tests.support import HOST, assert_same, device, hetplan, noise, parse_onnx, unsplit

ODD = 'a "b" \\N <i>&lt;\n];'
INPUTS = {"c": np.array(True), "x": noise(64, 64)}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse_onnx(
        """g (bool c, float[n,64] x) => (float[n,64] y) {
           t = Sin(x)  [ahead] v = Neg(w)  [idle] u = Abs(x)
           [branch] y = If(c) <
               then_branch = a () => (float[n,64] p) { [mm] m = MatMul(t, v)  [cos] p = Cos(m) },
               else_branch = b () => (float[n,64] q) { [neg] q = Neg(t) }> }""",
        w=noise(64, 64),
    )
    model.graph.node[0].name = ODD
    onnx.save(model, "model.onnx")
    devices = [HOST | {"launch_us": 0}, device(ops=["MatMul"])]
    Path("system.json").write_text(json.dumps({"host": "cpu", "devices": devices}))
    return model


def export(*flags):
    return hetplan("export", "model.onnx", "--system", "system.json", "--shape", "x=64,64", *flags)


def notes_in(graph):
    notes = {node.name: [entry.value for entry in node.metadata_props] for node in graph.node}
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        notes |= notes_in(attribute.g)
    return notes


@pytest.mark.parametrize("inline_bytes", [1 << 20, 0])
def test_the_annotated_model_is_still_the_model(model, inline_bytes, monkeypatch):
    monkeypatch.setattr(annotated, "_MAX_INLINE_BYTES", inline_bytes)
    assert export("--annotated", "placed.onnx").status == 0
    assert Path("placed.onnx.data").exists() == (inline_bytes == 0)
    onnx.checker.check_model("placed.onnx", full_check=True)
    placed = onnx.load("placed.onnx")
    assert notes_in(placed.graph) == {
        ODD: ["cpu", "0"],
        "ahead": ["folded"],
        "idle": ["unused"],
        "branch": ["cpu", "1"],
        "mm": ["npu", "1/then_branch/0"],
        "cos": ["cpu", "1/then_branch/1"],
        "neg": ["cpu", "1/else_branch/0"],
    }
    assert placed.graph.input == model.graph.input
    assert_same(unsplit(placed, INPUTS), unsplit(model, INPUTS))


def test_node_data():
    assert export("--node-data", "data.json").status == 0
    results = json.loads(Path("data.json").read_text())["results"]
    assert (results[ODD]["value"], results["mm"]["value"]) == ("cpu", "npu")
    assert results[ODD]["bgColor"] == results["cos"]["bgColor"] != results["mm"]["bgColor"]


def test_names_stay_text_in_dot():
    assert export("--dot", "plan.dot").status == 0
    text = Path("plan.dot").read_text("utf-8")
    assert r'[label="Sin\na \"b\" \\N <i>&amp;lt;\\n];"]' in text
    structure = re.sub(r'"(?:[^"\\]|\\.)*"', "", text)
    assert (structure.count("{"), structure.count("}"), structure.count("->")) == (6, 6, 9)
    assert "step 1/then_branch/0 on npu (simulated)" in text


def test_a_stored_plan_is_exported_as_it_is():
    assert hetplan("plan", "model.onnx", "--strategy", "host", "-o", "plan.json").status == 0
    assert hetplan("export", "model.onnx", "--plan", "plan.json", "-o", "bundle").status == 0
    assert Path("bundle/plan.json").read_text() == Path("plan.json").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "say what to write"),
        (["--annotated", "model.onnx"], "also uses it"),
        (["--dot", "x", "--node-data", "x"], "also uses it"),
        (["-o", "x", "--dot", "x"], "the bundle takes for itself"),
        (["-o", "."], "name a new or empty folder"),
        (["-o", "model.onnx"], "cannot write a bundle"),
        (["-o", "b", "--plan", "plan.json"], "--shape cannot go with --plan"),
    ],
)
def test_refusals_write_nothing(flags, message):
    done = export(*flags)
    assert (done.status, message in done.err) == (2, True), done.err
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "system.json"]
