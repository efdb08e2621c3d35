import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetplan import Range
from partitioner import compile_model, load_model, load_plan, plan_model
from partitioner.errors import BadState, DeviceFailed, InvalidInput, OutOfMemory
from partitioner.plan.options import OBJECTIVES, STRATEGIES
from tests.partitioner.formats.tflite.models import recurrent
from tests.partitioner.runtime.drivers import Scripted, fail, scripted_system
from tests.support import assert_same, device, loaded, noise, parse_onnx, system_of, unsplit

STATE = {"h": "next"}
RNN = parse_onnx(
    """rnn (float[n,8] x, float[n,8] h) => (float[n,8] y, float[n,8] next) {
        [input] a = MatMul(x, w)  [recur] b = MatMul(h, u)  [sum] c = Add(a, b)
        [squash] next = Tanh(c)  [output] y = Neg(next) }""",
    w=noise(8, 8),
    u=noise(8, 8, seed=1),
)
LOG = parse_onnx(
    """log (float[1,4] x, float[t,4] h) => (float[4] y, float[u,4] next) {
        next = Concat<axis=0>(h, x)  y = ReduceMean<axes=[0], keepdims=0>(next) }"""
)
SLOTS = parse_onnx(
    """slots (float[1,4] x, int64[1,1] at, float[6,4] h) => (float[4] y, float[6,4] next) {
        next = ScatterND(h, at, x)  y = ReduceMax<axes=[0], keepdims=0>(next) }"""
)


def frames(count, shape=(2, 8), seed=0):
    return [{"x": noise(*shape, seed=seed + at)} for at in range(count)]


def by_hand(model, inputs, state):
    results = []
    for each in inputs:
        outputs = unsplit(model, each | {"h": state})
        state = outputs.pop("next")
        results.append(outputs)
    return results


def check(session, model, inputs, state):
    # All are kept until the end: a later run must not write over them.
    results = [session.run(each) for each in inputs]
    for got, wanted in zip(results, by_hand(model, inputs, state), strict=True):
        assert_same(got, wanted)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@settings(max_examples=40)
@given(
    ops=st.sets(st.sampled_from(["MatMul", "Add", "Tanh", "Neg"]), min_size=1),
    strategy=st.sampled_from(STRATEGIES),
    objective=st.sampled_from(list(OBJECTIVES)),
    shape=st.sampled_from([None, (2, 8), (3, 8), (Range(1, 4), 8), ([1, 2], 8)]),
)
def test_state_is_carried_under_any_plan(ops, strategy, objective, shape):
    system = system_of(device(ops=sorted(ops), transfer_gb_s=1))
    asked = {"strategy": strategy, "objective": objective, "shapes": shape and {"x": shape}}
    plan = plan_model(loaded(RNN), system, state=STATE, effort=0.05, **asked)
    stored = load_plan(plan.to_json().encode())
    with compile_model(loaded(RNN), system, plan=stored, fallback=False).session() as session:
        first = {"h": zeros(2, 8)} if shape == (3, 8) else {}
        assert_same(session.run(frames(1)[0] | first), by_hand(RNN, frames(1), zeros(2, 8))[0])
        check(session, RNN, frames(3), session.state["h"])
        assert session.runs == 4


def test_sessions_share_a_model_and_nothing_else():
    npu = Scripted("npu", None)
    compiled = compile_model(loaded(RNN), scripted_system(npu), shapes={"x": (2, 8)}, state=STATE)

    def converse(seed):
        with compiled.session() as session:
            for _ in range(2):
                check(session, RNN, frames(30, seed=seed), zeros(2, 8))
                session.reset()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(converse, range(0, 800, 100)))
    assert len(npu.prepared) == 1


def test_state_can_be_given_read_and_asked_for_without_being_shared():
    session = compile_model(loaded(RNN), system_of(), shapes={"x": (2, 8)}, state=STATE).session()
    start, buffer = noise(2, 8, seed=7), zeros(2, 8)
    given = start.copy()
    expected = unsplit(RNN, frames(1)[0] | {"h": start})["next"]
    result = session.run(frames(1)[0] | {"h": given}, outputs=["next"], out={"next": buffer})
    assert_same(result, {"next": expected})
    buffer.fill(5)
    session.state["h"].fill(5)
    check(session, RNN, frames(3), expected)
    np.testing.assert_array_equal(given, start)
    session.close()
    with pytest.raises(BadState, match="closed"):
        session.run(frames(1)[0])


