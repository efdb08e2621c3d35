import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetplan import Range, export_deployable
from partitioner import compile_model, export_bundle, load_bundle, load_model, load_plan, plan_model
from partitioner.errors import InvalidInput
from tests.partitioner.formats.tflite.models import new, resizable
from tests.partitioner.runtime.drivers import Scripted, Static, scripted_system
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit

CHAIN = chain(["Relu", "Neg", "Tanh"], ("n", "w"))
# Its reshapes take their sizes from shape arithmetic, as an exported transformer's do.
HEADS = parse_onnx(
    """heads (float[n,8] x, float[8] z) => (float[n,8] y, int64[1] rows, float[8] still) {
        a = MatMul(x, w)  s = Shape(a)  rows = Gather(s, first)  to = Concat<axis=0>(rows, halves)
        b = Reshape(a, to)  c = Softmax(b)  d = Reshape(c, s)  still = Tanh(z)
        y = Add(d, still) }""",
    w=noise(8, 8),
    first=[0],
    halves=[2, 4],
)
TYPES = ["MatMul", "Shape", "Gather", "Concat", "Reshape", "Softmax", "Tanh", "Add"]


def given_rows(rows):
    return {"x": noise(rows, 8), "z": noise(8)}


def check(compiled, model, inputs):
    assert_same(compiled.run(inputs), unsplit(model, inputs))


def test_one_preparation_serves_a_range_which_is_priced_in_its_middle_and_sized_at_its_top():
    npu = Scripted("npu", ["Neg"], transfer_gb_s=1)
    shapes = {"x": (1, Range(160, 640))}
    compiled = compile_model(loaded(CHAIN), scripted_system(npu), shapes=shapes, strategy="nnapi")
    plan = compiled.plan
    assert plan.model.shapes == {"x": [1, "160..640"]}
    assert plan.steps[1].estimate.transfer_us == pytest.approx(2 * 480 * 4 / 1000)
    assert {slot.size for slot in plan.pool.temporaries} == {640 * 4}
    assert plan.steps[1].peak_bytes == 2 * 640 * 4
    for width in (160, 161, 333, 640):
        check(compiled, CHAIN, {"x": noise(1, width)})
    assert len(npu.prepared) == 1
    for width in (159, 641):
        with pytest.raises(InvalidInput, match=r"the plan is for \[1, 160..640\]"):
            compiled.run({"x": noise(1, width)})
    # A size that was fixed may still change, as without a range.
    for width in (200, 300):
        check(compiled, CHAIN, {"x": noise(2, width)})
    assert len(npu.prepared) == 2


def test_a_hint_says_what_is_typical():
    asked = {"shapes": {"x": (1, "8..800")}, "strategy": "host"}
    plan = plan_model(loaded(CHAIN), system_of(), hints={"x": (1, 16)}, **asked)
    fixed = plan_model(loaded(CHAIN), system_of(), shapes={"x": (1, 16)})
    assert plan.cost == pytest.approx(fixed.cost)
    with pytest.raises(InvalidInput, match="not among its shapes"):
        plan_model(loaded(CHAIN), system_of(), hints={"x": (1, 801)}, **asked)


@pytest.mark.parametrize("rule", [{"max_dim": 600}, {"max_tensor_bytes": 2400}])
@pytest.mark.parametrize("sizes", [lambda top: Range(8, top), lambda top: [8, 16, top]])
def test_support_goes_by_the_largest_size(rule, sizes):
    def devices(top):
        shapes, system = {"x": (1, sizes(top))}, system_of(device(constraints=rule))
        return set(plan_model(loaded(CHAIN), system, shapes=shapes).placement.values())

    assert (devices(600), devices(601)) == ({"npu"}, {"cpu"})


def test_a_static_device_takes_what_does_not_vary():
    shapes, system = {"x": (Range(1, 9), 8)}, scripted_system(Static())
    compiled = compile_model(loaded(HEADS), system, shapes=shapes, strategy="priority")
    on_npu = [op.type for part in system.drivers[1].prepared for op in part.operations]
    assert "Tanh" in on_npu and "MatMul" not in on_npu
    check(compiled, HEADS, given_rows(7))


@settings(max_examples=40)
@given(
    ops=st.sets(st.sampled_from(TYPES), min_size=1),
    strategy=st.sampled_from(["priority", "search"]),
    objective=st.sampled_from(["latency", "makespan"]),
)
def test_a_static_device_is_prepared_for_each_listed_size_before_any_run(ops, strategy, objective):
    npu = Static(ops=sorted(ops))
    asked = {"shapes": {"x": ([5, 1, 3], 8)}, "strategy": strategy, "objective": objective}
    compiled = compile_model(
        loaded(HEADS), scripted_system(npu), fallback=False, effort=0.05, **asked
    )
    prepared = len(npu.prepared)
    for rows in (1, 3, 5, 3):
        check(compiled, HEADS, given_rows(rows))
    with compiled.controller(given_rows(5)) as controller:
        while not controller.done:
            controller.next()
            controller.fallback()
        assert_same(controller.outputs, unsplit(HEADS, given_rows(5)))
    assert len(npu.prepared) == prepared
    with pytest.raises(InvalidInput, match=r"\[1/3/5, 8\]"):
        compiled.run(given_rows(2))


