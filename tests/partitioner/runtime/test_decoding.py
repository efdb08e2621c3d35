import numpy as np
import pytest

from partitioner import (
    advise,
    compare,
    compile_model,
    explain,
    export_bundle,
    load_bundle,
    load_plan,
    plan_model,
)
from partitioner.errors import BadState, DeviceFailed, InvalidInput, InvalidModel, NoPlan
from partitioner.tuning import tune
from tests.partitioner.runtime.decoders import CACHES, HEAD, HEADS, decoder, feeds, greedy
from tests.partitioner.runtime.drivers import Scripted, Static, fail, scripted_system
from tests.support import HOST, assert_same, chain, device, loaded, noise, system_of, unsplit

PROMPT = [int(token) for token in np.random.default_rng(1).integers(4, 40, 70)]
both_layouts = pytest.mark.parametrize("fused", [True, False])
SYSTEMS = {
    "host": system_of,
    "products only": lambda: system_of(device(ops=["MatMul"])),
    "halves": lambda: system_of(
        HOST | {"name": "other", "memory_bytes": 55_000}, host=HOST | {"memory_bytes": 45_000}
    ),
    "simulated static": lambda: system_of(device(constraints={"static_shapes": True})),
    "static": lambda: scripted_system(Static()),
    "static products": lambda: scripted_system(
        Static(ops=["MatMul", "Reshape", "Transpose"]), Scripted("cpu", None)
    ),
}


@both_layouts
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tokens_are_those_of_the_unsplit_model(fused, system):
    model, system = decoder(fused), SYSTEMS[system]()
    compiled = compile_model(loaded(model), system, context=90, fallback=False, effort=0.1)
    assert {step.device for step in compiled.plan.steps} >= set(system.device_names[1:])
    prepared = [len(getattr(driver, "prepared", ())) for driver in system.drivers]
    for prompt in (PROMPT[:1], PROMPT[:5], PROMPT):
        expected = greedy(model, prompt, 90 - len(prompt))
        stream = compiled.generate(prompt)
        assert (list(stream), stream.stopped_by) == (expected, "context")
    assert len(set(expected)) > 3
    assert prepared == [len(getattr(driver, "prepared", ())) for driver in system.drivers]


def test_a_fixed_cache_is_updated_in_place_and_a_growing_one_has_two_buffers():
    npu = system_of(device(constraints={"static_shapes": True}))
    fixed, growing = (plan_model(loaded(decoder(f)), npu, context=90) for f in (True, False))
    token_bytes = HEADS * HEAD * 4
    assert {(s.device, s.in_place, s.bytes) for s in fixed.state} == {
        ("npu", True, 90 * token_bytes)
    }
    assert {(s.device, s.in_place) for s in growing.state} == {("cpu", False)}
    assert fixed.model.shapes["attention_mask"] == [1, 90]
    assert fixed.memory["npu"].state_bytes == len(CACHES) * 90 * token_bytes


def test_a_cache_costs_no_transfer_and_so_keeps_attention_on_the_accelerator():
    system = system_of(device(transfer_gb_s=0.02))
    plan = plan_model(loaded(decoder(False)), system, context=200)
    assert {each.device for each in plan.state} == {"npu"}
    crossing = plan_model(
        loaded(decoder(False)), system, shapes=plan.model.shapes, hints=plan.model.hints, state={}
    )
    placed = {crossing.placement[name] for name in crossing.placement if "Softmax" in name}
    assert crossing.state is None and placed == {"cpu"} and plan.cost < crossing.cost


def test_a_plan_gives_its_rates():
    plan = plan_model(loaded(decoder(True)), system_of(), context=200)
    chunk = {**plan.model.hints, "input_ids": (1, 64)}
    prefill = plan_model(loaded(decoder(True)), system_of(), context=200, hints=chunk)
    assert plan.generation.tokens_per_second == pytest.approx(1e6 / plan.estimate.latency_us)
    assert plan.generation.prompt_tokens == 100
    assert plan.generation.first_token_us == pytest.approx(2 * prefill.estimate.latency_us)


def test_nothing_is_padded_where_padding_would_show():
    model = decoder(True, last_logits_only=True)
    compiled = compile_model(loaded(model), scripted_system(Static()), context=90)
    assert list(compiled.generate(PROMPT[:9], max_tokens=8)) == greedy(model, PROMPT[:9], 8)
    model = decoder(True)
    model.graph.node.add(op_type="Neg", input=["end"], output=["length"])
    model.graph.output.add(name="length").type.tensor_type.elem_type = 7
    plan = plan_model(loaded(model), scripted_system(Static()), context=90)
    assert plan.model.shapes["attention_mask"] == [1, "1..90"]


@both_layouts
def test_stored_plans_and_bundles_generate(fused, tmp_path):
    model, system = decoder(fused), scripted_system(Static(ops=["MatMul", "Tanh", "Add"]))
    graph, expected = loaded(model), greedy(model, PROMPT, 12)
    plan = load_plan(plan_model(graph, system, context=90, effort=0.1).to_json().encode())
    export_bundle(graph, system, plan, tmp_path / "bundle")
    reopened = compile_model(graph, system, plan=plan, fallback=False)
    for compiled in (reopened, load_bundle(tmp_path / "bundle", system, fallback=False)):
        assert list(compiled.generate(PROMPT, max_tokens=12)) == expected
        assert compiled.run(compiled.sample_inputs())["logits"].shape == (1, 1, 40)
    assert explain(graph, system, plan) and advise(graph, system, plan, effort=0.05)
    assert compare(graph, system, plan, strategies=["search"], frontier=0)


