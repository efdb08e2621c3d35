"""Whatever we write keeps what the file said of the model and of its parts."""

import json

import onnx
import pytest
from onnx import helper

from partitioner import export_bundle, load_bundle, load_model, plan_model
from tests.support import device, hetplan, noise, parse_onnx, system_of

PROPERTIES = {"character": "a\nß\n字\n \n", "labels": '["cat", "dog"]'}


def properties(subject):
    return {entry.key: entry.value for entry in subject.metadata_props}


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


@pytest.fixture
def source(tmp_path):
    model = parse_onnx(
        """recogniser (float[2,2] x, bool c) => (float[2,2] y) { [mm] a = MatMul(x, w)
            [if] y = If(c) <then_branch = t () => (float[2,2] p) { [sin] p = Sin(a) },
                            else_branch = e () => (float[2,2] q) { [cos] q = Cos(a) }> }""",
        w=noise(2, 2),
    )
    model.ir_version, model.producer_name, model.model_version = 11, "trainer", 7
    helper.set_model_props(model, PROPERTIES)
    model.configuration.add(name="two", num_devices=2)
    graph = model.graph
    for subject in [model, graph, graph.input[0], graph.output[0], graph.initializer[0]]:
        subject.doc_string = "about it"
    for node in nodes(graph):
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key="source", value=f"{node.name}.py")
    sharded = graph.node[0].device_configurations.add(configuration_id="two")
    sharded.sharding_spec.add(tensor_name="w", device=[0, 1])
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_kept(files):
    found = {node.name: node for model in files for node in nodes(model.graph)}
    for name in ("mm", "if", "sin", "cos"):
        assert found[name].doc_string == f"about {name}"
        assert properties(found[name])["source"] == f"{name}.py"
    assert found["mm"].device_configurations[0].sharding_spec[0].tensor_name == "w"
    for model in files:
        assert PROPERTIES.items() <= properties(model).items()
        assert (model.producer_name, model.model_version) == ("trainer", 7)
        assert (model.doc_string, model.graph.doc_string) == ("about it", "about it")
        assert model.configuration[0].name == "two"
    first, last = files[0].graph, files[-1].graph
    assert {part.doc_string for part in (first.input[0], first.initializer[0], last.output[0])} == {
        "about it"
    }


def test_a_bundle_keeps_the_metadata(source, tmp_path):
    model, system, folder = load_model(source), system_of(device(ops=["MatMul"])), tmp_path / "b"
    export_bundle(model, system, plan_model(model, system, strategy="priority"), folder)
    assert_kept([onnx.load(folder / f"step-{index}.onnx") for index in range(2)])
    assert json.loads((folder / "bundle.json").read_bytes())["metadata"] == PROPERTIES
    assert load_bundle(folder, system).model.metadata == model.metadata == PROPERTIES


def test_an_annotated_model_keeps_the_metadata_and_can_be_annotated_again(source, tmp_path):
    once, twice = tmp_path / "once.onnx", tmp_path / "twice.onnx"
    for model, annotated in [(source, once), (once, twice)]:
        assert hetplan("export", model, "--annotated", annotated).status == 0
        onnx.checker.check_model(annotated)
        assert_kept([onnx.load(annotated)])
        keys = [entry.key for entry in onnx.load(annotated).graph.node[0].metadata_props]
        assert sorted(keys) == ["hetplan.device", "hetplan.step", "source"]


def test_a_constant_and_a_body_keep_their_notes(tmp_path):
    model = parse_onnx(
        """g (float[1] x, bool c) => (float[1] y) { k = Constant<value = float[1] {2}>()
            y = If(c) <then_branch = t () => (float[1] p) { p = Add(x, k) },
                       else_branch = e () => (float[1] q) { q = Cos(x) }> }"""
    )
    constant, branch = model.graph.node
    branch.attribute[0].doc_string = "usual"
    for subject, note in [(constant, "node"), (constant.attribute[0].t, "tensor")]:
        subject.doc_string = note
        helper.set_metadata_props(subject, {note: "yes", "last": note})
    onnx.save(model, tmp_path / "m.onnx")
    assert hetplan("export", tmp_path / "m.onnx", "--annotated", tmp_path / "a.onnx").status == 0
    written = onnx.load(tmp_path / "a.onnx").graph
    assert written.node[0].attribute[0].doc_string == "usual"
    assert written.initializer[0].doc_string == "node\ntensor"
    assert properties(written.initializer[0]) == {"node": "yes", "tensor": "yes", "last": "node"}


def test_annotating_again_leaves_nothing_of_the_earlier_plan(tmp_path):
    plain, once, twice = (tmp_path / f"{name}.onnx" for name in ("plain", "once", "twice"))
    onnx.save(parse_onnx("g (float[n] x) => (int64[1] y) { y = Shape(x) }"), plain)
    for model, annotated, flags, keys in [
        (plain, once, ["--shape", "x=2"], {"hetplan.removed"}),
        (once, twice, [], {"hetplan.device", "hetplan.step"}),
    ]:
        assert hetplan("export", model, "--annotated", annotated, *flags).status == 0
        assert properties(onnx.load(annotated).graph.node[0]).keys() == keys
