"""A plan names its model and system by hash, so those hashes must never move either."""

import json

import numpy as np
import onnx
import pytest

from devices import load_system
from partitioner import (
    compile_model,
    explain,
    load_bundle,
    load_model,
    load_plan,
    plan_model,
    verify,
)
from partitioner.tuning import load_costs, with_costs
from tests.partitioner.formats.tflite.building import Plain, random_inputs
from tests.support import ROOT, assert_same, unsplit

STORED = ROOT / "tests/fixtures/plans-v1"


@pytest.mark.parametrize("name", ["board", "cpu", "edge-gpu", "laptop", "phone", "usb-stick"])
def test_a_plan_of_version_1_opens_whole_and_runs(name):
    path = STORED / f"{name}.plan.json"
    plan = load_plan(path)
    system = load_system(STORED / "board.yaml" if name == "board" else name)
    compiled = compile_model(load_model(STORED / "tiny.json"), system, plan=plan, fallback=False)
    assert compiled.run({"x": [[1, 2]]})["y"].tolist() == [[7, 10]]
    assert plan.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())


def test_a_cost_file_of_version_1_opens_whole_and_plans():
    path = STORED / "cpu.costs.json"
    costs = load_costs(path)
    compiled = compile_model(
        load_model(STORED / "tiny.json"), with_costs(load_system("cpu"), costs)
    )
    assert compiled.plan.costs.measured == ["cpu"]
    assert costs.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())


def test_a_plan_replays_the_folding_that_it_recorded():
    model, system = load_model(STORED / "folding.onnx"), load_system(STORED / "folding.yaml")
    plan = load_plan(STORED / "folding.plan.json")
    today = plan_model(model, system, strategy="priority")
    # A tied weight, a type of unknown cost and an unconfirmed shape; and a function's result.
    assert set(plan.folded) - set(today.folded) >= {"tie", "lrn", "size"}
    assert set(today.folded) - set(plan.folded) == {"shape"}
    assert plan.copies and plan.pool.outside

    compiled = compile_model(model, system, plan=plan, fallback=False)
    inputs = {"ids": np.int64([3, 1, 4, 1]), "m": np.float32([[1, 2], [3, 4]])}
    assert_same(compiled.run(inputs), unsplit(onnx.load(STORED / "folding.onnx"), inputs))
    assert explain(model, system, plan, ["head"]).operations
    assert verify(compiled, inputs).ok


def test_a_cost_file_outlives_a_change_in_folding():
    costs = load_costs(STORED / "folding.costs.json")
    plan = plan_model(load_model(STORED / "folding.onnx"), with_costs(load_system("cpu"), costs))
    assert plan.costs.measured == ["cpu"]


def test_a_tflite_plan_and_bundle_of_version_1_open_whole_and_run():
    folder, system = STORED.with_name("tflite-v1"), load_system("ethos-u55")
    content, path = (folder / "model.tflite").read_bytes(), folder / "bundle/plan.json"
    plan = load_plan(path)
    assert plan.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())
    stored = compile_model(load_model(content), system, plan=plan, fallback=False)
    bundled, plain = load_bundle(folder / "bundle", system, fallback=False), Plain(content)
    for inputs in (random_inputs(stored.graph, seed) for seed in range(2)):
        expected = plain(inputs)
        assert_same(stored.run(inputs), expected)
        assert_same(bundled.run(inputs), expected)
