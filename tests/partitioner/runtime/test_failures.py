import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from partitioner import Observer, compile_model, verify
from partitioner.errors import BadState, DeviceFailed, InvalidInput, NotRunnable, OutOfMemory
from tests.partitioner.runtime.drivers import Scripted, fail, scripted_system
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit

MODEL = chain(["Neg", "Relu", "Cos", "Relu"])
INPUTS = {"x": noise(2, 8)}
EXPECTED = unsplit(MODEL, INPUTS)


def compiled_on(system, **keywords):
    return compile_model(loaded(MODEL), system, strategy="nnapi", **keywords)


def test_a_device_that_fails_to_prepare_is_planned_around():
    system = system_of(device("npu", ["Relu"], fail="prepare"), device("gpu", ["Relu"]))
    result = compiled_on(system).execute(INPUTS)
    assert_same(result.outputs, EXPECTED)
    assert [step.device for step in result.report.plan.steps] == ["cpu", "gpu"] * 2
    (event,) = result.report.fallbacks
    assert (event.device, event.scope) == ("npu", "replanned")
    assert "fail when preparing" in event.cause
    with pytest.raises(DeviceFailed, match="step 1 failed on npu"):
        compiled_on(system, fallback=False)


def test_the_host_stands_in_where_a_pin_keeps_the_failed_device():
    system = system_of(device("npu", ["Relu"], fail="prepare"))
    result = compiled_on(system, pins={"o1": "npu"}).execute(INPUTS)
    assert_same(result.outputs, EXPECTED)
    assert [step.fell_back for step in result.report.steps] == [False, True, False, True]


def wrong_shape(run, inputs, outputs):
    return [np.zeros(3, np.float32)]


@pytest.mark.parametrize(("around", "cause"), [(fail, "caught fire"), (wrong_shape, "float32 [3]")])
def test_a_failed_step_is_redone_on_the_host(around, cause):
    system = scripted_system(Scripted("npu", ["Relu"], around))
    result = compiled_on(system).execute(INPUTS)
    assert_same(result.outputs, EXPECTED)
    step = result.report.steps[1]
    assert (step.fell_back, step.device, step.planned_device) == (True, "cpu", "npu")
    assert cause in step.cause
    with pytest.raises(DeviceFailed, match="fallback is off"):
        compiled_on(system, fallback=False).run(INPUTS)


@pytest.mark.parametrize("objective", ["latency", "makespan"])
def test_when_the_host_fails_the_step_too_it_runs_the_whole_model(objective):
    def only_the_whole_model(run, inputs, outputs):
        return run(inputs, outputs) if outputs[0] is None else fail(run, inputs, outputs)

    system = scripted_system(
        Scripted("cpu", None, only_the_whole_model), Scripted("npu", ["Neg"], fail)
    )
    out = np.zeros((2, 8), np.float32)
    result = compiled_on(system, objective=objective).execute(INPUTS, out={"y": out})
    assert_same({"y": out}, EXPECTED)
    assert [event.scope for event in result.report.fallbacks] == ["model"]


def test_when_everything_fails_the_error_tells_the_whole_story():
    system = scripted_system(Scripted("cpu", None, fail), Scripted("npu", ["Neg"], fail))
    with pytest.raises(
        DeviceFailed, match=r"failed on npu.*then on cpu.*the whole model failed too"
    ):
        compiled_on(system).run(INPUTS)


def test_values_that_no_device_could_take_are_the_callers_error():
    model = parse_onnx("g (int64[1] i) => (float[1] y) { y = Gather(table, i) }", table=noise(4))
    compiled = compile_model(loaded(model), system_of(device()), strategy="nnapi")
    with pytest.raises(InvalidInput, match="out of data bounds"):
        compiled.run({"i": np.array([9])})
    assert compiled.run({"i": np.array([1])})["y"] == noise(4)[1]


def test_a_late_write_reaches_neither_a_live_pool_nor_the_callers_buffer():
    release, written, seen_inputs = threading.Event(), threading.Semaphore(0), []

    def hang_then_write(run, inputs, outputs):
        seen_inputs.append(inputs[0])
        release.wait(60)
        outputs[0].fill(99)
        written.release()
        return outputs

    system = scripted_system(Scripted("npu", ["Relu"], hang_then_write))
    compiled = compiled_on(system, step_timeout_s=0.02)
    out = np.zeros((2, 8), np.float32)
    report = compiled.execute(INPUTS, out={"y": out}).report
    assert "timed out" in report.steps[3].cause
    with compiled.controller(INPUTS) as controller:
        controller.next(), controller.next()
        release.set()
        assert all(written.acquire(timeout=60) for _ in range(3))
        assert not np.may_share_memory(seen_inputs[0], seen_inputs[2]), "the pool was not retired"
        np.testing.assert_array_equal(controller.read("t2"), np.maximum(-INPUTS["x"], 0))
    assert_same({"y": out}, EXPECTED)


def test_a_hung_device_does_not_pile_up_threads():
    release = threading.Event()
    driver = Scripted("npu", ["Relu"], lambda *_: release.wait(60), thread_safe=False)
    compiled, before = (
        compiled_on(scripted_system(driver), step_timeout_s=0.005),
        threading.active_count(),
    )
    for _ in range(12):
        assert_same(compiled.run(INPUTS), EXPECTED)
    assert threading.active_count() <= before + 8
    release.set()


