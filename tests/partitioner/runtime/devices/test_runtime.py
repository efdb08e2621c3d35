"""Models and shapes that share a device keep its lock and its memory."""

import gc
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from hetplan import (
    PreparedCache,
    Runtime,
    Tracer,
    benchmark,
    compile_model,
    plan_model,
    tune,
    verify,
)
from hetplan.drivers import check_driver
from hetplan.errors import DeviceFailed, InvalidInput
from partitioner import driver_lock
from partitioner.runtime.devices.runtime import device_of
from tests.partitioner.runtime.drivers import Scripted, scripted_system
from tests.support import HOST, assert_same, device, loaded, noise, parse_onnx, system_of, unsplit

WEIGHT_BYTES = 32 * 32 * 4


class Metered(Scripted):
    """Keeps its own count of the bytes that it holds, and of the threads that are inside it."""

    def __init__(self, ops=("MatMul",), **fields):
        super().__init__("npu", list(ops), **fields)
        self.held = self.most_held = self.inside = self.most_inside = 0
        self._lock = threading.Lock()

    @contextmanager
    def entered(self, added_bytes=0):
        with self._lock:
            self.inside, self.held = self.inside + 1, self.held + added_bytes
            self.most_inside = max(self.most_inside, self.inside)
            self.most_held = max(self.most_held, self.held)
        time.sleep(0.001)
        try:
            yield
        finally:
            with self._lock:
                self.inside -= 1

    def refusals(self, graph, options):
        with self.entered():
            return super().refusals(graph, options)

    def prepare(self, sub_model, options):
        with self.entered(weight_bytes(sub_model)):
            return MeteredStep(self, super().prepare(sub_model, options), weight_bytes(sub_model))

    def profile(self, sub_model, options, inputs, runs):
        with self.entered(weight_bytes(sub_model)):
            times = super().profile(sub_model, options, inputs, runs)
        with self.entered(-weight_bytes(sub_model)):
            return times


class MeteredStep:
    def __init__(self, driver, inner, size):
        self.driver, self.inner, self.size, self.closed = driver, inner, size, False

    def run(self, inputs, outputs):
        with self.driver.entered():
            results = self.inner.run(inputs, outputs)
        assert not self.closed
        return results

    def events(self):
        with self.driver.entered():
            return []

    def close(self):
        assert not self.closed
        self.closed = True
        with self.driver.entered(-self.size):
            pass


def weight_bytes(graph):
    return sum(operand.estimated_bytes for operand in graph.operands.values() if operand.constant)


def product(seed=0, body="y = MatMul(x, w)"):
    return parse_onnx(
        f"m (float[n, 32] x) => (float[n, 32] y) {{ {body} }}", w=noise(32, 32, seed=seed)
    )


def compiled_on(npu, model, **keywords):
    keywords = {"strategy": "priority", "shapes": {"x": (1, 32)}, "fallback": False} | keywords
    return compile_model(loaded(model), scripted_system(npu), **keywords)


def check(compiled, model, rows=1):
    inputs = {"x": noise(rows, 32, seed=rows)}
    result = compiled.execute(inputs)
    assert_same(result.outputs, unsplit(model, inputs))
    return [step.device for step in result.report.steps]


def in_threads(jobs):
    with ThreadPoolExecutor(6) as threads:
        for future in [threads.submit(job) for job in jobs]:
            future.result()


def test_one_thread_at_a_time_enters_a_driver_whatever_it_has_come_for():
    npu, model = (
        Metered(["MatMul", "Relu"], thread_safe=False),
        product(body="t = MatMul(x, w) y = Relu(t)"),
    )
    compiled, tracer = compiled_on(npu, model, max_shape_variants=2), Tracer()
    traced = compile_model(loaded(model), tracer.watch(scripted_system(npu)), strategy="priority")
    others = [
        lambda: plan_model(loaded(model), scripted_system(npu)),
        lambda: check(traced, model),
        tracer.to_dict,
        lambda: check(compiled_on(npu, model, runtime=Runtime()), model),
        lambda: benchmark(compiled, {"x": noise(1, 32)}, runs=1, warmup=0, per_op=True),
    ]
    new_shapes = [lambda rows=rows: check(compiled, model, rows) for rows in range(2, 22)]
    in_threads(itertools.chain(*zip(new_shapes, others * 4, strict=True)))
    assert npu.most_inside == 1


def test_nine_shapes_stay_within_memory_bytes():
    npu, model = Metered(memory_bytes=WEIGHT_BYTES), product()
    compiled = compiled_on(npu, model)
    for rows in [*range(1, 10), 1, 9]:
        assert check(compiled, model, rows) == ["npu"]
    assert npu.most_held == WEIGHT_BYTES


