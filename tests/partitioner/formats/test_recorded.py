"""A stored plan opens and runs as it was made, whatever would be folded today."""

import numpy as np
import onnx
import pytest

from devices import load_system
from partitioner import compile_model, load_model, load_plan, plan_model
from partitioner.formats import Recorded, specialise
from partitioner.formats.onnx.passes import constants, folding_budget, kernel_cost
from tests.support import ROOT, assert_same, device, noise, parse_onnx, system_of, unsplit

STORED = ROOT / "tests/fixtures/plans-v1"
FOLDING_INPUTS = {"ids": np.int64([3, 1, 4, 1]), "m": np.float32([[1, 2], [3, 4]])}
# Only running the Resize tells its size, on which `size` and the pool then rest.
RESIZING = """resizing (float[1, 1, 10, 10] x) => (float[?] y, float[1, 1, ?, ?] z) {
    [scales] s = Mul(one, factors)
    [resize] r = Resize(x, "", s)
    [size] n = Size(r)
    [count] c = Cast<to = 1>(n)
    [relu] z = Relu(r)
    [add] y = Add(c, one)
}"""
# Nothing folds here, and only the pool rests on the size.
POOLED = """pooled (float[1, 1, 10, 10] x) => (float[1, 1, ?, ?] z) {
    [resize] r = Resize(x, "", factors)
    [relu] z = Relu(r)
}"""
BRANCHING = """branching (float[2] x) => (float[2] y) {
    [sum] total = ReduceSum<keepdims = 0>(one)
    [test] flag = Cast<to = 9>(total)
    [choose] t = If(flag)<
        then_branch = yes () => (a) { [sin] a = Sin(x) },
        else_branch = no () => (b) { [cos] b = Cos(x) }>
    [relu] y = Relu(t)
}"""
# The outer If runs whole, and reads `t` only if the inner one is not resolved.
NESTED = """nested (float[2] x) => (float[2] y) {
    [relu] t = Relu(x)
    [peak] top = ReduceMax<keepdims = 0>(x)
    [sign] positive = Cast<to = 9>(top)
    [outer] y = If(positive)<
        then_branch = yes () => (a) {
            [sum] total = ReduceSum<keepdims = 0>(one)
            [test] flag = Cast<to = 9>(total)
            [inner] a = If(flag)<
                then_branch = near () => (c) { [sin] c = Sin(x) },
                else_branch = far () => (d) { [cos] d = Cos(t) }>
        },
        else_branch = no () => (b) { [neg] b = Neg(x) }>
}"""


def no_budget(patch):
    for name in ("_WORK", "_RESULT_BYTES", "_PEAK_BYTES"):
        patch.setattr(folding_budget, name, (0, 0))
    patch.setattr(folding_budget, "_NEGLIGIBLE_WORK", 0)


def fewer_types(patch):
    for op_type in ("Transpose", "Mul", "Cast", "ReduceSum", "Reshape"):
        patch.delitem(kernel_cost._RATES, op_type)


def all_weights_large(patch):
    patch.setattr(constants, "LARGE_BYTES", 1)


def no_weight_large(patch):
    patch.setattr(constants, "LARGE_BYTES", 2**40)


def more_types(patch):
    for op_type in ("LRN", "DequantizeLinear"):
        patch.setitem(kernel_cost._RATES, op_type, 8)


def as_released(patch):
    pass


RULES = [no_budget, fewer_types, all_weights_large, no_weight_large, more_types]


def case(name):
    """The model, its system and its inputs."""
    if name == "folding":
        return (
            onnx.load(STORED / "folding.onnx"),
            load_system(STORED / "folding.yaml"),
            FOLDING_INPUTS,
        )
    if name == "mixed-group":
        x = np.random.default_rng(0).integers(0, 256, (1, 8, 64, 64), np.uint8)
        return onnx.load(STORED / f"{name}.onnx"), load_system("phone"), {"x": x}
    text = {"resizing": RESIZING, "pooled": POOLED, "branching": BRANCHING, "nested": NESTED}[name]
    model = parse_onnx(text, one=np.float32([1]), factors=np.float32([1, 1, 0.7, 0.7]))
    x = noise(2) if name in ("branching", "nested") else noise(1, 1, 10, 10)
    return model, system_of(device(ops=["Relu"])), {"x": x}


def assert_replays(plan, model, proto, system, inputs):
    compiled = compile_model(model, system, plan=plan, fallback=False)
    placed = [name for step in plan.steps for name in step.operations]
    assert sorted(compiled.graph.by_name) == sorted(placed)
    assert sorted(compiled.graph.folded) == sorted(plan.folded)
    result = compiled.execute(inputs)
    assert [step.device for step in result.report.steps] == [step.device for step in plan.steps]
    assert_same(result.outputs, unsplit(proto, inputs))


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("name", ["folding", "mixed-group"])
def test_a_released_plan_outlives_a_change_of_rules(monkeypatch, name, rules):
    rules(monkeypatch)
    plan = load_plan(STORED / f"{name}.plan.json")
    assert_replays(plan, load_model(STORED / f"{name}.onnx"), *case(name))


@pytest.mark.parametrize(
    ("then", "now"),
    [*((as_released, rules) for rules in RULES), *((rules, as_released) for rules in RULES)],
)
@pytest.mark.parametrize(
    "name", ["folding", "mixed-group", "resizing", "pooled", "branching", "nested"]
)
def test_a_fresh_plan_outlives_a_change_of_rules(monkeypatch, name, then, now):
    proto, system, inputs = case(name)
    model = load_model(proto)
    with monkeypatch.context() as patch:
        then(patch)
        plan = load_plan(plan_model(model, system, strategy="priority").to_json().encode())
    now(monkeypatch)
    assert_replays(plan, model, proto, system, inputs)


@pytest.mark.parametrize(
    ("rules", "name", "folds_more"),
    [
        (no_budget, "resizing", False),
        (fewer_types, "branching", False),
        (no_weight_large, "folding", True),
        (more_types, "folding", True),
    ],
)
def test_the_changed_rules_do_fold_otherwise(monkeypatch, rules, name, folds_more):
    proto, system, _ = case(name)
    before = set(plan_model(load_model(proto), system, strategy="host").folded)
    rules(monkeypatch)
    after = set(plan_model(load_model(proto), system, strategy="host").folded)
    assert after > before if folds_more else after < before


def test_a_size_that_the_pool_rests_on_is_found_again_without_a_budget(monkeypatch):
    model = load_model(case("pooled")[0])
    no_budget(monkeypatch)
    assert specialise(model).operands["r"].static_shape is None
    replayed = specialise(model, recorded=Recorded(sized=frozenset("r")))
    assert replayed.operands["r"].static_shape == (1, 1, 7, 7)
