"""Cut anywhere, a TFLite model gives what LiteRT gives for the file as it is."""

import io
import zipfile

import numpy as np
import pytest

from partitioner import (
    compile_model,
    explain,
    export_bundle,
    load_bundle,
    load_model,
    plan_model,
    verify,
)
from partitioner.errors import InvalidInput, NotRunnable
from partitioner.formats import specialise
from partitioner.formats.tflite import tflite_writer
from partitioner.measuring.ranges import RangeRecorder
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import (
    Plain,
    cut_everywhere,
    random_inputs,
    unpacked,
    with_buffers_outside,
)
from tests.support import HOST, assert_same, chain, device, loaded, noise, system_of

every_model = pytest.mark.parametrize("build", models.RUNNABLE.values(), ids=models.RUNNABLE)


def assert_like_litert(compiled, content, runs=4):
    plain = Plain(content)
    for seed in range(runs):
        inputs = random_inputs(compiled.graph, seed)
        result = compiled.execute(inputs)
        assert_same(result.outputs, plain(inputs), tolerance=0)
    return result.report


@every_model
def test_cut_after_every_operation(build):
    content = build().content()
    compiled = cut_everywhere(content)
    assert_like_litert(compiled, content)
    assert verify(compiled, random_inputs(compiled.graph)).ok
    assert len(explain(compiled.model, compiled.system, compiled.plan).operations) >= 2


@every_model
def test_the_host_takes_over_from_a_failing_device(build):
    content = build().content()
    report = assert_like_litert(cut_everywhere(content, fail="execute"), content)
    assert {(each.scope, each.device[0]) for each in report.fallbacks} == {("step", "d")}


@every_model
def test_a_bundle_holds_tflite_steps_that_litert_opens(build, tmp_path):
    content = build().content()
    compiled = cut_everywhere(content)
    export_bundle(compiled.model, compiled.system, compiled.plan, tmp_path)
    for step in compiled.plan.steps:
        interpreter = Plain((tmp_path / f"step-{step.index}.tflite").read_bytes()).interpreter
        assert [each["name"] for each in interpreter.get_input_details()] == step.inputs
    assert_like_litert(load_bundle(tmp_path, compiled.system, fallback=False), content)


@every_model
def test_ranges_are_recorded_without_touching_the_state(build):
    content = build().content()
    compiled = cut_everywhere(content)
    recorder, inputs = RangeRecorder(compiled), random_inputs(compiled.graph)
    recorder.observe(inputs)
    for name, value in Plain(content)(inputs).items():
        assert recorder.ranges[name].max == value.max()
    assert_like_litert(compiled, content, runs=1)


def test_operations_and_operands_are_named_as_the_contract_says():
    model = load_model(models.segmenter().content())
    assert [op.name for op in model.operations] == ["CONV_2D_0", "CONV_2D_1", "ARG_MAX_2"]
    assert model.operations[0].inputs == ("x", "wide/weights", "wide/bias")
    assert model.operations[0].attributes["stride_w"] == 1


def test_tensors_without_names_or_with_the_same_one_get_their_own():
    file = models.with_float_island()
    tensors = file.model.subgraphs[0].tensors
    tensors[0].name, tensors[3].name, tensors[4].name = None, "twice", "twice"
    compiled = cut_everywhere(file.content())
    assert {"tensor_0", "twice", "twice#2"} <= compiled.graph.operands.keys()
    assert_like_litert(compiled, file.content())


@pytest.mark.parametrize("listed", ["CONV_2D", "Conv"])
def test_an_operation_answers_to_its_own_type_and_to_onnxs(listed):
    npu = device(ops={listed: {"dtypes": ["int8"]}}, op_performance={listed: {"time": 0.01}})
    system, host = system_of(npu), system_of()
    plans = {
        dtype: plan_model(
            load_model(models.quantised(dtype, 32).content()), system, strategy="nnapi"
        )
        for dtype in ("int8", "uint8")
    }
    assert [name for name, d in plans["int8"].placement.items() if d == "npu"] == [
        "CONV_2D_0",
        "CONV_2D_1",
    ]
    assert set(plans["uint8"].placement.values()) == {"cpu"}
    assert plans["int8"].warnings is None
    assert (
        plans["int8"].cost
        < 0.5 * plan_model(load_model(models.quantised(side=32).content()), host).cost
    )


def test_tflites_name_in_a_system_is_a_slip_only_for_an_onnx_model():
    system = system_of(device(ops=["RELU", "CONV_2D", "Conv"]))
    [warning] = plan_model(loaded(chain(["Relu"])), system).warnings
    assert "'RELU' is TFLite's name" in warning and "did you mean 'Relu'" in warning
    assert system.warnings == []


