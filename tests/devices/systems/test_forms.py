"""Constraints on single operands, on quantised groups, and in alternative forms."""

import json

import pytest

from devices import load_system
from partitioner import advise, explain, load_model, plan_model
from partitioner.errors import InvalidSystem
from tests.devices.systems.single_operations import (
    Quantised,
    given,
    ints,
    ones,
    refusals,
    said,
    single,
)
from tests.partitioner.formats.tflite.models import quantised
from tests.support import device, loaded, parse_onnx, system_of

NO_CROPPING = {"inputs": [{"at": 1, "min": 0}]}


def npu(**ops):
    return system_of(device(ops=ops))


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [((3,), (3,), True), ((3,), (1,), False), (("n",), ("n",), True), (("n",), ("m",), False)],
)
def test_a_name_is_one_size(first, second, fits):
    model = single("Add", given(*first), given(*second))
    assert (not said(model, npu(Add={"inputs": [{"shapes": [["N"]]}]}))) == fits
    assert not said(model, npu(Add={"inputs": [{"shapes": [[None]]}]}))


def test_values_that_are_not_known_break_no_rule():
    def pad(**pads):
        operands = [
            {"name": "x", "dtype": "float32", "shape": [4]},
            {"name": "pads", "dtype": "int64", "shape": [2], **pads},
        ]
        operation = {"name": "pad", "type": "Pad", "inputs": ["x", "pads"], "outputs": ["y"]}
        ends = {"inputs": ["x"] if pads else ["x", "pads"], "outputs": ["y"]}
        document = {"name": "pad", "operands": operands, "operations": [operation], **ends}
        return refusals(load_model(json.dumps(document).encode()), npu(Pad=NO_CROPPING))

    assert pad() == pad(constant=True) == pad(data=[0, 1]) == []
    assert [(each.rule, each.subject) for each in pad(data=[0, -1])] == [("inputs", "1")]


def test_values_are_checked_within_a_body():
    model = parse_onnx(
        """g (float[4] x, bool k) => (float[?] y) {
            y = If(k) <then_branch = t () => (float[?] a) { a = Pad(x, pads) },
                       else_branch = f () => (float[?] b) { b = Relu(x) }>
        }""",
        pads=ints(0, -1),
    )
    assert "'pads' holds -1" in said(model, npu(If={}, Relu={}, Pad=NO_CROPPING))


def test_an_output_of_a_group_has_its_quantised_dtype():
    model = single("Relu", Quantised(given(4, dtype="uint8")), to_dtype="int8")
    system = npu(Relu={"outputs": [{"dtypes": ["uint8"]}]}, QuantizeLinear={}, DequantizeLinear={})
    assert said(model, system) == "needs output 0 of Relu to be uint8; 'out0' is int8"


def test_only_the_nearest_form_is_reported():
    forms = [{"max_rank": 0, "dtypes": ["int8"]}, {"max_dim": 3}]
    model = loaded(single("Relu", given(4)))
    assert [each.rule for each in refusals(model, npu(Relu={"forms": forms}))] == ["max_dim"]
    assert refusals(model, npu(Relu={"forms": [*forms, {"max_dim": 4}]})) == []


def test_a_misspelt_field_within_a_form_is_named():
    with pytest.raises(InvalidSystem, match="unknown field 'shape'; did you mean 'shapes'"):
        npu(Relu={"forms": [{"inputs": [{"shape": [[1]]}]}]})


@pytest.mark.parametrize(
    ("model", "cause", "change"),
    [
        (
            single("MatMul", given(8, 256, 256), ones(256, 256)),
            "unfit input 0",
            "MatMul with any input 0",
        ),
        (
            single("Sin", Quantised(given(10**6, dtype="uint8")), to_dtype="uint8"),
            "not when quantised",
            "quantised Sin",
        ),
    ],
)
def test_explain_and_advise_name_the_rule(model, cause, change):
    phone = load_system("phone").document
    model, system = loaded(model), load_system({**phone, "devices": phone["devices"][:2]})
    plan = plan_model(model, system)
    assert explain(model, system, plan).on_host[0].reasons == {"npu": cause}
    assert change in advise(model, system, plan).suggestions[0].change


@pytest.mark.parametrize(
    ("dtype", "name", "taken"),
    [("uint8", "npu", True), ("int8", "npu", False), ("int8", "dsp", True)],
)
def test_a_tflite_convolution_answers_to_the_quantised_dtypes(dtype, name, taken):
    reasons = refusals(load_model(quantised(dtype).content()), load_system("phone"), name)
    assert any("CONV_2D" in each.reason for each in reasons) != taken
    assert not {each.rule for each in reasons} & {"inputs", "outputs", "quantised_dtypes"}