def test_a_stop_token_ends_it_and_is_left_out():
    model = decoder(True)
    expected = greedy(model, PROMPT, 20)
    stream = compile_model(loaded(model), system_of(), context=128).generate(
        PROMPT, stop_tokens=[stop := expected[9]]
    )
    assert (list(stream), stream.stopped_by) == (expected[: expected.index(stop)], "stop_token")


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "no tokens"),
        ([1] * 8, "no room in a context of 8"),
        ([-1], "vocabulary"),
        ([40], "of 40"),
    ],
)
def test_a_bad_prompt_is_refused_at_once(prompt, message):
    with pytest.raises(InvalidInput, match=message):
        compile_model(loaded(decoder(True)), system_of(), context=8).generate(prompt)


def test_only_a_decoder_planned_as_one_generates():
    with pytest.raises(InvalidModel, match="a decoder takes 'input_ids'"):
        plan_model(loaded(chain(["Relu"])), system_of(), context=8)
    with pytest.raises(InvalidInput, match="plan it with a context"):
        compile_model(loaded(decoder(True)), system_of()).generate([1])


@both_layouts
@pytest.mark.parametrize("fixed", [True, False])
def test_a_plain_run_still_takes_and_gives_the_cache(fused, fixed):
    model = decoder(fused)
    inputs = feeds(model, [5, 6], 3)
    inputs |= {f"past_key_values.{name}": noise(1, HEADS, 3, HEAD) for name in CACHES}
    shapes = {name: value.shape for name, value in inputs.items()} if fixed else None
    compiled = compile_model(loaded(model), system_of(device(ops=["MatMul"])), shapes=shapes)
    assert_same(compiled.run(inputs), unsplit(model, inputs))
    # At fixed shapes, what comes out cannot go back in.
    assert (compiled.plan.state is None) == fixed


@both_layouts
@pytest.mark.parametrize("fault", ["prepare", "execute"])
def test_a_rehearsed_failure_changes_no_token(fused, fault):
    model = decoder(fused)
    compiled = compile_model(loaded(model), system_of(device(fail=fault)), context=90)
    stream = compiled.generate(PROMPT, max_tokens=10)
    assert list(stream) == greedy(model, PROMPT, 10) and stream.fallbacks


@pytest.mark.parametrize(("fused", "timeout"), [(True, None), (True, 60), (False, None)])
def test_a_device_that_scribbles_and_fails_never_causes_a_wrong_token(fused, timeout):
    calls = iter(range(1000))
    npu = Scripted(
        "npu", None, lambda *call: fail(*call) if next(calls) == 5 else call[0](*call[1:])
    )
    model = decoder(fused)
    compiled = compile_model(
        loaded(model), scripted_system(npu), context=90, step_timeout_s=timeout
    )
    expected, stream = greedy(model, PROMPT[:4], 12), compiled.generate(PROMPT[:4], max_tokens=12)
    if not fused or timeout:
        assert list(stream) == expected and len(stream.fallbacks) == 1
        return
    assert [next(stream) for _ in range(5)] == expected[:5]
    with pytest.raises(DeviceFailed, match="updating state in place"):
        next(stream)
    with pytest.raises(BadState):
        next(stream)


@both_layouts
@pytest.mark.parametrize("sizes", [[1, 8], "1..80"])
def test_the_other_inputs_follow_the_caller_s_chunks(fused, sizes):
    model, shapes = decoder(fused), {"input_ids": (1, sizes)}
    compiled = compile_model(
        loaded(model), scripted_system(Static()), context=90, shapes=shapes, effort=0.1
    )
    assert list(compiled.generate(PROMPT, max_tokens=5)) == greedy(model, PROMPT, 5)


@pytest.mark.parametrize("asked", [{"context": 8}, {"shapes": {"input_ids": (1, "1..4")}}])
def test_tuning_refuses_sizes_that_vary(asked):
    with pytest.raises(InvalidInput, match="tuning measures one size"):
        tune(loaded(decoder(True)), system_of(), **asked)


def test_a_mask_shorter_than_the_context_is_refused():
    shapes = {"attention_mask": (1, 8)}
    compiled = compile_model(
        loaded(decoder(True)), system_of(), context=16, shapes=shapes, hints=shapes
    )
    with pytest.raises(InvalidInput, match="must cover every length"):
        compiled.generate([1])


def test_a_cache_that_does_not_fit_suggests_a_shorter_context():
    model = loaded(decoder(True))
    needed = plan_model(model, system_of(), context=100).memory["cpu"].total_bytes
    system = system_of(host=HOST | {"capacity_bytes": needed})
    assert plan_model(model, system, context=100).steps
    with pytest.raises(NoPlan, match="fewer than 200 tokens"):
        plan_model(model, system, context=200)
