import itertools

import numpy as np
import pytest

from devices import load_system
from devices.ethos_u.read_back import check_firmware
from hetplan import (
    compile_model,
    export_bundle,
    export_deployable,
    load_bundle,
    load_model,
    plan_model,
)
from partitioner.costs.compiler import CompiledStep
from partitioner.errors import BrokenPlan, InvalidInput, InvalidModel
from tests.devices.ethos_u.arena import is_npu, offsets_of, run_over_arena
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain, packed, random_inputs, unpacked
from tests.partitioner.formats.tflite.test_running_tflite import (
    assert_keeps_metadata,
    with_attachment,
)
from tests.support import assert_same, noise, system_of

U55 = load_system("ethos-u55")


@pytest.fixture
def deploy(tmp_path):
    def deployed(content, system=U55, signature=None, **options):
        compiled = compile_model(load_model(content, signature=signature), system, **options)
        export_deployable(compiled.model, system, compiled.plan, path := tmp_path / "out.tflite")
        assert path.stat().st_size == compiled.plan.compiler.memory["flash"].needed_bytes
        return compiled, path.read_bytes()

    return deployed


def kinds(content):
    model = unpacked(content)
    return ["npu" if is_npu(model, op) else "cpu" for op in model.subgraphs[0].operators]


def branching():
    """Two branches from one input, a reshaped twin of a tensor, and a concatenation of them all."""
    g, shape = models.new(), (1, 8, 8, 8)
    x = g.input("x", shape, "int8", 0.05)
    left, right = (
        models.convolution(g, x, name, shape, seed=n) for n, name in enumerate(("left", "right"))
    )
    flat = g.op("RESHAPE", [left, g.ints(1, 64, 8)], g.tensor("flat", (1, 64, 8), "int8", 0.05))
    turned = g.op(
        "REVERSE_V2", [left, g.ints(2)], g.tensor("turned", shape, "int8", 0.05), version=3
    )
    joined = g.tensor("joined", (1, 8, 8, 24), "int8", 0.05)
    g.op("CONCATENATION", [right, turned, left], joined, "Concatenation", 2, axis=3)
    return g.gives(joined, g.op("DEQUANTIZE", [flat], g.tensor("real", (1, 64, 8)), version=2))


@pytest.mark.parametrize("name", ["ethos-u55", "ethos-u85"])
def test_the_file_follows_any_placement_and_its_layout_holds_the_values(deploy, name):
    content, system = branching().content(), load_system(name)
    inputs = random_inputs(load_model(content))
    free = ["CONV_2D_0", "CONV_2D_1", "RESHAPE_2", "CONCATENATION_4"]
    for held in itertools.islice(
        itertools.product([False, True], repeat=4), 0, None, 1 + 4 * (name != "ethos-u55")
    ):
        pins = dict.fromkeys(itertools.compress(free, held), "cpu")
        compiled, file = deploy(content, system, pins=pins, strategy="priority")
        expected = [
            [s.device] * (1 if s.device == "npu" else len(s.operations))
            for s in compiled.plan.steps
        ]
        assert kinds(file) == list(itertools.chain(*expected))
        assert_same(run_over_arena(file, compiled, inputs), Plain(content)(inputs), tolerance=0)


@pytest.mark.parametrize("build", models.RUNNABLE.values(), ids=models.RUNNABLE)
def test_with_nothing_on_the_npu_litert_runs_it_as_the_model(deploy, build):
    compiled, file = deploy(content := build().content(), strategy="host")
    ours, theirs = Plain(file), Plain(content)
    for inputs in (random_inputs(compiled.graph, seed) for seed in range(3)):
        assert_same(ours(inputs), theirs(inputs), tolerance=0)


def test_metadata_and_custom_operators_are_as_they_were_and_buffers_are_aligned(deploy):
    compiled, file = deploy(with_attachment(models.with_custom_operator()), strategy="priority")
    assert kinds(file) == ["npu", "cpu"] and not compiled.plan.runnable
    assert_keeps_metadata(file)
    model = unpacked(file)
    custom = model.subgraphs[0].operators[1]
    assert model.operatorCodes[custom.opcodeIndex].customCode == b"AcmeDecode"
    assert custom.customOptions.tobytes() == b"\x01\x02settings"
    start = np.frombuffer(file, "u1").ctypes.data
    assert {(each.data.ctypes.data - start) % 16 for each in model.buffers[1:]} == {0}
    assert len(offsets_of(model)) == len(model.subgraphs[0].tensors)


def test_state_stays_on_the_cpu_beside_an_npu_step(deploy):
    compiled, file = deploy(models.streaming_convolution().content(), strategy="priority")
    assert kinds(file) == ["cpu"] * 5 + ["npu"]
    model = unpacked(file)
    assert len(offsets_of(model)) == sum(len(each.tensors) for each in model.subgraphs)
    first, second = (compiled.run({"x": np.ones((1, 16, 16, 8), "i1")})["y"] for _ in range(2))
    assert (first != second).any()


def test_the_planned_signature_comes_first_and_the_others_are_kept(deploy):
    _, file = deploy(content := models.two_signatures().content(), signature="decode")
    x = noise(1, 64)
    assert list(Plain(file)({"x": x})) == ["decode_y"]
    for key in ("encode", "decode"):
        ours, theirs = (
            Plain(each).interpreter.get_signature_runner(key) for each in (file, content)
        )
        assert_same(ours(in0=x), theirs(in0=x), tolerance=0)
    assert len(file) < len(content) + 2000