def test_state_that_grows_starts_empty_and_stays_within_its_range():
    npu = Scripted("npu", None, transfer_gb_s=1e-3)
    shapes = {"h": (Range(0, 3), 4)}
    compiled = compile_model(
        loaded(LOG), scripted_system(npu), shapes=shapes, state=STATE, strategy="priority"
    )
    assert compiled.plan.steps[0].estimate.transfer_us == pytest.approx(32)
    session = compiled.session()
    check(session, LOG, frames(4, (1, 4)), zeros(0, 4))
    with pytest.raises(InvalidInput, match=r"the state 'h' is \[4, 4\].*\[0..3, 4\]"):
        session.run(frames(1, (1, 4))[0])
    assert len(npu.prepared) == 1 and session.state["h"].shape == (4, 4)
    check(
        compile_model(loaded(LOG), system_of(), state=STATE).session(),
        LOG,
        frames(4, (1, 4)),
        zeros(0, 4),
    )


def test_a_scatter_updates_in_place_and_a_failure_there_ends_the_session():
    shared = []

    def watch(run, inputs, outputs):
        shared.append(any(a is b for a in inputs for b in outputs))
        return run(inputs, outputs)

    system = scripted_system(Scripted("npu", None, watch))
    session = compile_model(loaded(SLOTS), system, state=STATE, strategy="priority").session()
    inputs = [each | {"at": np.array([[at % 6]])} for at, each in enumerate(frames(8, (1, 4)))]
    check(session, SLOTS, inputs, zeros(6, 4))
    assert all(shared)
    with pytest.raises(InvalidInput, match="must have the shape"):
        session.run(inputs[0] | {"x": noise(2, 4)})
    session.run(inputs[0])
    with pytest.raises(InvalidInput, match="ScatterND"):
        session.run(inputs[0] | {"at": np.array([[6]])})
    with pytest.raises(BadState, match=r"half changed.*reset\(\)"):
        session.run(inputs[0])
    session.reset()
    check(session, SLOTS, inputs, zeros(6, 4))


def test_a_failed_run_leaves_double_buffered_state_as_it_was():
    npu = Scripted("npu", ["Neg"])
    compiled = compile_model(
        loaded(RNN),
        scripted_system(npu),
        shapes={"x": (2, 8)},
        state=STATE,
        strategy="priority",
        fallback=False,
    )
    session, works = compiled.session(), npu.around
    check(session, RNN, frames(3), zeros(2, 8))
    before, npu.around = session.state["h"], fail
    with pytest.raises(DeviceFailed):
        session.run(frames(1)[0])
    npu.around = works
    check(session, RNN, frames(3), before)


def test_state_crosses_where_keeping_it_would_cost_more_or_cannot_be_done():
    system, asked = system_of(device(transfer_gb_s=1)), {"shapes": {"x": (2, 8)}, "state": STATE}
    kept = plan_model(loaded(RNN), system, **asked)
    assert [(s.device, s.resident, s.bytes) for s in kept.state] == [("npu", True, 128)]
    assert kept.steps[0].estimate.transfer_us == pytest.approx(0.128)
    apart = plan_model(loaded(RNN), system, pins={"recur": "npu", "squash": "cpu"}, **asked)
    assert [(s.device, s.resident) for s in apart.state] == [("cpu", False)]


