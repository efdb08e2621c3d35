"""Deployed ONNX files, opened by the example's loader in a process that has no hetplan."""

import json
import random
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from hetplan import export_deployable, load_model, load_system, plan_model
from partitioner.errors import InvalidInput, NotRunnable
from partitioner.exporting.stock import layout
from partitioner.formats.onnx import annotated
from partitioner.graph import Operation
from tests.partitioner.runtime.random_models import random_model
from tests.support import (
    FAST,
    HOST,
    ROOT,
    assert_same,
    chain,
    device,
    hetplan,
    loaded,
    needs_qnn,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

CHIP = "snapdragon-8-gen-3"
FLOAT16 = 1e-2
BRANCHED = """g (float[2, 8] x, bool c) => (float[2, 8] y) {
    [first] t = Relu(x)
    [choice] y = If(c) <then_branch = a () => (float[2, 8] p) { [up] q = Exp(t) [down] p = Neg(q) },
                        else_branch = b () => (float[2, 8] r) { [other] r = Tanh(t) }>
}"""


def absent(name="gpu", provider="cuda", ops=("Relu", "Exp", "Tanh")):
    options = {"provider": provider}
    return {"name": name, "driver": "onnxruntime", "ops": list(ops), "options": options} | {
        "performance": FAST
    }


def deployed(proto, system, folder, **options):
    model, path = loaded(proto), folder / "out.onnx"
    made = export_deployable(model, system, plan_model(model, system, **options), path)
    return made, onnx.load(path)


def on_the_npu(proto, folder):
    """Nodes go where their names' first letters say."""
    pins = {node.name: "cpu" if node.name[0] == "c" else "npu" for node in proto.graph.node}
    return deployed(proto, load_system(CHIP), folder, relaxed=True, pins=pins)


def stock_run(folder, inputs):
    import onnxruntime_qnn

    np.savez(folder / "in.npz", **inputs)
    plugin = f"QNNExecutionProvider={onnxruntime_qnn.get_library_path()}"
    script = ROOT / "examples/onnxruntime/load.py"
    subprocess.run(
        [sys.executable, script, "out.onnx", "in.npz", "o.npz", plugin], cwd=folder, check=True
    )
    return dict(np.load(folder / "o.npz"))


def notes_of(node):
    return {each.key: each.value for each in node.metadata_props}


@needs_qnn
def test_compiled_steps_and_plain_nodes_in_one_file(tmp_path):
    text = """g (float["n", 256] x) => (float["n", 256] y) {
        [n1] a = MatMul(x, first) [c1] b = Relu(a) [c2] c = Mul(b, scale) [n2] y = MatMul(c, second)
    }"""
    weights = {"first": noise(256, 256), "second": noise(256, 256, seed=1), "scale": noise(256)}
    proto, inputs = parse_onnx(text, **weights), {"x": noise(2, 256)}
    proto.metadata_props.add(key="labels", value="cat\ndog")
    proto.graph.node[1].doc_string = "kept"
    onnx.save(proto, tmp_path / "model.onnx")
    flags = ["--system", CHIP, "--relaxed", "--shape", "x=2,256", "--strategy", "priority"]
    flags += ["--pin", "c1=cpu", "--pin", "c2=cpu", "--deploy", tmp_path / "out.onnx"]
    done = hetplan("export", tmp_path / "model.onnx", *flags)
    assert "2 steps compiled to EPContext" in done.out and "assigned its nodes as" in done.out
    assert "has yet been run on a board" in done.err

    result = onnx.load(tmp_path / "out.onnx")
    assert [n.op_type for n in result.graph.node] == ["EPContext", "Relu", "Mul", "EPContext"]
    assert [tensor.name for tensor in result.graph.initializer] == ["scale"]
    assert (notes_of(result)["labels"], result.graph.node[1].doc_string) == ("cat\ndog", "kept")
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [2, 256]
    session = json.loads((tmp_path / "out.session.json").read_bytes())
    assert session == json.loads(notes_of(result)["hetplan.session"])
    qnn, cpu = session["providers"]
    assert (qnn["options"]["soc_model"], cpu["name"]) == ("57", "CPUExecutionProvider")
    assert_same(stock_run(tmp_path, inputs), unsplit(proto, inputs), FLOAT16)


@needs_qnn
def test_inputs_that_the_runtime_would_merge_are_kept_apart(tmp_path):
    text = """g (float[2, 8] x, float[2, 8] z) => (float[2, 8] y) {
        [c1] a = Sinh(x) [c2] b = Sinh(x) [c3] c = Identity(z)
        [n1] t = Sub(b, c) [n2] u = Mul(t, a) [n3] y = Div(u, z)
    }"""
    proto, inputs = parse_onnx(text), {"x": noise(2, 8), "z": noise(2, 8, seed=1) + 2}
    made, _ = on_the_npu(proto, tmp_path)
    assert "CommonSubexpression" in str(made.session["session_options"])
    assert_same(stock_run(tmp_path, inputs), unsplit(proto, inputs), FLOAT16)


@needs_qnn
def test_a_weight_that_compiled_steps_cannot_share_is_named(tmp_path):
    text = """g (float[2, 128] x) => (float[2, 128] y) {
        [n1] a = MatMul(x, w) [c1] b = Sinh(a) [c2] y = MatMul(b, w)
    }"""
    made, _ = on_the_npu(parse_onnx(text, w=noise(128, 128)), tmp_path)
    assert made.notes == ["A compiled step has its own copy of weights that another reads: 'w'"]


def check_random_model(seed, folder):
    (proto, inputs), system = random_model(seed, 8), load_system(CHIP)
    model, rng = loaded(proto), random.Random(seed)
    pins = {op.name: "cpu" for op in model.operations if op.type != "Shape" and rng.random() < 0.3}
    pins = {n: on for n, on in pins.items() if n in plan_model(model, system).placement}
    made, _ = deployed(proto, system, folder, relaxed=True, pins=pins, strategy="priority")
    assert_same(stock_run(folder, inputs), unsplit(proto, inputs), FLOAT16)
    return made


@needs_qnn
def test_a_random_model(tmp_path):
    assert check_random_model(3, tmp_path).compiled_steps > 1


def test_a_provider_that_is_elsewhere_gets_annotations_and_is_not_checked(tmp_path):
    proto, system = parse_onnx(BRANCHED), system_of(absent("a;b(=c)"))
    proto.graph.node[0].metadata_props.add(key="layer_ann", value="stale")
    pins = dict.fromkeys(["first", "up", "other"], "a;b(=c)")
    made, result = deployed(proto, system, tmp_path, pins=pins)
    assert not made.checked and "was not checked, since" in made.notes[0]
    rules = "CUDAExecutionProvider(=cuda);CPUExecutionProvider(=cpu)"
    assert made.session["session_options"] == {"session.layer_assignment_settings": rules}
    inner = [node for each in result.graph.node[1].attribute for node in each.g.node]
    labels = {
        node.name: [each.value for each in node.metadata_props if each.key == "layer_ann"]
        for node in (*result.graph.node, *inner)
    }
    assert labels == {name: ["cuda"] for name in pins} | {"choice": ["cpu"], "down": ["cpu"]}
    for condition in (True, False):
        inputs = {"x": noise(2, 8), "c": np.array(condition)}
        assert_same(unsplit(result, inputs), unsplit(proto, inputs))


@pytest.mark.parametrize("shapes", [None, {"x": (3, 4)}])
def test_the_interface_is_the_models(tmp_path, shapes):
    text = """g (float[n, 4] x, float[1] unused) => (float[n, 4] y, float[n, 4] x, float[4] w) {
        s = Shape(x) t = Add(x, w) y = Reshape(t, s)
    }"""
    proto, inputs = parse_onnx(text, w=noise(4)), {"x": noise(3, 4), "unused": noise(1)}
    made, result = deployed(proto, system_of(), tmp_path, shapes=shapes)
    assert made.checked and not made.notes
    assert made.session["providers"] == [{"name": "CPUExecutionProvider", "options": {}}]
    assert_same(unsplit(result, inputs), unsplit(proto, inputs))
    other = inputs | {"x": noise(6, 4)}
    if shapes:  # its shape arithmetic has been folded
        with pytest.raises(Exception, match="invalid dimensions"):
            unsplit(result, other)
    else:
        assert_same(unsplit(result, other), unsplit(proto, other))


def test_an_initializer_that_was_planned_as_an_input_can_still_be_fed(tmp_path):
    text = "g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }"
    proto = parse_onnx(text, w=noise(4))
    _, result = deployed(proto, system_of(), tmp_path, shapes={"w": (4,)})
    for inputs in ({"x": noise(4)}, {"x": noise(4), "w": noise(4, seed=1)}):
        assert_same(unsplit(result, inputs), unsplit(proto, inputs))


def test_large_weights_get_a_file_which_never_replaces_another(tmp_path, monkeypatch):
    monkeypatch.setattr(annotated, "_MAX_INLINE_BYTES", 1000)
    text = "g (float[2, 64] x) => (float[2, 64] y) { t = MatMul(x, w) y = MatMul(t, same) }"
    proto = parse_onnx(text, w=noise(64, 64), same=noise(64, 64))
    made, result = deployed(proto, system_of(), tmp_path)
    assert made.files[2].stat().st_size == 64 * 64 * 4
    assert_same(unsplit(result, {"x": noise(2, 64)}), unsplit(proto, {"x": noise(2, 64)}))
    with pytest.raises(InvalidInput, match="exists already"):
        deployed(proto, system_of(), tmp_path)


def test_an_assignment_that_departs_from_the_plan_writes_nothing(tmp_path, monkeypatch):
    """Azure's provider takes no standard type, so the real runtime leaves them to the CPU."""
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("no Azure")
    model, system = loaded(chain(["Relu", "Neg"])), system_of(absent(provider="cuda"))
    plan = plan_model(model, system, pins={"o0": "gpu"})
    azure = layout.StockProvider("AzureExecutionProvider")
    monkeypatch.setattr(system.driver("gpu"), "stock_provider", lambda _: azure)
    monkeypatch.setattr(layout, "_compiled", lambda *_: {})
    with pytest.raises(InvalidInput, match=r"cannot be forced.*'o0' to CPUExecutionProvider"):
        export_deployable(model, system, plan, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([device("a"), absent("b")], "uses a, which is simulated"),
        ([absent("a"), absent("b")], "takes each provider once"),
    ],
)
def test_a_device_that_no_session_can_stand_for(tmp_path, devices, message):
    with pytest.raises(InvalidInput, match=message):
        deployed(
            chain(["Relu", "Tanh"]), system_of(*devices), tmp_path, pins={"o0": "a", "o1": "b"}
        )


