"""A plan names its model and system by hash, so those hashes must never move either."""

import json
from pathlib import Path

import pytest

from devices import load_system
from partitioner import compile_model, load_model, load_plan
from partitioner.tuning import load_costs, with_costs

STORED = Path(__file__).parent / "fixtures/plans-v1"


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