def test_a_resized_input_is_compiled_at_its_size(deploy):
    content = models.quantised(batch=-1).content()
    compiled, file = deploy(content, shapes={"x": (2, 8, 8, 8)}, strategy="priority")
    inputs = random_inputs(compiled.graph)
    assert_same(run_over_arena(file, compiled, inputs), Plain(content)(inputs))


def transposed(g, x, name, order, shape):
    return g.op("TRANSPOSE", [x, g.ints(*order)], g.tensor(name, shape, "int8", 0.05))


def second_output_transposed_and_back():
    """Vela 5.2 would have the convolution read the first output."""
    g, shape = models.new(), (1, 16, 16, 8)
    halves = [g.tensor(name, shape, "int8", 0.05) for name in "ab"]
    inputs = [g.constant("axis", np.int32(3)), g.input("x", (1, 16, 16, 16), "int8", 0.05)]
    turned = transposed(
        g, g.op("SPLIT", inputs, halves, "Split", numSplits=2)[1], "t", (0, 3, 1, 2), (1, 8, 16, 16)
    )
    return g.gives(
        models.convolution(g, transposed(g, turned, "back", (0, 2, 3, 1), shape), "y", shape)
    )


def output_between_transposes():
    """Vela 5.2 would never write `t`."""
    g, shape = models.new(), (1, 16, 16, 8)
    y = models.convolution(g, g.input("x", shape, "int8", 0.05), "y", shape)
    turned = transposed(g, y, "t", (0, 3, 1, 2), (1, 8, 16, 16))
    return g.gives(turned, transposed(g, turned, "z", (0, 1, 3, 2), (1, 8, 16, 16)))


@pytest.mark.parametrize(
    ("build", "pins"),
    [(second_output_transposed_and_back, {"SPLIT_0": "cpu"}), (output_between_transposes, {})],
)
def test_what_vela_would_rewire_wrongly_is_planned_otherwise(deploy, build, pins):
    compiled, file = deploy(content := build().content(), pins=pins, strategy="priority")
    inputs = random_inputs(compiled.graph)
    assert "npu" in kinds(file)
    assert_same(run_over_arena(file, compiled, inputs), Plain(content)(inputs))


def test_memory_counts_resource_variables_and_the_other_signatures(deploy):
    def beside_the_file(file):
        memory = deploy(file.content(), strategy="host")[0].plan.compiler.memory
        return memory["sram"].needed_bytes - memory["flash"].needed_bytes

    # The variable, and at once the input, the old value and the sum.
    assert beside_the_file(models.streaming_convolution()) >= 4 * 16 * 16 * 8
    alone = models.two_signatures()
    del alone.model.signatureDefs[1]
    assert beside_the_file(models.two_signatures()) - beside_the_file(alone) == 3 * 64 * 4


def swap_operators(model):
    model.subgraphs[0].operators[1:3] = model.subgraphs[0].operators[2:0:-1]


def overlap_tensors(model):
    sine, entry = model.subgraphs[0].operators[2], model.metadata[-1]
    layout = model.buffers[entry.buffer].data.view("<i4").copy()
    layout[3 + sine.outputs[0]] = layout[3 + sine.inputs[0]] + 16
    model.buffers[entry.buffer].data = layout.view("u1")


def rescale_output(model):
    model.subgraphs[0].tensors[model.subgraphs[0].outputs[0]].quantization.scale = [1.0]


def misread(model, source=-1):
    operators = model.subgraphs[0].operators
    operators[0].inputs = [*operators[0].inputs[:4], *operators[source].outputs]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda model: model.subgraphs[0].operators.pop(),
            "it has 4 operators, and the plan needs 5",
        ),
        (swap_operators, "'DEQUANTIZE_1' on the CPU, it has another operator"),
        (overlap_tensors, "'real' overlaps .*'sine'"),
        (rescale_output, "its outputs differ"),
        (misread, "reads .*'y' before anything writes it"),
        (lambda model: misread(model, 2), "an NPU step reads 'sine', which none of its operations"),
    ],
)
def test_reading_back_catches_a_file_that_strays(deploy, damage, message):
    compiled, file = deploy(models.with_float_island(32).content(), strategy="priority")
    steps = [CompiledStep(step.device == "npu", step.operations) for step in compiled.plan.steps]
    damage(model := unpacked(file))
    with pytest.raises(BrokenPlan, match=message):
        check_firmware(packed(model), compiled.graph, steps)


def test_a_plan_that_vela_does_not_follow_writes_nothing(tmp_path):
    model = load_model(models.with_float_island(32).content())
    plan = plan_model(model, U55, strategy="priority")
    edited = plan.model_copy(
        update={"steps": [s.model_copy(update={"device": "npu"}) for s in plan.steps]}
    )
    with pytest.raises(
        InvalidInput, match=r"does not follow the plan.* Vela leaves 'DEQUANTIZE_1'"
    ):
        export_deployable(model, U55, edited, tmp_path / "out.tflite")
    with pytest.raises(
        InvalidInput, match=r"export a bundle, which has a \.tflite file for each step"
    ):
        export_deployable(
            model, system_of(), plan_model(model, system_of()), tmp_path / "out.tflite"
        )
    assert not list(tmp_path.iterdir())
    export_bundle(model, U55, plan, tmp_path)
    inputs = random_inputs(model)
    assert_same(load_bundle(tmp_path, U55).run(inputs), compile_model(model, U55).run(inputs))


def test_a_file_that_vela_compiled_is_not_compiled_again(deploy):
    _, file = deploy(models.quantised(side=32).content())
    assert not plan_model(load_model(file), system_of()).runnable
    with pytest.raises(InvalidModel, match="Vela has compiled it already"):
        plan_model(load_model(file), U55)