def test_what_cannot_be_forced_is_said(tmp_path):
    system = system_of(HOST | {"name": "little"})
    pins = {"o0": "cpu", "o1": "little"}
    made, _ = deployed(chain(["Relu", "Tanh"]), system, tmp_path, pins=pins, objective="throughput")
    assert "cpu and little cannot be kept apart" in made.notes[0]
    assert "not the overlap" in made.notes[1]


def test_a_model_without_weights_and_a_wrong_name(tmp_path):
    description = json.loads((ROOT / "examples/tiny.json").read_bytes())
    system, model = system_of(), load_model(description)
    with pytest.raises(InvalidInput, match="is ONNX"):
        export_deployable(model, system, plan_model(model, system), tmp_path / "out.tflite")
    for operand in (each for each in description["operands"] if "data" in each):
        operand |= {"constant": bool(operand.pop("data"))}
    model = load_model(description)
    with pytest.raises(NotRunnable, match="no data to deploy"):
        export_deployable(model, system, plan_model(model, system), tmp_path / "out.onnx")


def test_no_constant_is_shared_by_two_providers_across_a_body(tmp_path):
    text = """g (float[2, 8] x, bool c) => (float[2, 8] y) {
        [first] t = Mul(x, w)
        y = If(c) <then_branch = a () => (float[2, 8] p) { [up] q = Mul(t,w) [down] p = Add(q,w) },
                   else_branch = b () => (float[2, 8] r) { [other] r = Sub(t, w) }>
    }"""
    proto, system = parse_onnx(text, w=noise(8)), system_of(absent(ops=["Mul"]))
    _, result = deployed(proto, system, tmp_path, pins={"first": "gpu", "up": "gpu"})
    inner = [node for each in result.graph.node[1].attribute for node in each.g.node]
    weights = {node.name: node.input[1] for node in (result.graph.node[0], *inner)}
    assert weights == {"first": "w", "up": "w", "down": "w#2", "other": "w#2"}
    for condition in (True, False):
        inputs = {"x": noise(2, 8), "c": np.array(condition)}
        assert_same(unsplit(result, inputs), unsplit(proto, inputs))


