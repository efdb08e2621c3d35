import itertools

import numpy as np
import pytest
from pytest import approx

from partitioner import compile_model, explain, plan_model
from partitioner.errors import InvalidInput, InvalidSystem
from partitioner.tuning import load_costs, timing, tune, with_costs
from partitioner.tuning.finalists import Finalist, fastest
from partitioner.tuning.timing import TurnTiming, time_in_turns
from tests.partitioner.tuning.clockwork import Clock, Clockwork, Profiling, system_with
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit

ONNX = chain(["Tanh", "Tanh", "Erf", "Erf"])
MODEL = loaded(ONNX)
GOOD_AT_TANH, GOOD_AT_ERF = {"Tanh": 1000, "Erf": 4000}, {"Tanh": 3000, "Erf": 1000}


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", clock := Clock())
    monkeypatch.setattr(timing, "_SETTLE_S", 0)
    return clock


def tuned(system, model=MODEL, **keywords):
    return tune(model, system, seconds=1e-9, **keywords)


def placement(plan):
    return [(step.device, len(step.operations)) for step in plan.steps]


@pytest.mark.parametrize("kind", [Profiling, Clockwork])
def test_it_finds_each_figure_and_a_mixed_plan_that_truly_wins(clock, kind):
    npu = kind("npu", clock, GOOD_AT_ERF, launch_us=300, gb_s=2)
    result = tuned(system_with(kind("cpu", clock, GOOD_AT_TANH), npu))
    costs = result.costs.devices["npu"]
    assert (costs.overhead.launch_us, costs.overhead.transfer_gb_s) == approx((300, 2))
    assert costs.operations_us == approx({"o0": 3000, "o1": 3000, "o2": 1000, "o3": 1000})
    assert placement(result.plan) == [("cpu", 2), ("npu", 2)]
    assert [each.label for each in result.finalists] == ["all on cpu", "all on npu", "searched"]
    for each in result.finalists:
        assert each.timing.us == approx(each.plan.cost)
    assert result.mixed_speedup == approx(8300.064 / 4310.064)


def test_profiles_that_charge_a_fused_kernel_to_different_operations_promise_nothing(clock):
    class Misleading(Profiling):
        def profile(self, sub_model, options, inputs, runs):
            return {op.name: float(op.type in self.us) for op in sub_model.operations}

    first, second = Misleading("cpu", clock, {"Tanh": 1000}), Misleading("npu", clock, {"Erf": 900})
    result = tuned(system_with(first, second), loaded(chain(["Tanh", "Erf"] * 16)))
    assert [each.label for each in result.finalists] == ["all on cpu", "all on npu"]


def test_what_a_cut_really_costs_is_charged_to_each_step(clock):
    cpu = Profiling("cpu", clock, GOOD_AT_TANH, cut_us=200)
    costs = tuned(system_with(cpu)).costs.devices["cpu"]
    assert costs.overhead.launch_us == approx(210)
    assert sum(costs.operations_us.values()) == approx(10010 - 210, abs=0.01)


def test_a_mixed_plan_that_only_promises_loses_now_and_when_planning_again(clock):
    cpu = Profiling("cpu", clock, GOOD_AT_TANH, halves_us=9000)
    npu = Profiling("npu", clock, GOOD_AT_ERF)
    system = system_with(cpu, npu)
    result = tuned(system)
    assert result.finalists[-1].plan.cost == approx(4020)
    assert (result.kept.label, result.mixed_speedup) == ("all on npu", None)
    measured = with_costs(system, load_costs(result.costs.to_json().encode()))
    again = plan_model(MODEL, measured)
    assert again == result.plan
    assert (again.costs.measured, again.costs.timed_us) == (["cpu", "npu"], approx(8010))
    # Another question is searched afresh, with the measured costs.
    other = plan_model(MODEL, measured, pins={"o0": "cpu"})
    assert other.steps[0].device == "cpu" and other.costs.timed_us is None
    assert plan_model(MODEL, measured, strategy="host").cost == approx(10010)


def test_a_tuned_plan_runs_on_the_plain_system_and_is_explained_on_the_measured(clock):
    system = system_with(
        Profiling("cpu", clock, GOOD_AT_TANH), Profiling("npu", clock, GOOD_AT_ERF)
    )
    result, inputs = tuned(system), {"x": noise(2, 8)}
    assert_same(compile_model(MODEL, system, plan=result.plan).run(inputs), unsplit(ONNX, inputs))
    assert explain(MODEL, with_costs(system, result.costs), result.plan).cost == approx(4020)
    with pytest.raises(InvalidInput, match="rests on measured costs"):
        explain(MODEL, system, result.plan)


def test_a_model_compiled_with_costs_still_takes_other_shapes(clock):
    onnx = chain(["Tanh", "Erf"], shape=("n", 8))
    model, system = loaded(onnx), system_with(Profiling("cpu", clock, GOOD_AT_TANH))
    measured = with_costs(system, tuned(system, model, shapes={"x": (2, 8)}).costs)
    inputs = {"x": noise(3, 8)}
    result = compile_model(model, measured, shapes={"x": (2, 8)}).execute(inputs)
    assert_same(result.outputs, unsplit(onnx, inputs))
    assert result.report.plan.costs is None


