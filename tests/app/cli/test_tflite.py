import json

import numpy as np
import pytest
from PIL import Image

from tests.devices.ethos_u.test_deploying import kinds
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain
from tests.support import assert_same, hetplan, noise


def succeeds(*arguments):
    done = hetplan(*arguments)
    assert done.status == 0, done.err
    return " ".join(done.out.split())


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(file):
        (tmp_path / "model").write_bytes(content := file.content())
        return content

    return save


@pytest.mark.parametrize("system", ["phone", "ethos-u55"])
def test_every_command_takes_a_tflite_model(saved, system):
    saved(models.streaming_convolution())
    np.savez("in.npz", x=np.ones((1, 16, 16, 8), "i1"))
    for command in (
        "plan --html report.html",
        "explain --all",
        "advise",
        "compare",
        "run --inputs in.npz --ranges ranges.json --trace trace.json",
        "verify",
        "bench --per-op --runs 2",
        "export -o bundle --dot plan.dot --node-data nodes.json",
    ):
        name, *flags = command.split()
        succeeds(name, "model", "--system", system, *flags)
    succeeds("verify", "bundle")


def test_from_a_model_to_the_file_for_the_board(saved, tmp_path):
    saved(models.with_float_island(32))
    said = succeeds("plan", "model", "--system", "ethos-u55", "-o", "plan.json")
    for words in ("KiB of SRAM", "KiB of flash", "speed of cpu is fitted", "lower bound covers"):
        assert words in said
    assert "Proven" not in said
    assert "Vela: Unsupported opType" in succeeds("explain", "model", "--plan", "plan.json")
    assert "Simulated devices (cpu, npu)" in succeeds("run", "model", "--plan", "plan.json")
    done = hetplan("export", "model", "--plan", "plan.json", "--deploy", "out.tflite")
    assert "2 ethos-u operators" in done.out and "has yet been run on a board" in done.err
    assert kinds((tmp_path / "out.tflite").read_bytes()) == ["npu", "cpu", "cpu", "cpu", "npu"]
    for flags, words in (
        (["--deploy", "other.tflite"], "export a bundle"),
        (["--system", "ethos-u55", "--deploy", "out.onnx"], "is TFLite"),
        (["--system", "ethos-u55", "--deploy", "model"], "model"),
        (["--annotated", "other.onnx"], "only an ONNX model"),
    ):
        done = hetplan("export", "model", *flags)
        assert done.status == 2 and words in " ".join(done.err.split())


def test_an_image_fills_the_range_of_an_int8_input(saved):
    g, shape = models.new(), (1, 1, 2, 1)
    x = g.input("x", shape, "int8", 1 / 255, -128)
    saved(g.gives(g.op("DEQUANTIZE", [x], g.tensor("y", shape), version=2)))
    Image.fromarray(np.uint8([[0, 255]])).save("in.png")
    succeeds("run", "model", "--inputs", "in.png", "--layout", "nhwc", "--outputs", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"].ravel(), [0, 1])


def test_a_signature_is_chosen_and_a_stored_plan_remembers_it(saved):
    content, x = saved(models.two_signatures()), noise(1, 64)
    plan = json.loads(
        succeeds("plan", "model", "--signature", "decode", "--json", "-o", "plan.json")
    )
    assert plan["model"]["signature"] == "decode"
    np.savez("in.npz", decode_x=x)
    succeeds("run", "model", "--plan", "plan.json", "--inputs", "in.npz", "--outputs", "out.npz")
    expected = Plain(content).interpreter.get_signature_runner("decode")(in0=x)["out0"]
    assert_same(dict(np.load("out.npz")), {"decode_y": expected}, tolerance=0)
    assert "SIN_1" in succeeds("explain", "model", "--plan", "plan.json", "--all")
    succeeds(
        "tune",
        "model",
        "--signature",
        "decode",
        "--system",
        "cpu",
        "--seconds",
        "0.02",
        "-o",
        "costs.json",
    )
    assert "SIN_1" in succeeds("plan", "model", "--costs", "costs.json")