@pytest.mark.parametrize("own_caches", [False, True])
def test_three_models_stay_within_memory_bytes(own_caches, caplog):
    npu, models = Metered(memory_bytes=2 * WEIGHT_BYTES), [product(seed) for seed in range(3)]
    compiled = [compiled_on(npu, m, cache=PreparedCache() if own_caches else None) for m in models]
    for index in (2, 1, 2, 1):
        assert check(compiled[index], models[index]) == ["npu"]
    assert (len(npu.prepared), caplog.text) == (3, "")
    # The one that has waited longest makes way.
    for index in (0, 1, 0, 1):
        assert check(compiled[index], models[index]) == ["npu"]
    assert (len(npu.prepared), npu.most_held) == (4, 2 * WEIGHT_BYTES)
    assert caplog.text.count("npu cannot hold all the models and shapes in use") == 1


@pytest.mark.parametrize("thread_safe", [False, True])
def test_threads_that_compete_for_the_memory_all_get_their_results(thread_safe):
    npu = Metered(memory_bytes=WEIGHT_BYTES, thread_safe=thread_safe)
    models, runtime = [product(seed) for seed in range(3)], Runtime(cache=PreparedCache(max_idle=1))
    compiled = [compiled_on(npu, m, runtime=runtime, max_shape_variants=1) for m in models]
    turns = np.random.default_rng(0).integers(0, 3, (90, 2)).tolist()
    in_threads([lambda i=i, n=n: check(compiled[i], models[i], n + 1) for i, n in turns])
    assert npu.most_held == WEIGHT_BYTES
    assert thread_safe or npu.most_inside == 1
    compiled.clear()
    gc.collect()
    runtime.cache.clear()
    assert (npu.held, device_of(runtime, npu).ledger.total_bytes) == (0, 0)


def test_the_steps_of_one_plan_hold_a_weight_once_as_in_planning():
    npu = Metered(memory_bytes=WEIGHT_BYTES)
    model = product(body="a = MatMul(x, w) b = Sin(a) c = MatMul(b, w) d = Cos(c) y = MatMul(d, w)")
    compiled = compiled_on(npu, model)
    prepared = len(npu.prepared)
    for _ in range(2):
        assert check(compiled, model) == ["npu", "cpu", "npu", "cpu", "npu"]
    assert (len(npu.prepared), npu.closed) == (prepared, 0)


def test_a_step_that_outgrows_the_memory_at_another_shape_is_refused():
    npu = Metered(["Add"], memory_bytes=1024)
    model = product(body="s = Shape(x) c = ConstantOfShape(s) y = Add(x, c)")
    with pytest.raises(
        DeviceFailed, match=r"1,152 bytes of constants.*memory_bytes of npu is 1,024"
    ):
        check(compiled_on(npu, model), model, 9)
    assert check(compiled_on(npu, model, fallback=True), model, 9) == ["cpu"]
    assert npu.most_held <= 1024


def test_profiling_and_tuning_keep_the_limit_too():
    npu, model = (
        Metered(["MatMul", "Relu"], memory_bytes=WEIGHT_BYTES),
        product(body="t = MatMul(x, w) y = Relu(t)"),
    )
    compiled, inputs = compiled_on(npu, model), {"x": noise(1, 32)}
    assert benchmark(compiled, inputs, runs=1, per_op=True).operations[0].share_from == "profile"
    npu.simulated = False
    assert (
        tune(loaded(model), scripted_system(npu), inputs, seconds=0.01)
        .costs.devices["npu"]
        .operations_us
    )
    assert npu.most_held == WEIGHT_BYTES


@pytest.mark.parametrize("fields", [{"thread_safe": False}, {"memory_bytes": WEIGHT_BYTES}])
def test_a_new_shape_does_not_wait_behind_a_step_that_timed_out(fields, monkeypatch):
    release = threading.Event()

    def stall(run, inputs, outputs):
        release.wait(30)
        return run(inputs, outputs)

    npu, model = Metered(around=stall, **fields), product()
    compiled = compiled_on(npu, model, fallback=True, step_timeout_s=0.3)
    try:
        assert check(compiled, model) == ["cpu"]
        [fallback] = compiled.execute({"x": noise(2, 32)}).report.fallbacks
        assert "still busy with a step that timed out" in fallback.cause
        assert npu.most_held == WEIGHT_BYTES
        if not npu.thread_safe:
            monkeypatch.setattr(driver_lock, "_PATIENCE_S", 0.05)
            with pytest.raises(DeviceFailed, match="still busy"):
                plan_model(loaded(model), scripted_system(npu))
    finally:
        release.set()
    while device_of(Runtime.default(), npu).watchdog.abandoned:
        time.sleep(0.01)
    assert check(compiled, model, 2) == ["npu"]


