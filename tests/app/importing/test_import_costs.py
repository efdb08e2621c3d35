"""Plain tables, the cost file that they become, and planning with it."""

import json
from pathlib import Path

import pytest

from app.cli.commands.import_costs import import_times
from hetplan import (
    compile_model,
    explain,
    import_costs,
    load_costs,
    load_model,
    load_system,
    plan_model,
    with_costs,
)
from partitioner.documents import digest_of
from partitioner.errors import InvalidInput
from tests.partitioner.formats.tflite import models
from tests.support import assert_same, chain, device, hetplan, loaded, noise, system_of, unsplit

BOARD = system_of(device(launch_us=1))
ONNX = chain(["Relu", "Neg", "Abs"])
MODEL = loaded(ONNX)


def imported(text, to="npu", model=MODEL, system=BOARD, **keywords):
    return import_costs(model, system, to, text.encode(), **keywords)


@pytest.mark.parametrize(
    "text",
    [
        "operation,us\no0,1500\no2,0\n",
        "Board A\n\nType;Operation;Time (ms)\nRelu;o0;1,5\nAbs;o2;0\n;Total;1,5\n",
        "operation\tµs\no2\t0\no0\t1.5 ms\n",
    ],
)
def test_a_table(text):
    result = imported(text)
    assert result.costs.devices["npu"].operations_us == {"o0": 1500, "o2": 0}
    assert (result.matched, result.untimed, result.total_us) == (["o0", "o2"], ["o1"], 1500)


def test_what_did_not_match_is_reported_with_its_share():
    report = json.loads(json.dumps(imported("operation,us\no0,1\nO1,3\n").to_dict()))
    reason = "names no operation; did you mean 'o1'?"
    assert report["unmatched"] == [
        {"name": "O1", "line": 3, "us": 3, "share": 0.75, "reason": reason}
    ]
    assert load_costs(report["costs"]).devices["npu"].imported_from == "table"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("operation,us\nRelu,1\n", "no row names an operation.*it has 'Relu', and the model 'o0'"),
        ("operation,us\no0,1\no0,2\n", "line 3: 'o0' has a time on line 2 already"),
        ("operation,us\no0,1\n,1\n", "line 3: operation is empty"),
        ("operation;us\no0;1.500\n", "line 2: us is '1.500'"),
        ("operation,time\no0,1\n", "line 1: the header lacks us"),
    ],
)
def test_a_bad_table(text, message):
    with pytest.raises(InvalidInput, match=message):
        imported(text)


def test_a_simulated_device_plans_by_its_imported_times_and_runs_on_the_plain_system():
    on_host = imported("operation,us\no0,500\no1,500\no2,500", "cpu").costs
    costs = imported("operation,us\no0,7\no1,9000", costs=on_host).costs
    system = with_costs(BOARD, load_costs(costs.to_json().encode()))
    plan = plan_model(MODEL, system)
    assert plan.placement == {"o0": "npu", "o1": "cpu", "o2": "npu"}
    assert [step.estimate.compute_us for step in plan.steps] == [7, 500, 50]
    assert (plan.costs.measured, plan.costs.imported) == ([], ["cpu", "npu"])
    explain(MODEL, system, plan)
    inputs = {"x": noise(2, 8)}
    with compile_model(MODEL, BOARD, plan=plan) as compiled:
        assert_same(compiled.run(inputs), unsplit(ONNX, inputs))


def test_only_imported_times_are_taken_for_a_simulated_device():
    document = imported("operation,us\no0,1").to_dict()["costs"]
    del document["devices"]["npu"]["imported_from"]
    with pytest.raises(InvalidInput, match="no real device"):
        with_costs(BOARD, load_costs(document))


def test_a_cost_file_from_before_imports_keeps_its_hash():
    document = {
        "format_version": 1,
        "model": {"name": "m", "sha256": "a", "shapes": {}},
        "system": {"name": "s", "sha256": "b"},
        "devices": {"cpu": {"operations_us": {"mm": 1.5}}},
    }
    assert digest_of(load_costs(document), InvalidInput).startswith("f945986207114d7d")


def test_adding_to_tuned_costs_drops_the_plan_that_was_kept():
    document = imported("operation,us\no0,1", "cpu").to_dict()["costs"]
    del document["devices"]["cpu"]["imported_from"]
    steps = [{"device": "cpu", "operations": ["o0", "o1", "o2"]}]
    document["fastest"] = {"objective": "latency", "steps": steps, "measured_us": 3, "noise": 0}
    result = imported("operation,us\no1,2", costs=load_costs(document))
    assert result.costs.fastest is None
    assert "tuning kept is left out" in result.notes[0]
    record = plan_model(MODEL, with_costs(BOARD, result.costs)).costs
    assert (record.measured, record.imported) == (["cpu"], ["npu"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": loaded(chain(["Relu"]))}, "for another model"),
        ({"system": system_of(device())}, "on another system"),
        ({"relaxed": True}, "without relaxed"),
        ({"to": "gpu"}, "has no device 'gpu'"),
    ],
)
def test_earlier_costs_must_be_of_the_same_case(change, message):
    with pytest.raises(InvalidInput, match=message):
        imported("operation,us\no0,1", costs=imported("operation,us\no0,1").costs, **change)


def test_imported_times_outrank_a_compilers_cycles():
    model, system = load_model(models.quantised().content()), load_system("ethos-u55")
    table = "operation,us\nCONV_2D_0,1\nCONV_2D_1,2\nADD_2,0\nMAX_POOL_2D_3,0"
    plan = plan_model(model, with_costs(system, imported(table, "npu", model, system).costs))
    assert [(step.device, step.estimate.compute_us) for step in plan.steps] == [("npu", 3)]


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, times, costs = Path("net.onnx"), Path("times.csv"), Path("net.costs.json")
    model.write_bytes(chain(["Relu", "Neg"], ("n", 8)).SerializeToString())
    times.write_text("operation,us\no0,30\nconv,10\n")
    import_times(times, model, "phone", "npu", ["x=2,8"], None, False, None, None, False)
    printed = capsys.readouterr().out
    for part in ("1 of 2 operations", "still estimated: o1", "Not matched: 1 row, 25.0%"):
        assert part in printed
    import_times(times, model, None, "cpu", None, None, False, costs, costs, True)
    assert list(json.loads(capsys.readouterr().out)["costs"]["devices"]) == ["npu", "cpu"]
    planned = hetplan("plan", model, "--costs", costs, "--html", "report.html").out
    assert "imported times, not measured here, for npu, cpu" in planned
    assert "measured costs" not in planned
    with pytest.raises(InvalidInput, match="say whose times these are"):
        import_times(times, model, None, None, None, None, False, None, None, False)
    with pytest.raises(InvalidInput, match="also uses it"):
        import_times(times, model, None, "npu", None, None, False, None, times, False)
