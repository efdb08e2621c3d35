"""`hetplan tune` on real devices. What they measure varies, so nothing here depends on it."""

import json
from importlib.util import find_spec

import pytest

from tests.support import HOST, chain, hetplan

SECOND = {"name": "second", "driver": "openvino" if find_spec("openvino") else "onnxruntime"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    for name, kind in (("model", "Tanh"), ("other", "Erf")):
        (folder / f"{name}.onnx").write_bytes(chain(["Relu", kind], ("n", 8)).SerializeToString())
    system = {"name": "pair", "host": "cpu", "devices": [HOST, SECOND]}
    (folder / "system.json").write_text(json.dumps(system))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        flags = "--system system.json --shape x=4,8 --seconds 0.01 --save-plan kept.json --json"
        finished = hetplan("tune", "model.onnx", *flags.split())
        assert finished.status == 0, finished.err
        (folder / "tuning.json").write_text(finished.out)
        yield folder


def with_costs(command, *flags, model="model.onnx", costs="model.costs.json"):
    return hetplan(command, model, "--system", "system.json", "--costs", costs, *flags)


def test_every_unsplit_device_is_timed_and_the_plan_comes_back(folder):
    tuning = json.loads((folder / "tuning.json").read_text())
    finalists = {each["label"]: each for each in tuning["finalists"]}
    assert all(finalists[f"all on {name}"]["measured_us"] > 0 for name in ("cpu", "second"))
    assert json.loads(with_costs("plan", "--json").out) == tuning["plan"]
    assert tuning["plan"] == json.loads((folder / "kept.json").read_text())
    assert "rest on measured costs, for cpu, second" in with_costs("plan").out
    ran = hetplan("run", "model.onnx", "--system", "system.json", "--plan", "kept.json", "--json")
    assert json.loads(ran.out)["plan"] == tuning["plan"]


@pytest.mark.parametrize(
    "command",
    [
        "run",
        "verify",
        "explain",
        "explain --plan kept.json",
        "compare",
        "advise",
        "export --dot plan.dot",
        "plan --objective energy",
    ],
)
def test_other_commands_take_the_costs(folder, command):
    finished = with_costs(*command.split())
    assert finished.status == 0, finished.err


def test_a_bundle_made_with_costs_runs_without_them(folder):
    assert with_costs("export", "-o", "bundle").status == 0
    assert hetplan("run", "bundle", "--system", "system.json").status == 0


def test_by_default_it_tunes_this_machine_and_the_costs_say_so(folder):
    printed = hetplan("tune", "other.onnx", "--seconds", "0.01").out
    assert "other on local" in printed
    assert all(word in printed for word in ("predicted", "measured", "noise", "all on cpu"))
    assert "other on local" in hetplan("plan", "other.onnx", "--costs", "other.costs.json").out


@pytest.mark.parametrize(
    ("flags", "model", "message"),
    [
        ("", "other.onnx", "measured for another model: 'model'"),
        ("--shape x=5,8", "model.onnx", "with 'x' as [4, 8], not [5, 8]"),
        ("--relaxed", "model.onnx", "without relaxed precision"),
        ("--system cpu", "model.onnx", "measured on another system: 'pair'"),
        ("-o model.costs.json", "model.onnx", "also uses it"),
    ],
)
def test_costs_serve_only_what_they_were_measured_for(folder, flags, model, message):
    finished = with_costs("plan", *flags.split(), model=model)
    assert finished.status == 2 and message in finished.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=2), "reads version 1, not 2"),
        (lambda c: c.pop("devices"), "not a cost file"),
        (lambda c: c["devices"].update(gpu={}), "'gpu', which is no real device"),
        (lambda c: c["devices"]["cpu"]["operations_us"].update(o0=-1), "operations_us.o0"),
        (lambda c: c["devices"]["cpu"]["operations_us"].update(o9=1), "'o9'"),
    ],
)
def test_a_damaged_cost_file(folder, change, message):
    costs = json.loads((folder / "model.costs.json").read_text())
    change(costs)
    (folder / "damaged.json").write_text(json.dumps(costs))
    finished = with_costs("plan", costs="damaged.json")
    assert finished.status == 2 and message in finished.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune --objective energy", "measures time, not energy"),
        ("tune --deadline-us 5", "measures time, not energy"),
        ("tune --strategy host", "cannot go with a strategy"),
        ("tune --costs a.json", "--costs cannot go with tune"),
        ("tune --inputs a.npz --shape x=1", "--shape cannot go with --inputs"),
        ("tune --seconds 0", "must be above 0"),
        ("tune -o a.json --save-plan a.json", "also uses it"),
        ("run --plan a.json --costs b.json", "--costs cannot go with --plan"),
    ],
)
def test_flags_that_clash_are_refused_before_the_model_is_opened(command, message):
    finished = hetplan(*command.split(), "missing.onnx")
    assert finished.status == 2 and message in finished.err