def test_segments_get_true_inputs(clock):
    model = parse_onnx(
        """g (float[2,8] x, float[2] sizes) => (float[4,4] y) {
            to = Cast<to=7>(sizes) t = Tanh(x) wide = Reshape(t, to) y = Erf(wide)
        }"""
    )
    npu = Profiling("npu", clock, GOOD_AT_ERF, ops=["Reshape", "Erf", "Identity"])
    inputs = {"x": noise(2, 8), "sizes": np.array([4, 4], "f4")}
    system = system_with(Profiling("cpu", clock, GOOD_AT_TANH), npu)
    result = tuned(system, loaded(model), inputs=inputs)
    assert result.costs.devices["npu"].failed == {}
    assert result.kept.label == "most on npu"


def test_what_fails_on_a_device_is_kept_from_it(clock):
    npu = Profiling("npu", clock, {}, broken=["Erf"], ops=["Erf"])
    system = system_with(Profiling("cpu", clock, GOOD_AT_TANH), npu)
    costs = tuned(system).costs
    assert costs.devices["npu"].failed == dict.fromkeys(
        ["o2", "o3"], "RuntimeError: the compiler crashed"
    )
    assert costs.devices["npu"].overhead is None
    assert placement(plan_model(MODEL, with_costs(system, costs), strategy="priority")) == [
        ("cpu", 4)
    ]


def test_a_device_never_holds_more_than_its_memory(clock):
    model = parse_onnx(
        "g (float[1,8] x) => (float[1,8] y) { a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) }",
        **{name: noise(8, 8, seed=seed) for seed, name in enumerate("uvw")},
    )
    npu = Profiling("npu", clock, {"MatMul": 100}, memory_bytes=600)
    result = tuned(system_with(Profiling("cpu", clock, {"MatMul": 1000}), npu), loaded(model))
    assert list(result.costs.devices["npu"].operations_us.values()) == approx([100] * 3)
    assert dict(placement(result.plan)) == {"cpu": 1, "npu": 2}
    assert npu.most_held <= 600


def test_a_period_is_timed_on_a_stream(clock):
    result = tuned(system_with(Profiling("cpu", clock, GOOD_AT_TANH)), objective="throughput")
    assert result.costs.fastest.objective == "throughput"
    assert result.kept.timing.us == approx(10010)


@pytest.mark.parametrize("objective", ["latency", "makespan"])
@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] x) {}",
        "g (float[0] x) => (float[0] y) { y = Tanh(x) }",
        "g (float[4] x) => (int64[1,n] y) { t = Tanh(x) y = NonZero(t) }",
        "g (seq(float[2]) x) => (float[n] y) { t = ConcatFromSequence<axis=0>(x) y = Tanh(t) }",
        """g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = a () => (float[2] p) { p = Tanh(x) },
                       else_branch = b () => (float[2] q) { q = Erf(x) }>
        }""",
    ],
)
def test_unusual_models(clock, text, objective):
    model = loaded(parse_onnx(text))
    system = system_with(Profiling("cpu", clock, GOOD_AT_TANH), Clockwork("npu", clock, {}))
    result = tuned(system, model, objective=objective)
    assert result.kept.timing.us == approx(result.plan.cost)
    assert plan_model(model, with_costs(system, result.costs), objective=objective) == result.plan


def test_a_simulated_device_is_never_measured(clock):
    simulated = system_of(device(ops=["Erf"])).driver("npu")
    result = tuned(system_with(Profiling("cpu", clock, GOOD_AT_TANH), simulated))
    assert (list(result.costs.devices), result.costs.fastest) == (["cpu"], None)
    assert (result.kept.timing, result.kept.untimed) == (None, "npu is simulated")
    assert result.mixed_speedup is None and result.plan.costs.measured == ["cpu"]
    # Its stated ratio now applies to the host's measured time.
    assert result.plan.steps[1].estimate.compute_us == approx(800)
    with pytest.raises(InvalidSystem, match="is simulated"):
        tuned(system_with(simulated))


@pytest.mark.parametrize(("us", "noise_", "winner"), [(95, 0.01, 1), (95, 0.04, 0), (99.5, 0, 0)])
def test_a_searched_plan_must_win_by_more_than_the_noise(us, noise_, winner):
    both = [
        Finalist("all on cpu", None, False, TurnTiming(100, noise_)),
        Finalist("searched", None, True, TurnTiming(us, noise_)),
    ]
    assert fastest(both) is both[winner]


def test_bursts_of_other_work_move_the_noise_and_not_the_figure(clock):
    calls = itertools.count()

    def job(seconds):
        # Every third run is interrupted, and the machine is slow for the first two rounds.
        number = next(calls)
        clock.now += seconds * (5 if number % 3 == 0 else 2 if number < 18 else 1)

    jobs = {"a": lambda: job(0.001), "b": lambda: job(0.002), "c": lambda: 1 / 0}
    timings, failures = time_in_turns(jobs, 1e-9)
    assert (timings["a"].us, timings["b"].us) == approx((1000, 2000))
    assert timings["a"].noise == approx(0.5)
    assert failures == {"c": "ZeroDivisionError: division by zero"}
