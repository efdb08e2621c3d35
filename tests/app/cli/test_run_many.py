import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from partitioner.planning import refitting
from partitioner.runtime import compiling
from tests.support import chain, hetplan, noise, parse_onnx

COLOURS = """g (float[n,3,h,w] x) => (float[n,3] y) {
    r = Relu(x)  y = ReduceMean<axes = [2, 3], keepdims = 0>(r) }"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(["Relu", "Sin"], ("n", 8)), "model.onnx")
    onnx.save(parse_onnx(COLOURS), "colours.onnx")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    Path("in/deep").mkdir(parents=True)
    np.savez("in/a.npz", x=noise(1, 8, seed=0))
    np.save("in/a.npy", noise(1, 8, seed=1))
    Path("in/A.json").write_text(json.dumps(noise(1, 8, seed=2).tolist()))
    np.save("in/deep/a.npy", noise(1, 8, seed=3))


def run(*arguments, model="model.onnx"):
    return hetplan("run", model, "--system", "cpu", *arguments)


def expected(seed):
    return np.sin(noise(1, 8, seed=seed).clip(0))


@pytest.mark.parametrize("flags", [[], ["--batch", 3, "--workers", 2], ["--batch", 9, "--preload"]])
def test_a_folder_is_planned_once_and_outputs_never_collide(flags, monkeypatch):
    plans = []
    for module, name in ((compiling, "settled_plan"), (refitting, "settled_plan")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, real=real, **k: plans.append(1) or real(*a, **k)
        )
    Path("in/.DS_Store").write_text("hidden")
    done = run("--inputs", "in", "--outputs", "out", "--json", *flags)
    assert (done.status, done.err, len(plans)) == (0, "", 1)
    written = {record["file"]: record["outputs"] for record in json.loads(done.out)["inputs"]}
    assert written == {
        "in/A.json": "out/A.npz",
        "in/a.npy": "out/a-2.npz",
        "in/a.npz": "out/a-3.npz",
        "in/deep/a.npy": "out/deep/a.npz",
    }
    for path, seed in zip(written.values(), (2, 1, 0, 3), strict=True):
        np.testing.assert_allclose(np.load(path)["y"], expected(seed), atol=1e-6, strict=True)


def test_bad_files_are_reported_and_the_rest_go_on():
    Path("in/0.npz").write_bytes(b"PK broken")
    np.save("in/b.npy", noise(1, 9))
    done = run("in", "missing.npy", "--outputs", "out", "--batch", 2, "--report", "report.json")
    assert done.status == 2
    assert [line.split(": ")[1] for line in done.err.splitlines()] == [
        "in/0.npz",
        "in/b.npy",
        "missing.npy",
    ]
    assert "4 inputs in 2 runs, and 3 failed" in done.out
    report = json.loads(Path("report.json").read_text())
    assert (report["failed"], len(report["steps"]), report["plan"]["kind"]) == (3, 1, "simple")
    assert len(list(Path("out").rglob("*.npz"))) == 4


def test_a_first_file_that_the_model_cannot_take_does_not_stop_the_rest():
    product = "g (float[1,k] x) => (float[1,2] y) { y = MatMul(x, w) }"
    onnx.save(parse_onnx(product, w=noise(8, 2)), "product.onnx")
    np.save("first.npy", noise(1, 5))
    done = run("first.npy", "in", model="product.onnx")
    assert (done.status, done.err.count("error"), done.out.count(": ok")) == (2, 1, 4)
    wrong_option = run("in", "--pin", "nothing=cpu", model="product.onnx")
    assert (wrong_option.status, wrong_option.err.count("error"), wrong_option.out) == (2, 1, "")


def test_outputs_never_replace_inputs():
    before = Path("in/a.npz").read_bytes()
    assert run("in/a.npz", "in/a.npy", "--outputs", "in").status == 0
    assert Path("in/a.npz").read_bytes() == before
    # Outputs kept within the folder of inputs are not taken for inputs the next time.
    counts = [run("in/deep", "--outputs", "in/deep/out").out.count(": ok") for _ in range(2)]
    assert counts == [1, 1]


def test_names_on_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO('\ufeffin/a.npz\r\n\r\n"in/a.npz" \r\nnone\n'))
    done = run("--inputs", "-", "--outputs", "out")
    assert (done.status, "none: cannot read it" in done.err) == (2, True)
    assert done.out.splitlines()[:2] == ["in/a.npz -> out/a.npz: ok", "in/a.npz -> out/a-2.npz: ok"]


def test_images_of_several_sizes_with_labels_ranges_and_a_trace():
    Path("pictures").mkdir()
    for name, size in (("red", 4), ("blue", 6), ("lime", 6)):
        Image.new("RGB", (size, 3), name).save(f"pictures/{name}.png")
    flags = ["--top-k", 1, "--labels", "labels.txt", "--mean", "0.5", "--std", "0.25", "--batch", 2]
    done = run("pictures", *flags, "--ranges", "r.json", "--trace", "t.json", model="colours.onnx")
    assert done.out.splitlines()[:3] == [
        "pictures/blue.png: blue (2)",
        "pictures/lime.png: green (2)",
        "pictures/red.png: red (2)",
    ]
    tensors = json.loads(Path("r.json").read_text())["tensors"]
    ends = {name: (found["min"], found["max"]) for name, found in tensors.items()}
    assert ends == {"x": (-2, 2), "r": (0, 2), "y": (0, 2)}
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [e["name"] for e in events if e.get("cat") == "run"] == ["run 1", "run 2"]
    assert sum(e["name"] == "Relu_0" for e in events if e.get("cat") == "driver") == 2


def test_one_image_takes_its_size_from_the_shape_given():
    Image.new("RGB", (9, 9), "blue").save("sky.jpg")
    done = run("sky.jpg", "--shape", "x=1,3,2,4", "--top-k", 2, "--json", model="colours.onnx")
    report = json.loads(done.out)
    assert (report["plan"]["model"]["shapes"]["x"], report["top"][0][0]["index"]) == (
        [1, 3, 2, 4],
        2,
    )
    assert hetplan("verify", "colours.onnx", "--inputs", "sky.jpg", "--resize", "5x4").status == 0


def test_one_file_is_padded_to_a_bundle_s_batch():
    assert hetplan("export", "model.onnx", "--shape", "x=4,8", "-o", "bundle").status == 0
    assert hetplan("run", "bundle", "in/a.npz").status == 2
    assert hetplan("run", "bundle", "in/a.npz", "--batch", 4, "--outputs", "y.npz").status == 0
    np.testing.assert_allclose(np.load("y.npz")["y"], expected(0), atol=1e-6, strict=True)


def test_a_failing_device_gives_status_1():
    npu = {"name": "npu", "driver": "simulated", "fail": "execute"}
    system = {"host": "cpu", "devices": [{"name": "cpu", "driver": "onnxruntime"}, npu]}
    Path("system.json").write_text(json.dumps(system))
    arguments = ["run", "model.onnx", "in", "--system", "system.json", "--strategy", "priority"]
    assert hetplan(*arguments, "--no-fallback").status == 1
    done = hetplan(*arguments)
    assert (done.status, done.err.count("fell back")) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--inputs", "-", "--preload"], "--preload cannot go with"),
        (["--inputs", "-", "--inputs", "in"], "cannot go with other inputs"),
        (["--inputs", "-", "--outputs", "in"], "is not empty"),
        (["in", "--outputs", "in"], "holds the inputs"),
        (["in", "--outputs", "out.npz"], "names a folder"),
        (["in", "--report", "in/A.json"], "also uses it"),
        (["in/a.npz", "--outputs", "in/a.npz"], "also uses it"),
        (["in", "--trace", "t", "--ranges", "t"], "also uses it"),
        (["--labels", "labels.txt"], "--labels needs --top-k"),
        (["--ranges", "r.json"], "--ranges needs --inputs"),
        (["--batch", 2], "none were given"),
        (["--mean", "0.5"], "none were given"),
        (["in", "--std", "0"], "above 0"),
        (["in", "--resize", "big"], "WIDTHxHEIGHT"),
        (["in", "--layout", "nhcw"], "unknown --layout"),
    ],
)
def test_flags_are_refused_before_the_model_is_read(flags, message):
    done = run(*flags, model="absent.onnx")
    assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top-k", 1, "--labels", "labels.txt"], "has 3 labels, and output 'y' has 8 classes"),
        (["--top-k", 1, "--top-output", "z"], "no output 'z'"),
        (["--mean", "0.5"], "does not take an image"),
    ],
)
def test_what_does_not_suit_the_model_is_said_once(flags, message):
    done = run("in", *flags)
    assert (done.status, done.err.count(message), done.out) == (2, 1, "")