def test_shape_arithmetic_does_not_cut_a_static_device_s_step():
    npu = Static(ops=["MatMul", "Reshape", "Softmax", "Tanh", "Add"], launch_us=1)
    plan = compile_model(loaded(HEADS), scripted_system(npu), shapes={"x": ([1, 3], 8)}).plan
    assert [(step.device, step.sizes) for step in plan.steps] == [("npu", 2)]
    assert [part.operands["x"].shape for part in npu.prepared] == [(1, 8), (3, 8)]


def test_weights_count_once_only_where_sizes_share_them():
    def held(system):
        plan = plan_model(loaded(HEADS), system, shapes={"x": ([1, 3], 8)}, strategy="priority")
        return plan.memory["npu"].constant_bytes

    shared = held(system_of(device(constraints={"static_shapes": True})))
    assert held(scripted_system(Static())) == 2 * shared


@pytest.mark.parametrize("sizes", [Range(1, 5), [1, 5]])
def test_stored_plans_and_bundles_keep_their_ranges(sizes, tmp_path):
    system, model = scripted_system(Static(ops=["MatMul", "Tanh"])), loaded(HEADS)
    plan = plan_model(model, system, shapes={"x": (sizes, 8)}, strategy="priority")
    export_bundle(model, system, plan, tmp_path / "bundle")
    for compiled in (
        compile_model(model, system, plan=load_plan(plan.to_json().encode()), fallback=False),
        load_bundle(tmp_path / "bundle", system, fallback=False),
    ):
        assert compiled.plan == plan
        for inputs in (given_rows(1), given_rows(5), compiled.sample_inputs()):
            check(compiled, HEADS, inputs)
        with pytest.raises(InvalidInput, match="the plan is for"):
            compiled.run(given_rows(6))


def test_a_deployable_file_cannot_hold_several_sizes(tmp_path):
    model, system = loaded(HEADS), scripted_system(Static())
    plan = plan_model(model, system, shapes={"x": ([1, 5], 8)})
    with pytest.raises(InvalidInput, match="export once for each listed size"):
        export_deployable(model, system, plan, tmp_path / "out.onnx")


def test_sizes_of_one_name_vary_together():
    model = parse_onnx("m (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    npu = Static()
    compiled = compile_model(loaded(model), scripted_system(npu), shapes={"a": ([2, 4],)})
    assert compiled.plan.model.shapes["b"] == ["2/4"] and len(npu.prepared) == 2
    with pytest.raises(InvalidInput, match="do not go together"):
        compiled.run({"a": noise(2), "b": noise(4)})


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, "9..3"), "smaller end comes first"),
        ((1, []), "cannot be empty"),
        ((1, [1.5]), "whole number"),
        ((list(range(1, 10)), list(range(1, 10))), "81 combinations"),
        ((1, Range(1, 2**60)), "limit"),
    ],
)
def test_bad_ranges_are_refused(shape, message):
    with pytest.raises(Exception, match=message) as caught:
        plan_model(loaded(CHAIN), system_of(), shapes={"x": shape})
    assert caught.value.code in ("invalid_input", "too_large")
    with pytest.raises(InvalidInput, match="must have the shape"):
        plan_model(loaded(HEADS), system_of(), shapes={"x": (1, Range(1, 8))})


def test_a_tflite_model_keeps_one_placement_over_a_range(tmp_path):
    model, system = load_model(resizable().content()), system_of(device(ops=["RESHAPE"]))
    name = model.inputs[0]
    rest = model.operands[name].shape[1:]
    plan = plan_model(model, system, shapes={name: (Range(1, 6), *rest)}, strategy="priority")
    compiled = compile_model(model, system, plan=load_plan(plan.to_json().encode()))
    for rows in (1, 4, 6):
        inputs = {name: noise(rows, *rest)}
        result = compiled.execute(inputs)
        assert_same(result.outputs, compile_model(model, system_of()).run(inputs))
        assert result.report.plan.placement == plan.placement
    with pytest.raises(InvalidInput, match="the plan is for"):
        compiled.run({name: noise(7, *rest)})
    with pytest.raises(InvalidInput, match="holds one size"):
        export_bundle(model, system, plan, tmp_path / "bundle")


def test_a_tflite_model_takes_listed_sizes_beside_a_size_that_follows_from_values():
    g = new()
    x = g.input("x", (-1,), "bool")
    model = load_model(g.gives(g.op("WHERE", [x], g.tensor("y", (-1, 1), "int64"))).content())
    compiled = compile_model(model, system_of(), shapes={"x": ([2, 3],)})
    assert compiled.run({"x": [True, False, True]})["y"].tolist() == [[0], [2]]
