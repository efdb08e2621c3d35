import numpy as np
import pytest

from partitioner import load_model, plan_model
from partitioner.errors import NoPlan
from tests.partitioner.formats.tflite import models
from tests.support import device, loaded, noise, parse_onnx, system_of

TERMS = {
    "operation_us": 3,
    "convolution_us_per_mflop": 100,
    "matmul_us_per_mflop": 1000,
    "other_us_per_mflop": 10_000,
    "weight_us_per_mb": 500,
    "activation_us_per_mb": 70,
}


def with_speed(name, **classes):
    return device(name, performance=None, speed=classes)


def test_an_absolute_speed_is_the_sum_of_its_terms_and_ratios_apply_to_it():
    text = "g (float[10, 20] x) => (float[10, 30] y) { h = MatMul(x, w) y = Neg(h) }"
    model = loaded(parse_onnx(text, w=noise(20, 30)))
    product = 3 + 1000 * 0.012 + 500 * 0.0024 + 70 * 0.002
    negation = 3 + 10_000 * 0.0003 + 70 * 0.0024
    host = with_speed("cpu", float32=TERMS | {"basis": "fitted", "error": 0.2})
    plan = plan_model(model, system_of(device(), host=host))
    assert plan.baselines["host"].cost == pytest.approx(product + negation)
    assert plan.cost == pytest.approx(0.1 * (product + negation))
    assert [(each.device, each.basis, each.error) for each in plan.system.speeds] == [
        ("cpu", "fitted", 0.2)
    ]
    beside = plan_model(model, system_of(with_speed("npu", float32=TERMS)), strategy="priority")
    assert beside.cost == pytest.approx(product + negation)


def test_a_tflite_convolution_counts_as_one_and_a_missing_class_is_refused():
    system = system_of(host=with_speed("cpu", quant8={"convolution_us_per_mflop": 100}))
    plan = plan_model(load_model(models.quantised().content()), system)
    assert plan.cost == pytest.approx(2 * 100 * (2 * 8 * 8 * 8 * 72) / 1e6)
    with pytest.raises(NoPlan, match=r"'SIN_2' .* has no float32 speed"):
        plan_model(load_model(models.with_float_island().content()), system)


@pytest.mark.parametrize(("groups", "narrow_share"), [(1, 0), (2, 0.25), (8, 1), (64, 1)])
def test_a_convolution_in_wide_groups_is_priced_partly_as_a_plain_one(groups, narrow_share):
    text = (
        f"g (float[1, 64, 5, 5] x) => (float[1, 64, 5, 5] y) {{ y = Conv<group={groups}>(x, w) }}"
    )
    model = loaded(parse_onnx(text, w=noise(64, 64 // groups, 1, 1)))
    speed = {"convolution_us_per_mflop": 100, "depthwise_us_per_mflop": 900}
    plan = plan_model(model, system_of(host=with_speed("cpu", float32=speed)))
    assert plan.cost == pytest.approx(0.2048 / groups * (100 + 800 * narrow_share))


def test_an_activation_that_is_fused_costs_only_its_arithmetic():
    text = "g (float[10, 20] x) => (float[10, 30] y) { h = MatMul(x, w) y = Relu(h) }"
    model = loaded(parse_onnx(text, w=noise(20, 30)))
    plan = plan_model(model, system_of(host=with_speed("cpu", float32=TERMS)))
    assert plan.cost == pytest.approx(3 + 12 + 500 * 0.0024 + 70 * 0.002 + 10_000 * 0.0003)


def test_the_rescaling_of_an_integer_product_is_fused():
    text = """g (uint8[10, 20] x, float scale) => (float[10, 30] y) {
        a = MatMulInteger(x, w) b = Cast<to=1>(a) y = Mul(b, scale)
    }"""
    model = loaded(parse_onnx(text, w=np.ones((20, 30), np.uint8)))
    speeds = {kind: {"operation_us": 3} for kind in ("float32", "quant8")}
    assert plan_model(model, system_of(host=with_speed("cpu", **speeds))).cost == 3
