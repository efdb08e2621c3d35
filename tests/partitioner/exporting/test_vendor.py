"""The placement that Vela, or ONNX Runtime with QNN, would make by itself."""

import json

import numpy as np
import onnx
import pytest

from hetplan import load_model, load_system, plan_model, vendor_baseline
from tests.partitioner.formats.tflite.models import segmenter
from tests.support import ROOT, chain, hetplan, loaded, needs_qnn, parse_onnx

SNAPDRAGON = "snapdragon-8-gen-3"


def beside(model, system, **options):
    system = load_system(system)
    plan = plan_model(model, system, **options)
    return plan, vendor_baseline(model, system, plan)


def test_velas_placement_knows_nothing_of_pins():
    model = load_model(segmenter().content())
    plan, theirs = beside(model, "ethos-u65")
    assert (theirs.name, theirs.steps) == ("Vela's own placement", 1)
    assert theirs.cost == plan.baselines["priority"].cost > plan.cost
    pinned, still = beside(model, "ethos-u65", pins={"CONV_2D_0": "cpu"})
    assert still.cost == theirs.cost != pinned.baselines["priority"].cost


@needs_qnn
def test_onnx_runtime_hops_wherever_qnn_takes_a_node():
    model = loaded(chain(["Relu", "Sinh", "Relu"]))
    plan, theirs = beside(model, SNAPDRAGON, relaxed=True)
    assert theirs.name == "ONNX Runtime's own placement with QNN"
    assert (len(plan.steps), theirs.steps, theirs.float16) == (1, 3, False)
    assert theirs.cost == pytest.approx(plan.baselines["priority"].cost)
    assert {(each.device, each.kind) for each in theirs.bases} == {
        ("npu", "fitted"),
        ("npu", "stated"),  # its transfers
        ("cpu", "stated"),
    }


@needs_qnn
def test_onnx_runtime_narrows_float32_unasked_and_is_given_the_planned_shapes(tmp_path):
    source = parse_onnx(
        "g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }",
        w=np.ones((512, 512), np.float32),
    )
    shapes = {"x": (512, 512)}
    relaxed, same = beside(loaded(source), SNAPDRAGON, shapes=shapes, relaxed=True)
    exact, faster = beside(loaded(source), SNAPDRAGON, shapes=shapes)
    assert (same.cost, same.float16) == (relaxed.cost, False)
    assert (faster.cost, faster.float16) == (pytest.approx(relaxed.cost), True)
    assert faster.cost < exact.cost
    listed, level = beside(
        loaded(source), SNAPDRAGON, shapes={"x": ("512/1024", 512)}, relaxed=True
    )
    assert (listed.steps[0].sizes, level.cost) == (2, listed.cost)

    onnx.save(source, path := tmp_path / "product.onnx")
    flags = "plan", path, "--system", SNAPDRAGON, "--shape", "x=512,512", "--vendor"
    assert "It computes float32 as float16" in hetplan(*flags).out
    assert json.loads(hetplan(*flags, "--json").out)["vendor"] == faster.to_dict()


@needs_qnn
def test_a_model_without_weights_cannot_be_put_to_onnx_runtime():
    x = {"name": "x", "dtype": "float32", "shape": [2, 8]}
    description = {
        "operands": [x, x | {"name": "w", "constant": True}],
        "operations": [
            {"type": "Sinh", "inputs": ["x"], "outputs": ["t"]},
            {"type": "Add", "inputs": ["t", "w"], "outputs": ["y"]},
        ],
        "inputs": ["x"],
        "outputs": ["y"],
    }
    _, theirs = beside(load_model(description), SNAPDRAGON, relaxed=True)
    assert (theirs.feasible, theirs.cost) == (False, None)
    assert "without its weights" in theirs.reason
    description["operands"][1]["data"] = np.ones((2, 8)).tolist()
    assert beside(load_model(description), SNAPDRAGON, relaxed=True)[1].steps == 2


def test_an_illustrative_system_has_no_vendor():
    assert beside(loaded(chain(["Relu"])), "phone")[1] is None
    done = hetplan("plan", ROOT / "examples/tiny.json", "--system", "phone", "--vendor")
    assert (done.status, "no vendor's tool places tiny on phone" in done.err) == (0, True)