def test_the_models_own_weights_are_never_replaced(tmp_path):
    proto = parse_onnx("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=noise(4))
    model, data = tmp_path / "model.onnx", tmp_path / "model.data"
    onnx.save(proto, model, save_as_external_data=True, location=data.name, size_threshold=0)
    for flag in ("--deploy", "--annotated", "--dot"):
        assert hetplan("export", model, "--system", "cpu", flag, data).status == 2
    graph, system = load_model(model), system_of()
    with pytest.raises(InvalidInput, match="keeps its weights there"):
        export_deployable(graph, system, plan_model(graph, system), data)
    assert data.read_bytes() == noise(4).tobytes()


def test_a_context_that_does_not_load_gives_way_to_annotations(tmp_path, monkeypatch):
    """No provider here knows this context, so the real runtime refuses each file that has it."""
    node = Operation(
        "compiled", "com.microsoft:EPContext", ("x",), ("t1",), native=onnx.NodeProto()
    )
    monkeypatch.setattr(layout, "_compiled", lambda *_: {0: layout.Context([node], {}, 1)})
    made, result = deployed(
        chain(["Relu", "Neg"]), system_of(absent()), tmp_path, pins={"o0": "gpu"}
    )
    assert made.compiled_steps == 0
    assert [notes_of(each)["layer_ann"] for each in result.graph.node] == ["cuda", "cpu"]