def test_stored_weights_go_with_each_reader_as_they_were_stored(tmp_path):
    compiled = cut_everywhere(models.float16_weights().content())
    assert compiled.plan.folded == ["DEQUANTIZE_0"]
    export_bundle(compiled.model, compiled.system, compiled.plan, tmp_path)
    for name in ("step-0.tflite", "step-1.tflite"):
        assert 96 * 96 * 2 < (tmp_path / name).stat().st_size < 96 * 96 * 3
    sparse = specialise(load_model(models.sparse_weights().content()))
    np.testing.assert_array_equal(sparse.operands["weights"].data.array(), models.SPARSE)


def test_a_resizable_input_starts_at_the_files_size_and_takes_others():
    content = models.resizable().content()
    compiled = cut_everywhere(content)
    assert compiled.plan.model.shapes == {"x": [1, 2, 3]}
    assert compiled.plan.folded == ["SHAPE_0", "STRIDED_SLICE_1", "PACK_2"]
    for batch in (5, 1, 3):
        inputs = {"x": noise(batch, 2, 3)}
        assert_same(compiled.run(inputs), Plain(content)(inputs), tolerance=0)
    (recorder := RangeRecorder(compiled)).observe(inputs)
    assert recorder.ranges["y"].max == Plain(content)(inputs)["y"].max()
    [slot] = cut_everywhere(content, {"x": (7, 2, 3)}).plan.pool.temporaries
    assert (slot.name, slot.shape) == ("flat", [7, 6])
    with pytest.raises(InvalidInput, match=r"must have the shape \[\?, 2, 3\]"):
        compiled.run({"x": noise(1, 3, 3)})


def test_a_starting_size_that_cannot_run_stops_nothing_at_other_sizes():
    g = models.new()
    folded = g.op(
        "SPACE_TO_DEPTH",
        [g.input("x", (1, -1, -1, 1))],
        g.tensor("f", (1, -1, -1, 4)),
        "SpaceToDepth",
        blockSize=2,
    )
    model, x = (
        load_model(g.gives(g.op("NEG", [folded], g.tensor("y", (1, -1, -1, 4)))).content()),
        noise(1, 2, 2, 1),
    )
    assert (
        "if the file's starting size is at fault"
        in plan_model(model, system_of()).not_runnable_reason
    )
    compiled = compile_model(model, system_of(), shapes={"x": x.shape})
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], -x.reshape(1, 1, 1, 4))
    assert verify(compiled, {"x": x}).ok


def test_an_output_that_is_a_float16_weight_has_its_values():
    file = models.float16_weights()
    file.model.subgraphs[0].outputs.append(1)
    outputs = cut_everywhere(file.content()).run({"x": noise(1, 96)})
    np.testing.assert_array_equal(outputs["weights"], noise(96, 96).astype("f2"))


def test_a_size_that_a_kernel_rejects_names_the_operation():
    g = models.new()
    pair = [g.input("a", (-1,)), g.input("b", (-1,))]
    model = load_model(g.gives(g.op("ADD", pair, g.tensor("y", (-1,)), "Add")).content())
    with pytest.raises(InvalidInput, match=r"cannot take a \[2\], b \[3\]: operation 'ADD_0'"):
        plan_model(model, system_of(), shapes={"a": (2,), "b": (3,)})


def test_declared_shapes_are_not_believed():
    graph = specialise(load_model(models.value_dependent().content()))
    assert [graph.operands[name].shape for name in ("mask", "found", "y")] == [
        (8,),
        (None, None),
        (None,),
    ]
    assert "'found' is known only at run time" in graph.assumptions[0]
    shapes = [
        specialise(load_model(models.control_flow(grows).content())).operands["y"].shape
        for grows in (False, True)
    ]
    assert shapes == [(4,), (None,)]
    file = models.with_float_island()
    file.model.subgraphs[0].tensors[4].shape = [3]
    assert_like_litert(cut_everywhere(file.content()), file.content())


def test_an_empty_result_crosses_steps():
    compiled = cut_everywhere(models.value_dependent().content())
    for x in (-np.ones(8, "f4"), np.ones(8, "f4")):
        np.testing.assert_array_equal(compiled.run({"x": x})["y"], -x[x > 0])


def test_control_flow_goes_only_to_a_device_that_takes_all_within_it():
    model = load_model(models.control_flow().content())
    for types, placed in ((["WHILE", "Less"], "cpu"), (["WHILE", "Less", "ADD"], "npu")):
        plan = plan_model(model, system_of(device(ops=types)), strategy="priority")
        assert plan.placement["WHILE_3"] == placed
        assert not any(step.bodies for step in plan.steps)


def test_text_crosses_steps():
    result = cut_everywhere(models.labels().content()).run({"x": np.int32([2, 1])})
    assert result["y"].tolist() == ["één", ""]


