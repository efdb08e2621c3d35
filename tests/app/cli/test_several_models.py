"""`hetplan plan A B`, and the commands that take its file."""

import json

import numpy as np
import pytest

from hetplan import load_plan, load_plans
from hetplan.errors import InvalidInput
from tests.support import HOST, device, hetplan, noise, parse_onnx

WEIGHT_BYTES = 64 * 64 * 4


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        text = f"{name} (float[n, 64] x) => (float[n, 64] y) {{ y = MatMul(x, w) }}"
        model = parse_onnx(text, w=noise(64, 64, seed=seed))
        (tmp_path / f"{name}.onnx").write_bytes(model.SerializeToString())
    devices = [HOST, device(memory_bytes=WEIGHT_BYTES)]
    (tmp_path / "s.json").write_text(json.dumps({"name": "s", "host": "cpu", "devices": devices}))
    np.savez(tmp_path / "in.npz", x=noise(32, 64))


def plan(*arguments, models=("a.onnx", "b.onnx")):
    return hetplan("plan", *models, "--system", "s.json", "--shape", "x=32,64", *arguments)


def planned(*arguments):
    return load_plans(json.loads(plan("--json", *arguments).out))


@pytest.mark.parametrize(
    ("arguments", "devices"),
    [
        (["--weight", "a:5"], ["npu", "cpu"]),
        (["--weight", "b.onnx=5"], ["cpu", "npu"]),
        (["--shape", "2:x=512,64"], ["cpu", "npu"]),
        (["--weight", "a:5", "--pin", "a:MatMul_0=cpu"], ["cpu", "npu"]),
        (["--objective", "throughput", "--rate", "2", "--rate", "b:30"], ["cpu", "npu"]),
    ],
)
def test_options_address_one_model(arguments, devices):
    assert [each.steps[0].device for each in planned(*arguments)] == devices


def test_an_addressed_value_outranks_that_for_all():
    plans = planned("--shape", "a:x=8,64", "--pool-limit", "b:7", "--pool-limit", "9")
    assert [each.model.shapes["x"] for each in plans] == [[8, 64], [32, 64]]
    assert [each.options.pool_limit for each in plans] == [9, 7]


def test_each_model_finds_its_plan_in_the_file(tmp_path):
    done = plan("--weight", "b:5", "-o", "plans.json")
    assert "2 models together: estimated weighted latency" in done.out
    assert json.loads((tmp_path / "plans.json").read_text()).keys() == {"plans"}
    given = ["--system", "s.json", "--plan", "plans.json"]
    for model, where in (("a.onnx", "cpu"), ("b.onnx", "npu")):
        run = hetplan("run", model, *given, "--inputs", "in.npz", "--report", "r.json")
        assert run.status == 0, run.err
        assert json.loads((tmp_path / "r.json").read_text())["steps"][0]["device"] == where
    why = hetplan("explain", "a.onnx", "MatMul_0", *given).out
    assert f"npu would hold {2 * WEIGHT_BYTES:,} bytes of constants" in why
    assert hetplan("export", "a.onnx", *given, "-o", "bundle").status == 0
    assert "its plans were made for 'a', 'b'" in hetplan("run", "c.onnx", *given).err
    with pytest.raises(InvalidInput, match="load_plans"):
        load_plan("plans.json")


def test_one_of_two_plans_for_the_same_model_is_chosen_by_its_place(tmp_path):
    plan("--shape", "1:x=8,64", "-o", "plans.json", models=["a.onnx"] * 2)
    run = ["run", "a.onnx", "--system", "s.json", "--report", "r.json", "--plan"]
    assert "give plans.json#1 or plans.json#2" in hetplan(*run, "plans.json").err
    assert "has 2 plans" in hetplan(*run, "plans.json#3").err
    assert hetplan(*run, "plans.json#2").status == 0
    assert json.loads((tmp_path / "r.json").read_text())["output_shapes"] == {"y": [32, 64]}


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--weight", "z:5"], "--weight takes a number, or one after a model's name"),
        (["--pin", "nothing=cpu"], "none of the models has anything named 'nothing'"),
        (["--shape", "b:z=1"], "model 2 (b)"),
        (["--rate", "a:5"], "goes by each model's weight"),
        (["--html", "r.html"], "--html reports on one model"),
    ],
)
def test_a_wrong_option_is_refused(arguments, fault):
    done = plan(*arguments)
    assert (done.status, fault in done.err) == (2, True), done.err
