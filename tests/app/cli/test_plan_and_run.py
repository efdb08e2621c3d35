import json

import numpy as np
import onnx
import pytest

from tests.support import HOST, assert_same, chain, device, hetplan, noise, unsplit

MODEL = chain(["Relu", "Neg", "Relu", "Cos"], shape=["n", 8])
SPLIT = ("--system", "board.json", "--strategy", "nnapi")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("in.npz", x=noise(3, 8))
    for name, fail in (("board", None), ("broken", "execute")):
        system = {"name": name, "host": "cpu", "devices": [HOST, device(ops=["Relu"], fail=fail)]}
        (tmp_path / f"{name}.json").write_text(json.dumps(system))
    return tmp_path


def test_plan_prints_a_report():
    status, out, _ = hetplan("plan", "model.onnx", *SPLIT)
    assert status == 0
    for expected in (
        "4 steps",
        "npu (simulated)",
        "transfer",
        "priority",
        "Pool:",
        "assumed [1, 8]",
    ):
        assert expected in out


def test_a_stored_plan_runs_and_reports(folder):
    printed = hetplan(
        "plan", "model.onnx", *SPLIT, "--shape", "x=3,8", "--json", "-o", "plan.json"
    ).out
    plan = json.loads((folder / "plan.json").read_text())
    assert json.loads(printed) == plan
    files = ("--inputs", "in.npz", "--outputs", "out.npz", "--report", "report.json")
    assert (
        hetplan("run", "model.onnx", "--system", "board.json", "--plan", "plan.json", *files).status
        == 0
    )
    assert_same(dict(np.load("out.npz")), unsplit(MODEL, {"x": noise(3, 8)}))
    report = json.loads((folder / "report.json").read_text())
    assert report["plan"] == plan
    assert [(step["device"], step["fell_back"]) for step in report["steps"]] == [
        ("npu", False),
        ("cpu", False),
    ] * 2


def test_run_says_when_it_makes_inputs_up_and_tells_measured_from_estimated():
    status, out, err = hetplan("run", "model.onnx", *SPLIT)
    assert status == 0
    assert "seed 0" in err
    assert "Measured" in out
    assert "Estimated" in out


def test_fallback_is_reported_or_refused():
    arguments = ("run", "model.onnx", "--system", "broken.json", "--strategy", "nnapi")
    status, _, err = hetplan(*arguments)
    assert (status, "Step 0 fell back from npu" in err) == (0, True)
    status, _, err = hetplan(*arguments, "--no-fallback")
    assert (status, "error: step 0 failed on npu" in err) == (1, True)


def test_verify(folder):
    status, out, _ = hetplan("verify", "model.onnx", *SPLIT, "--inputs", "in.npz")
    assert (status, "matches the unsplit model on 4 tensors" in out) == (0, True)
    lossy = device(ops=["Relu"], performance={"relaxed": {"time": 0.1}})
    (folder / "board.json").write_text(json.dumps({"host": "cpu", "devices": [HOST, lossy]}))
    status, out, _ = hetplan("verify", "model.onnx", *SPLIT, "--relaxed", "--tolerance", "1e-6")
    assert (status, "Step 0 on npu first diverges, at 't1'" in out) == (1, True)


def test_a_printed_system_is_a_system_file(folder):
    assert "phone (default)" in hetplan("systems").out
    (folder / "mine.yaml").write_text(hetplan("systems", "phone").out)
    mine, built_in = (
        hetplan("plan", "model.onnx", "--json", "--system", s).out for s in ("mine.yaml", "phone")
    )
    assert mine == built_in


def test_names_stay_text_in_the_terminal():
    model = chain(["Relu"])
    model.graph.node[0].name = "[red]\x1b[2J:smile:"
    onnx.save(model, "odd.onnx")
    assert r"[red]\x1b[2J:smile:" in hetplan("plan", "odd.onnx").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan missing.onnx", "cannot read missing.onnx"),
        ("plan in.npz", "zip archive"),
        ("plan model.onnx --system phoen", "did you mean 'phone'"),
        ("plan model.onnx --strategy nnap", "did you mean 'nnapi'"),
        ("plan model.onnx --shape x=1,a", "not a list of sizes"),
        ("plan model.onnx --shape 1,8", "needs a name"),
        ("plan model.onnx --shape x=1,9", "must have the shape [n, 8]"),
        ("plan model.onnx --objective makespan --deadline-us 5", "cannot go with"),
        ("plan model.onnx -o model.onnx", "also uses it"),
        ("plan model.onnx -o nowhere/plan.json", "no folder nowhere"),
        ("run model.onnx --inputs in.npz --shape x=1,8", "the inputs have it as [3, 8]"),
        ("run model.onnx --plan board.json --strategy host", "--strategy cannot go with --plan"),
        ("run model.onnx --plan board.json", "board.json: the field 'kind' is missing"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, message):
    status, out, err = hetplan(*arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("command", ["run", "bench", "verify"])
def test_a_bad_time_out_is_refused_before_the_model_is_read(command):
    result = hetplan(command, "never-read.onnx", "--step-timeout", "0")
    assert (result.status, "time-out must be above 0" in result.err) == (2, True)


@pytest.mark.parametrize("rows", ["500", "1..999"])
def test_a_run_at_other_shapes_says_so_and_gives_their_estimate(rows):
    exact = json.loads(hetplan("plan", "model.onnx", *SPLIT, "--shape", "x=3,8", "--json").out)
    hetplan("plan", "model.onnx", *SPLIT, "--shape", f"x={rows},8", "-o", "plan.json")
    stored = ("--system", "board.json", "--plan", "plan.json")
    _, out, err = hetplan("run", "model.onnx", *stored, "--inputs", "in.npz", "--json")
    report = json.loads(out)
    assert "Input 'x' is [3, 8], not the" in err
    assert report["estimated_us"] == exact["estimate"]["latency_us"]
    assert (report["estimated_shapes"], report["simulated"]) == ({"x": [3, 8]}, ["npu"])