def test_each_session_counts_against_the_capacity():
    system = system_of(device(capacity_bytes=1100))
    compiled = compile_model(loaded(RNN), system, shapes={"x": (2, 8)}, state=STATE)
    room = 1100 - compiled.plan.memory["npu"].total_bytes
    sessions = [compiled.session() for _ in range(1 + room // 128)]
    with pytest.raises(OutOfMemory, match="no room for another 128 bytes"):
        compiled.session()
    check(sessions[0], RNN, frames(2), zeros(2, 8))
    sessions.pop().close()
    sessions.append(compiled.session())
    sessions.pop()
    gc.collect()
    compiled.session()


@pytest.mark.parametrize(
    ("model", "state", "shapes", "message"),
    [
        (RNN, {"next": "h"}, None, "the input comes first"),
        (RNN, {"h": "nxt"}, None, "no output 'nxt'.*next"),
        (RNN, ["h", "next"], None, "outputs by input"),
        (SLOTS, {"at": "next"}, None, "is float32, and 'at' takes int64"),
        (LOG, STATE, {"h": (3, 4)}, "give a dimension that grows a range"),
    ],
)
def test_state_that_cannot_be_carried_is_refused(model, state, shapes, message):
    with pytest.raises(InvalidInput, match=message):
        plan_model(loaded(model), system_of(), shapes=shapes, state=state)


def test_a_first_value_of_unknown_shape_is_not_guessed():
    model = parse_onnx("m (float[1,4] x, float[?,4] h) => (float[?,4] next) { next = Add(h, x) }")
    session = compile_model(loaded(model), system_of(), state=STATE).session()
    with pytest.raises(InvalidInput, match="its first value is not known"):
        session.run({"x": noise(1, 4)})
    session.run({"x": noise(1, 4), "h": zeros(3, 4)})
    assert_same(session.run({"x": noise(1, 4)}), {"next": np.tile(2 * noise(1, 4), (3, 1))})


def test_each_session_has_a_tflite_model_s_variables_to_itself():
    compiled = compile_model(load_model(recurrent().content()), system_of())
    inputs = [compiled.sample_inputs(seed) for seed in range(3)]
    expected = [compiled.run(each) for each in inputs]
    first, second = compiled.session(), compiled.session()
    for each, wanted in zip(inputs, expected, strict=True):
        assert_same(first.run(each), wanted)
        assert_same(second.run(each), wanted)
    assert not np.allclose(*(next(iter(o.values())) for o in (first.run(inputs[0]), expected[0])))
    first.reset()
    assert_same(first.run(inputs[0]), expected[0])


@pytest.mark.parametrize("count", [2, 5])
def test_one_state_that_must_cross_does_not_make_the_others(count):
    chains = "".join(
        f"[recur{n}] a{n} = Add(h{n}, x)  [squash{n}] next{n} = Tanh(a{n}) " for n in range(count)
    )
    ins, outs = (", ".join(f"float[64] {kind}{n}" for n in range(count)) for kind in ("h", "next"))
    model = loaded(parse_onnx(f"m (float[64] x, {ins}) => ({outs}) {{ {chains} }}"))
    state = {f"h{n}": f"next{n}" for n in range(count)}
    asked = {"pins": {"recur0": "npu", "squash0": "cpu"}}
    system = system_of(device(transfer_gb_s=1))
    plan = plan_model(model, system, state=state, **asked)
    assert [each.resident for each in plan.state] == [False] + [True] * (count - 1)
    del state["h0"]
    assert (
        plan.lower_bound
        <= plan.cost
        == pytest.approx(plan_model(model, system, state=state, **asked).cost)
    )


def test_sessions_leave_room_for_all_of_a_plan_s_steps():
    npu = Scripted("npu", ["MatMul", "Tanh"], capacity_bytes=1500)
    model = parse_onnx(
        """m (float[2,8] x, float[2,8] h) => (float[2,8] y, float[2,8] next) {
            a = MatMul(x, w)  b = Neg(a)  y = MatMul(b, u)  next = Tanh(h) }""",
        w=noise(8, 8),
        u=noise(8, 8, seed=1),
    )
    compiled = compile_model(loaded(model), scripted_system(npu), state=STATE, strategy="priority")
    room = 1500 - compiled.plan.memory["npu"].total_bytes
    sessions = [compiled.session() for _ in range(1 + room // 128)]
    with pytest.raises(OutOfMemory):
        compiled.session()
    check(sessions[-1], model, frames(3), zeros(2, 8))
    assert len(npu.prepared) == 2


def test_state_without_a_range_is_charged_as_it_grows():
    system = system_of(device(capacity_bytes=6000))
    compiled = compile_model(loaded(LOG), system, state=STATE, hints={"h": (8, 4)})
    session = compiled.session()
    with pytest.raises(OutOfMemory, match="capacity_bytes"):
        for each in frames(400, (1, 4)):
            session.run(each)
    assert 2 * 16 * session.runs == pytest.approx(6000, abs=100)
    session.reset()
    check(compiled.session(), LOG, frames(20, (1, 4)), zeros(0, 4))


def test_each_further_session_of_a_tflite_model_counts_its_own_steps():
    model = load_model(recurrent().content())
    held = plan_model(model, system_of(device())).memory["npu"]
    system = system_of(device(capacity_bytes=held.total_bytes + held.constant_bytes))
    compiled = compile_model(model, system, strategy="priority")
    sessions = [compiled.session(), compiled.session()]
    with pytest.raises(OutOfMemory):
        compiled.session()
    assert not any(each.execute(compiled.sample_inputs()).report.fallbacks for each in sessions)
