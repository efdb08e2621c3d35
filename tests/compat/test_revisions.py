"""What was stored for a built-in system still opens after that system has changed."""

import json
import shutil

import pytest

from devices.systems import system_files
from devices.systems.revisions import revisions
from hetplan import (
    Tracer,
    advise,
    built_in_systems,
    compile_model,
    explain,
    export_bundle,
    load_bundle,
    load_costs,
    load_model,
    load_plan,
    load_system,
    plan_model,
    with_costs,
)
from hetplan.errors import InvalidInput
from tests.support import ROOT, hetplan

STORED = ROOT / "tests/fixtures/plans-v1"
MODEL = load_model(STORED / "tiny.json")
PLAN = load_plan(STORED / "phone.plan.json")


@pytest.fixture
def changed(tmp_path, monkeypatch):
    """Every built-in system gains a full stop, and `phone`'s NPU gets another name."""
    folder = shutil.copytree(system_files._BUILT_IN_FOLDER, tmp_path / "built_in")
    for name in built_in_systems():
        document = dict(load_system(name).document)
        document["description"] += "."
        text = json.dumps(document).replace('"name": "npu"', '"name": "htp"')
        (folder / f"{name}.yaml").write_text(text)
    monkeypatch.setattr(system_files, "_BUILT_IN_FOLDER", folder)
    assert "npu" not in load_system("phone").device_names


@pytest.mark.parametrize("name", built_in_systems())
def test_each_built_in_system_is_archived(name):
    assert load_system(name).sha256 in revisions(), (
        "run: python -m devices.systems.archive_revisions"
    )


def test_each_revision_still_has_the_hash_that_files_know_it_by():
    for sha256, document in revisions().items():
        assert load_system(document).sha256 == sha256
        assert document["name"] in built_in_systems()


def test_a_plan_finds_its_revision(changed, tmp_path):
    system = load_system("phone")
    assert system.sha256 != PLAN.system.sha256 == system.at_revision(PLAN.system.sha256).sha256
    export_bundle(MODEL, system, PLAN, tmp_path / "bundle")
    for compiled in (
        compile_model(MODEL, system, plan=PLAN, fallback=False),
        compile_model(MODEL, Tracer().watch(system), plan=PLAN, fallback=False),
        load_bundle(tmp_path / "bundle", system, fallback=False),
    ):
        result = compiled.execute({"x": [[1, 2]]})
        assert result.outputs["y"].tolist() == [[7, 10]]
        assert [step.device for step in result.report.steps] == [s.device for s in PLAN.steps]
    assert explain(MODEL, system, PLAN).cost == pytest.approx(PLAN.cost)
    assert advise(MODEL, system, PLAN, effort=0.1).models[0].plan_cost == pytest.approx(PLAN.cost)


def test_a_new_plan_is_for_the_newest_revision(changed):
    system = load_system("phone")
    plan = plan_model(MODEL, system)
    assert plan.system.sha256 == system.sha256
    with pytest.raises(InvalidInput, match="different revisions of 'phone'"):
        advise([MODEL, MODEL], system, [plan, PLAN])


def test_a_cost_file_finds_its_revision(changed):
    costs = load_costs(STORED / "cpu.costs.json")
    plan = plan_model(MODEL, with_costs(load_system("cpu"), costs))
    assert (plan.system.sha256, plan.costs.measured) == (costs.system.sha256, ["cpu"])


@pytest.mark.parametrize("command", ["run", "explain", "advise", "verify", "bench"])
def test_the_commands_find_the_revision(changed, command):
    done = hetplan(command, STORED / "tiny.json", "--plan", STORED / "phone.plan.json", "--json")
    assert done.status == 0, done.err


def test_no_other_system_stands_in(changed):
    own_file = load_system(dict(load_system("phone").document))
    for system in (load_system("laptop"), own_file):
        with pytest.raises(InvalidInput, match="made for another system"):
            compile_model(MODEL, system, plan=PLAN)