def test_a_signature_is_chosen_and_a_plan_keeps_to_it():
    content, x = models.two_signatures().content(), noise(1, 64)
    first, second = cut_everywhere(content), cut_everywhere(content, signature="decode")
    assert "the file also has 'decode'" in first.plan.assumptions[0]
    expected = Plain(content).interpreter.get_signature_runner("decode")(in0=x)["out0"]
    reopened = compile_model(load_model(content), second.system, plan=second.plan)
    np.testing.assert_array_equal(reopened.run({"decode_x": x})["decode_y"], expected)
    assert first.plan.model.sha256 != second.plan.model.sha256
    with pytest.raises(InvalidInput, match="no signature 'decod'; did you mean 'decode'"):
        load_model(content, signature="decod")


@pytest.mark.parametrize("padding", [0, 5 << 20], ids=["read whole", "left in the file"])
def test_buffers_past_the_flatbuffers_end(padding, tmp_path):
    content = models.float16_weights().content()
    (path := tmp_path / "model.bin").write_bytes(with_buffers_outside(content) + bytes(padding))
    assert_like_litert(cut_everywhere(path), content)


def test_a_step_too_large_for_a_flatbuffer_keeps_its_buffers_outside(monkeypatch, tmp_path):
    monkeypatch.setattr(tflite_writer, "MAX_INLINE_BYTES", 1000)
    content = models.float16_weights().content()
    compiled = cut_everywhere(content)
    assert_like_litert(compiled, content)
    export_bundle(compiled.model, compiled.system, compiled.plan, tmp_path)
    buffers = unpacked((tmp_path / "step-0.tflite").read_bytes()).buffers
    assert max(buffer.size for buffer in buffers) == 96 * 96 * 2


def with_attachment(file):
    stream = io.BytesIO(
        file.metadata("TFLITE_METADATA", b"\0\xffM001").metadata("note", b"hi\0").content()
    )
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return stream.getvalue()


def assert_keeps_metadata(content):
    model = unpacked(content)
    entries = {each.name: model.buffers[each.buffer].data.tobytes() for each in model.metadata}
    assert (entries[b"TFLITE_METADATA"], entries[b"note"]) == (b"\0\xffM001", b"hi\0")
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat\ndog\n"
    assert model.description == b"built by a test"


def test_metadata_survives_a_bundle(tmp_path):
    compiled = cut_everywhere(with_attachment(models.quantised()))
    export_bundle(compiled.model, compiled.system, compiled.plan, tmp_path)
    assert_keeps_metadata((tmp_path / "step-1.tflite").read_bytes())
    texts = {"note": "hi", "labels.txt": "cat\ndog\n"}
    assert load_bundle(tmp_path, compiled.system).model.metadata == compiled.model.metadata == texts


@pytest.mark.parametrize("host", [HOST, device("cpu", performance=None)], ids=["real", "simulated"])
def test_a_custom_operator_is_planned_and_exported_but_not_run(host, tmp_path):
    model = load_model(models.with_custom_operator().content())
    assert model.by_name["AcmeDecode_1"].vendor
    system = system_of(device(), host=host)
    compiled = compile_model(model, system, strategy="priority")
    assert compiled.plan.placement == {"CONV_2D_0": "npu", "AcmeDecode_1": "cpu"}
    with pytest.raises(NotRunnable, match="no kernel for the custom operator AcmeDecode"):
        compiled.run(compiled.sample_inputs())
    export_bundle(model, system, compiled.plan, tmp_path)
    [operator] = unpacked((tmp_path / "step-1.tflite").read_bytes()).subgraphs[0].operators
    assert operator.customOptions.tobytes() == b"\x01\x02settings"
    named = system_of(device(ops=["AcmeDecode"]), host=host)
    assert plan_model(model, named, strategy="priority").placement["AcmeDecode_1"] == "npu"


def test_a_file_that_only_tflite_micro_takes_is_planned_but_not_run():
    file = models.quantised()
    file.model.subgraphs[0].tensors[2].quantization.quantizedDimension = 3
    plan = plan_model(load_model(file.content()), system_of())
    assert "'CONV_2D_0' is on cpu, and LiteRT refuses it: quantized_dim" in plan.not_runnable_reason
    assert plan.cost == plan_model(load_model(models.quantised().content()), system_of()).cost


def test_relaxed_rounds_to_float16():
    content, inputs = models.float16_weights().content(), {"x": noise(1, 96)}
    npu = device(performance={kind: {"time": 0.01} for kind in ("float32", "relaxed")})
    compiled = compile_model(
        load_model(content), system_of(npu), relaxed=True, strategy="priority", fallback=False
    )
    y, exact = compiled.run(inputs)["y"], Plain(content)(inputs)["y"]
    np.testing.assert_array_equal(y, y.astype("f2"))
    assert 1e-5 < np.abs(y - exact).max() / np.abs(exact).max() < 3e-3


def test_a_kernel_that_rejects_the_inputs_blames_them():
    compiled = compile_model(load_model(models.labels().content()), system_of())
    with pytest.raises(InvalidInput, match="cannot run on these inputs: LiteRT"):
        compiled.run({"x": np.int32([9, 1])})
