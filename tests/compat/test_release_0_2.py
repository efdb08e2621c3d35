"""Files as release 0.2 wrote them, with the fields that it added to version 1."""

import json

import pytest

from hetplan import compile_model, load_bundle, load_model, load_plans, load_system
from tests.support import ROOT

STORED = ROOT / "tests/fixtures/release-0.2"
TINY = STORED / "../plans-v1/tiny.json"


@pytest.mark.parametrize(
    ("name", "models", "system", "field"),
    [
        ("ethos.plan.json", [STORED / "segmenter.tflite"], "ethos-u55", "compiler"),
        ("state.plan.json", [STORED / "running-sum.json"], "phone", "state"),
        ("together.plans.json", [STORED / "running-sum.json", TINY], "phone", "together"),
        ("fitted.plan.json", [TINY], STORED / "fitted.yaml", "memory"),
    ],
)
def test_its_plans_open_whole_and_run(name, models, system, field):
    written = json.loads((STORED / name).read_text())
    plans = zip(models, load_plans(STORED / name), written.get("plans", [written]), strict=True)
    for model, plan, document in plans:
        assert field in document and plan.model_dump(mode="json", exclude_unset=True) == document
        compiled = compile_model(load_model(model), load_system(system), plan=plan, fallback=False)
        report = compiled.execute(compiled.sample_inputs()).report
        assert [step.device for step in report.steps] == [s["device"] for s in document["steps"]]


def test_its_bundle_keeps_its_range_and_its_state():
    with load_bundle(STORED / "bundle", load_system("phone")).session() as session:
        assert session.run({"x": [[1, 2]]})["y"].tolist() == [[-1, -2]]
        assert session.run({"x": [[1, 5], [3, 4]]})["y"].tolist() == [[-4, -7]]
