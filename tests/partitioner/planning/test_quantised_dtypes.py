"""Each member of a quantised group answers to the device's dtypes."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

from devices import load_system
from partitioner import advise, compile_model, explain, load_model, load_plan, plan_model
from partitioner.errors import NoPlan
from tests.support import ROOT, assert_same, device, loaded, parse_onnx, system_of, unsplit

STORED = ROOT / "tests/fixtures/plans-v1"
TYPES = ["Add", "Conv", "DequantizeLinear", "QuantizeLinear"]


def conv(x="uint8", weight="uint8", bias="int32", y="uint8"):
    return parse_onnx(
        f"""g ({x}[1,8,64,64] x) => ({y}[1,8,62,62] y) <float s = {{0.5}}, {y} z = {{0}}> {{
            [dx] d = DequantizeLinear(x, s)
            [dw] w = DequantizeLinear(wq, s)
            [db] b = DequantizeLinear(bq, s)
            [core] c = Conv(d, w, b)
            [q] y = QuantizeLinear(c, s, z)
        }}""",
        opset=21,
        wq=np.ones((8, 8, 3, 3), getattr(ml_dtypes, weight, weight)),
        bq=np.ones(8, bias),
    )


def add(other, **constants):
    given = "" if constants else f", {other}[99999] v"
    return parse_onnx(
        f"""g (uint8[99999] x{given}) => (uint8[99999] y) <float s = {{0.5}}> {{
            [dx] d = DequantizeLinear(x, s)
            [dv] e = DequantizeLinear(v, s)
            [core] c = Add(d, e)
            [q] y = QuantizeLinear(c, s)
        }}""",
        opset=21,
        **constants,
    )


def refused(model, system, name="npu"):
    """Each member that the device refuses, with the dtype that it lacks."""
    model = loaded(model)
    plan = plan_model(model, system, strategy="host")
    (reason,) = explain(model, system, plan, ["core"]).operations
    (other,) = (each for each in reason.alternatives if each.device == name)
    return {(rule.operation, rule.subject) for rule in other.refusals}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (conv(), set()),
        (conv(weight="int8"), {("dw", "int8")}),
        (conv(weight="int4"), {("dw", "int4")}),
        (conv(weight="int32"), {("dw", "int32")}),
        (conv(bias="int16"), {("db", "int16")}),
        (conv(y="uint16"), {("q", "uint16")}),
        (conv(x="uint16"), {("dx", "uint16"), ("core", "uint16")}),
        (add("uint16"), {("dv", "uint16"), ("core", "uint16")}),
        (add("int32", v=np.ones(1, "int32")), {("dv", "int32")}),
    ],
)
@pytest.mark.parametrize("listed", [["uint8"], ["float32", "uint8"]])
def test_each_member_is_held_to_its_own_type(model, expected, listed):
    assert refused(model, system_of(device(ops=TYPES, constraints={"dtypes": listed}))) == expected


def test_mixed_types_are_taken_where_each_is_listed():
    ops = {
        "Conv": {"dtypes": ["uint16"]},
        "DequantizeLinear": {"dtypes": ["uint16", "int4"]},
        "QuantizeLinear": {"dtypes": ["uint8"]},
    }
    plan = plan_model(loaded(conv("uint16", "int4")), system_of(device(ops=ops)))
    assert [step.device for step in plan.steps] == ["npu"]


@pytest.mark.parametrize(
    ("system", "name", "model", "expected"),
    [
        ("phone", "npu", conv(weight="int8"), set()),
        ("phone", "npu", conv(y="uint16"), {("q", "uint16")}),
        ("phone", "dsp", conv("uint16"), set()),
        ("edge-gpu", "gpu", conv("int8", "int4", y="int8"), set()),
        ("edge-gpu", "gpu", conv("int8", "int8"), {("q", "uint8")}),
    ],
)
def test_where_members_list_floats_alone_the_dequantised_types_hold(system, name, model, expected):
    assert refused(model, load_system(system), name) == expected


def test_a_group_in_a_body_keeps_the_whole_from_the_device():
    model = parse_onnx(
        """g (uint8[9] x, bool k) => (uint8[9] y) <float s = {0.5}, int8[1] v = {1}> {
            [core] y = If(k) <
                then_branch = t () => (uint8[9] a) {
                    d = DequantizeLinear(x, s)  e = DequantizeLinear(v, s)
                    c = Add(d, e)  a = QuantizeLinear(c, s) },
                else_branch = f () => (uint8[9] b) { b = Identity(x) }>
        }"""
    )
    for listed, expected in (["uint8"], {("core", "")}), (["uint8", "int8"], set()):
        assert (
            refused(model, system_of(device(constraints={"dtypes": ["bool", *listed]}))) == expected
        )


def test_a_stored_plan_that_breaks_the_rule_still_opens():
    path, phone = STORED / "mixed-group.onnx", load_system("phone")
    model, plan = load_model(path), load_plan(STORED / "mixed-group.plan.json")
    assert plan.placement["dw"] == "dsp"
    assert plan.to_dict() == json.loads((STORED / "mixed-group.plan.json").read_text())
    inputs = {"x": np.random.default_rng(0).integers(0, 3, (1, 8, 64, 64), "uint8")}
    outputs = compile_model(model, phone, plan=plan, fallback=False).run(inputs)
    assert_same(outputs, unsplit(onnx.load(path), inputs))
    assert explain(model, phone, plan).cost == pytest.approx(plan.cost)
    assert advise(model, phone, plan).models[0].plan_cost == pytest.approx(plan.cost)
    with pytest.raises(NoPlan, match="takes uint8, uint16 for DequantizeLinear, not int8"):
        plan_model(model, phone.at_revision(plan.system.sha256), pins={"core": "dsp"})