def test_misuse_of_a_controller():
    compiled = compiled_on(system_of(device("npu", ["Relu"], fail="execute")), fallback=False)
    controller = compiled.controller(INPUTS)
    with pytest.raises(BadState, match="call next first"):
        controller.fallback()
    with pytest.raises(BadState, match="steps remain"):
        _ = controller.outputs
    for _ in range(2):
        controller.next()
        with pytest.raises(DeviceFailed):
            controller.next()
        with pytest.raises(BadState, match="failed; fallback redoes it"):
            controller.next()
        assert controller.fallback().fell_back
    assert_same(controller.outputs, EXPECTED)
    with pytest.raises(BadState, match="all steps have run"):
        controller.next()
    with pytest.raises(BadState, match="not live"):
        controller.read("t1")
    controller.close()
    with pytest.raises(BadState, match="closed"):
        controller.fallback()


def test_a_pool_that_cannot_be_allocated_is_a_clear_error():
    model = parse_onnx(
        "g (float[1] x) => (float[1] y) { big = Expand(x, shape) y = ReduceSum(big) }",
        shape=[2**45],
    )
    compiled = compile_model(loaded(model), system_of(device(ops=["Expand"])), strategy="nnapi")
    with pytest.raises(OutOfMemory, match="cannot allocate the pool of 140,737,488,355,328 bytes"):
        compiled.run({"x": noise(1)})


def test_a_model_that_the_host_has_no_kernel_for_is_planned_but_not_run():
    model = parse_onnx("g (bfloat16[2] x) => (bfloat16[2] y) { y = Cosh(x) }", opset=22)
    compiled = compile_model(loaded(model), system_of(device()), strategy="nnapi")
    assert [step.device for step in compiled.plan.steps] == ["npu"]
    with pytest.raises(NotRunnable, match="Cosh"):
        compiled.run({"x": [1, 2]})


def test_verify_names_the_first_step_and_tensor_that_diverge():
    def slightly_off(run, inputs, outputs):
        run(inputs, outputs)
        outputs[0] *= 1.001
        return outputs

    assert verify(compiled_on(system_of(device(ops=["Relu"]))), INPUTS).ok
    result = verify(compiled_on(scripted_system(Scripted("npu", ["Relu"], slightly_off))), INPUTS)
    assert [comparison.tensor for comparison in result.comparisons] == ["t1", "t2", "t3", "y"]
    assert (result.first_divergence.step, result.first_divergence.tensor) == (1, "t2")


def test_verify_sets_random_tensors_aside():
    model = parse_onnx(
        "g (float[4] x) => (float[4] y) { r = RandomNormalLike(x) n = Mul(r, zero) y = Add(x, n) }",
        zero=np.float32(0),
    )
    compiled = compile_model(loaded(model), system_of(device(ops=["Mul"])), strategy="nnapi")
    result = verify(compiled, {"x": noise(4)})
    assert result.ok
    assert result.random == ["r"]


def test_observers_see_each_run_and_step_start_and_stop():
    events = []

    class Recorder(Observer):
        def run_started(self, run, plan):
            events.append("run")

        def step_started(self, run, index, device):
            events.append(f"{index} on {device}")

        def step_stopped(self, run, step, error):
            events.append(f"{step.index} {'failed' if error else 'done'}")
            raise ValueError("an observer's bug must not fail the run")

        def run_stopped(self, run, report, error):
            events.append(f"{len(report.steps)} steps")

    system = system_of(device(ops=["Neg"], fail="execute"))
    assert_same(compiled_on(system, observers=[Recorder()]).run(INPUTS), EXPECTED)
    assert events == [
        "run",
        "0 on npu",
        "0 failed",
        "0 on cpu",
        "0 done",
        "1 on cpu",
        "1 done",
        "2 steps",
    ]


@pytest.mark.parametrize("objective", ["latency", "makespan"])
def test_many_threads_with_random_faults(objective):
    rng = random.Random(0)

    def flaky(run, inputs, outputs):
        return fail(run, inputs, outputs) if rng.random() < 0.2 else run(inputs, outputs)

    system = scripted_system(Scripted("npu", ["Relu"], flaky, thread_safe=False))
    compiled = compiled_on(system, objective=objective)

    def work(seed):
        inputs = {"x": noise(2, 8, seed=seed)}
        expected, fallbacks = unsplit(MODEL, inputs)["y"], 0
        for _ in range(500):
            result = compiled.execute(inputs)
            assert np.array_equal(result.outputs["y"], expected)
            fallbacks += len(result.report.fallbacks)
        return fallbacks

    def live_objects():
        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(work, range(8)))
        gc.collect()
        return len(gc.get_objects())

    warmed_up = live_objects()
    assert live_objects() - warmed_up < 1000


def test_verify_does_not_credit_a_device_that_did_not_run():
    result = verify(compiled_on(system_of(device(ops=["Relu"], fail="execute"))), INPUTS)
    assert {comparison.device for comparison in result.comparisons} == {"cpu"}

    def only_unsplit(run, inputs, outputs):
        return run(inputs, outputs) if outputs[0] is None else fail(run, inputs, outputs)

    assert not verify(compiled_on(scripted_system(Scripted("cpu", None, only_unsplit))), INPUTS).ok


def test_verify_compares_folded_outputs_and_large_integers():
    def off_by_one(run, inputs, outputs):
        return [run(inputs, outputs)[0] + 1]

    model = parse_onnx("g (int64[1] x) => (int64[1] y, int64[1] s) { y = Abs(x) s = Shape(x) }")
    for around, ok in ((None, True), (off_by_one, False)):
        system = scripted_system(Scripted("npu", ["Abs"], around))
        result = verify(compile_model(loaded(model), system, strategy="nnapi"), {"x": [2**60]})
        assert [each.tensor for each in result.comparisons] == ["y", "s"]
        assert result.ok == ok
