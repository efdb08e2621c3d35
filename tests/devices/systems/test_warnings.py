"""Slips in a system file load as they always did, and are warned of."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from devices import built_in_systems, load_system
from devices.dask.connection import DaskOptions
from devices.onnxruntime.ort_driver import OrtOptions
from devices.openvino.openvino_driver import OpenVinoOptions
from devices.systems.lint import NUMERIC_OPTIONS
from partitioner import compile_model, load_model, load_plan, plan_model
from tests.app.service.serving import TINY, board
from tests.partitioner.planning.control_flow.test_nested import NPU, one_if
from tests.support import device, hetplan, system_of

JOINED = ("Conv Relu", "ConvRelu", "conv relu", "Conv.Relu", "Conv/Relu", "Conv - Relu")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((slip, "'MatMul'?") for slip in ("Matmul", "matmul", "Mat Mul", "MatMul,", "MatMull")),
        *((slip, "'Conv'?") for slip in ("Cnov", "Conv2d", "Convolution", "ai.onnx:Conv")),
        *((slip, "'Conv' and 'Relu', with a comma") for slip in JOINED),
        ("acme:Clip acme:Blur", "'acme:Clip' and 'acme:Blur'"),
        ("Conv, Rleu", "'Conv' and 'Relu'"),
        ("MatMulAddRelu", "'MatMul' and 'Add' and 'Relu'"),
        ("AvgPool", "'AveragePool'"),
        ("MaxPooling2D", "'MaxPool'"),
        ("LayerNorm", "'LayerNormalization'"),
        ("FusedConv", "'com.microsoft:FusedConv'"),
        ("com.microsft:FusedConv", "'com.microsoft:FusedConv'"),
        ("com.microsoft:Gellu", "'com.microsoft:Gelu'"),
    ],
)
def test_a_near_miss_is_named_wherever_types_are(written, meant):
    for field, value in [
        ("ops", ["Add", written]),
        ("ops", {"Add": {}, written: None}),
        ("op_performance", {written: {"time": 0.5}}),
    ]:
        (warning,) = system_of(device(**{field: value})).warnings
        assert warning.startswith(f"devices[1] ('npu').{field}: {written!r} ")
        assert f"did you mean {meant}" in warning


def test_vendor_types_and_the_built_in_systems_earn_none():
    vendors = ["acme:Matmul", "com.acme:Conv", "SoftClip", "MySoftmax", "ConvBlock", "NMS", "--"]
    assert system_of(device(ops=vendors, constraints={"static_shapes": True})).warnings == []
    for name in built_in_systems():
        assert load_system(name).warnings == []


@pytest.mark.parametrize(("ops", "effect"), [([], "nothing"), ({}, "nothing"), (None, "every")])
def test_an_empty_ops(ops, effect):
    (warning,) = system_of(device() | {"ops": ops}).warnings
    assert "ops: it is empty" in warning
    assert f"takes {effect}" in warning


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("performance: {}", "performance: it has no class, so the device takes nothing"),
        ("constraints: {dtypes: []}", "constraints.dtypes: it is empty"),
        ("ops: {Conv: {spatial_dims: []}}", "ops.Conv.spatial_dims: it is empty"),
        ("ops: {Conv: {attributes: {stride: [[1, 1]]}}}", "did you mean 'strides'?"),
        ("ops: {Conv: {attributes: {strides: [[1 1]]}}}", "'1 1' counts as one value"),
        ("constraints: {attributes: {mode: [linear nearest]}}", "is a comma missing?"),
        ("ops: {Pad: {inputs: [{at: 1, values: []}]}}", "Pad.inputs[0].values: it is empty"),
        ("ops: {Pad: {outputs: [{at: [], min: 0}]}}", "Pad.outputs[0].at: it is empty"),
        ("ops: {Pad: {inputs: [{min: 1, max: 0}]}}", "min is above max"),
        ("ops: {Pad: {forms: [{max_rank: 2}, {}]}}", "Pad.forms[1]: it is empty"),
        ("ops: {Pad: {forms: [{attributes: {mod: [edge]}}]}}", "did you mean 'mode'?"),
    ],
)
def test_slips_in_what_a_device_allows(fields, said):
    text = f"host: d\ndevices: [{{name: d, driver: simulated, {fields}}}]"
    (warning,) = load_system(text.encode()).warnings
    assert said in warning


def test_attributes_of_older_opsets_and_of_vendors_earn_none():
    ops = {
        "Squeeze": {"attributes": {"axes": [[0]]}},
        "Einsum": {"attributes": {"equation": ["ij, jk -> ik"]}},
        "acme:Blur": {"attributes": {"radius": [1]}},
    }
    assert system_of(device(ops=ops)).warnings == []


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        *((f"{name}: X", name) for name in ("launch_us", "transfer_gb_s", "memory_bytes")),
        ("max_steps: X", "max_steps"),
        ("performance: {quant8: {energy: X}}", "performance.quant8.energy"),
        ("op_performance: {Conv: {time: X}}", "op_performance.Conv.time"),
        ("constraints: {max_rank: X}", "constraints.max_rank"),
        ("constraints: {spatial_dims: X}", "constraints.spatial_dims[0]"),
        ("ops: {Conv: {constant_inputs: [2, X]}}", "ops.Conv.constant_inputs[1]"),
        ("ops: {Pad: {forms: [{inputs: [{min: X}]}]}}", "ops.Pad.forms[0].inputs[0].min"),
    ],
)
def test_a_boolean_for_a_number_keeps_its_hash_and_its_warning(fields, place):
    text = f"host: d\ndevices: [{{name: d, driver: simulated, {fields}}}]"
    slip, meant = (load_system(text.replace("X", value).encode()) for value in ("yes", "1"))
    (warning,) = slip.warnings
    assert warning.startswith(f"devices[0] ('d').{place}: a boolean (true, yes or on) counts as 1")
    assert (slip.sha256, meant.warnings) == (meant.sha256, [])
    # The service and bundles keep this copy.
    copy = load_system(json.dumps(slip.document).encode())
    assert (copy.sha256, copy.warnings) == (slip.sha256, slip.warnings)


def test_a_boolean_for_a_drivers_number():
    options = {"scheduler": "tcp://127.0.0.1:1", "worker": "w", "options": {"threads": False}}
    (warning,) = system_of(device(driver="dask", options=options)).warnings
    assert "options.options.threads: a boolean (false, no or off) counts as 0" in warning
    numeric = {
        name
        for schema in (OrtOptions, OpenVinoOptions, DaskOptions)
        for name, field in schema.model_json_schema()["properties"].items()
        if {each.get("type") for each in field.get("anyOf", [field])} - {"null"}
        in ({"integer"}, {"number"})
    }
    assert numeric == set(NUMERIC_OPTIONS)


def test_a_plan_carries_them_once_and_only_if_there_are_any():
    system = system_of(NPU | {"ops": [*NPU["ops"], "conv"]})
    plan = plan_model(one_if(), system)
    assert plan.warnings == system.warnings == load_plan(plan.to_dict()).warnings != []
    assert plan.steps[0].bodies and plan.to_json().count("did you mean") == 1
    assert compile_model(load_model(TINY), system).plan.warnings == system.warnings
    assert "warnings" not in plan_model(one_if(), system_of(NPU)).to_dict()


def test_a_type_that_the_model_has_is_a_vendors():
    tensors = [{"name": name, "dtype": "float32", "shape": [1]} for name in "xy"]
    fused = {"type": "ConvRelu", "inputs": ["x"], "outputs": ["y"]}
    model = {"operands": tensors, "operations": [fused], "inputs": ["x"], "outputs": ["y"]}
    plan = plan_model(load_model(model), system_of(device(ops=["ConvRelu", "Matmul"])))
    assert (plan.steps[0].device, len(plan.warnings)) == ("npu", 1)
    assert "'Matmul'" in plan.warnings[0]


def test_the_commands_warn(tmp_path, caplog):
    model, system = tmp_path / "model.json", tmp_path / "system.yaml"
    model.write_text(json.dumps(TINY))
    system.write_text(yaml.safe_dump(board(device(ops=["Matmul"]))))
    # In a process of its own, since pytest takes over logging.
    command = [Path(sys.executable).with_name("hetplan"), "plan", model, "--system", system]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    (warning,) = json.loads(done.stdout)["warnings"]
    assert done.stderr == f"warning: {system}: {warning}\n"
    assert warning in hetplan("plan", model, "--system", system).out
    for arguments in (
        ["systems", system],
        *([c, model, "--system", system] for c in ("run", "compare")),
    ):
        caplog.clear()
        assert hetplan(*arguments).status == 0
        assert caplog.messages == [done.stderr.strip()]