def test_shape_variants_are_bounded_by_bytes_across_models():
    npu, models = Metered(), [product(seed) for seed in range(2)]
    runtime = Runtime(cache=PreparedCache(max_idle=0), max_variant_bytes=3 * WEIGHT_BYTES)
    compiled = [compiled_on(npu, model, runtime=runtime) for model in models]
    gc.disable()  # a variant must let go at once, not when the collector comes round
    try:
        for rows, index in itertools.product(range(2, 7), range(2)):
            check(compiled[index], models[index], rows)
    finally:
        gc.enable()
    assert npu.most_held == (2 + 3) * WEIGHT_BYTES
    prepared = len(npu.prepared)
    for rows, index in ((5, 1), (6, 0), (6, 1)):
        check(compiled[index], models[index], rows)
    assert len(npu.prepared) == prepared


def test_the_variant_in_use_stays_even_if_it_is_over_the_bound():
    npu, model = Metered(), product()
    compiled = compiled_on(
        npu, model, runtime=Runtime(cache=PreparedCache(max_idle=0), max_variant_bytes=0)
    )
    for rows in (2, 2, 3, 3):
        check(compiled, model, rows)
    assert (len(npu.prepared), npu.most_held) == (3, 2 * WEIGHT_BYTES)
    with pytest.raises(InvalidInput, match="max_variant_bytes"):
        Runtime(max_variant_bytes=-1)


def test_the_streams_of_two_models_share_a_devices_queue():
    npu, models = Metered(), [product(seed) for seed in range(2)]
    compiled = [compiled_on(npu, model) for model in models]
    in_threads([lambda c=c: list(c.stream([{"x": noise(1, 32)}] * 30)) for c in compiled])
    assert npu.most_inside == 1


def test_a_step_with_state_is_never_evicted():
    npu = Metered(["MatMul", "RandomUniformLike"], memory_bytes=WEIGHT_BYTES)
    seeded = product(body="r = RandomUniformLike<seed = 1.0>(x) y = MatMul(r, w)")
    first, other = compiled_on(npu, seeded), product(seed=1)
    second = compiled_on(npu, other, fallback=True)
    assert "held by steps with state" in second.fallbacks[0].cause
    draws = set()
    for _ in range(3):
        draws.add(first.run({"x": noise(1, 32)})["y"].tobytes())
        assert check(second, other) == ["cpu"]
    assert len(draws) == 3
    first.close()
    assert check(compiled_on(npu, other), other) == ["npu"]


def test_preparing_again_does_not_count_against_the_time_out(monkeypatch):
    npu, models = Metered(memory_bytes=WEIGHT_BYTES), [product(seed) for seed in range(2)]
    compiled = [compiled_on(npu, model, step_timeout_s=60) for model in models]
    for index in (0, 1):
        check(compiled[index], models[index])
    threads, prepare = [], npu.prepare
    monkeypatch.setattr(
        npu, "prepare", lambda *a: threads.append(threading.current_thread()) or prepare(*a)
    )
    check(compiled[0], models[0])
    assert threads == [threading.current_thread()]


def test_a_step_that_fails_to_close_costs_no_other_model_the_device(monkeypatch, caplog):
    npu, models = Metered(memory_bytes=WEIGHT_BYTES), [product(seed) for seed in range(2)]
    compiled_on(npu, models[0]).close()
    monkeypatch.setattr(MeteredStep, "close", lambda self: 1 / 0)
    assert check(compiled_on(npu, models[1]), models[1]) == ["npu"]
    assert "npu could not close a step" in caplog.text


def test_verify_needs_no_room_on_a_host_that_the_plan_spares():
    system = system_of(device(ops=["MatMul"]), host=HOST | {"memory_bytes": 0})
    assert verify(compile_model(loaded(product()), system), {"x": noise(1, 32)}).ok


def test_a_controller_that_is_collected_inside_the_driver_does_not_block_a_trace():
    npu, tracer, model = Metered(thread_safe=False), Tracer(), product()
    system = tracer.watch(scripted_system(npu))
    compiled = compile_model(loaded(model), system, strategy="priority", observers=[tracer])
    for _ in range(19):
        check(compiled, model)
    # Its end is the twentieth run's, at which the tracer asks for the driver's events.
    dropped = [compiled.controller({"x": noise(1, 32)})]
    npu.around = lambda run, inputs, outputs: dropped.clear() or run(inputs, outputs)
    assert check(compiled, model) == ["npu"]
    assert (npu.most_inside, bool(tracer.to_dict()["traceEvents"])) == (1, True)


def test_the_conformance_kit_takes_the_drivers_lock():
    npu, model = Metered(thread_safe=False), product()
    compiled = compiled_on(npu, model)
    in_threads([lambda: check_driver(npu), lambda: [check(compiled, model) for _ in range(100)]])
    assert npu.most_inside == 1
