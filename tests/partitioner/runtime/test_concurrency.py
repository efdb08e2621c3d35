import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from partitioner import PreparedCache, compile_model
from partitioner.errors import BadState, InvalidInput
from tests.partitioner.runtime.drivers import Scripted, scripted_system
from tests.support import assert_same, chain, loaded, noise, parse_onnx, system_of, unsplit

MODEL = chain(["Relu", "Neg"])
INPUTS = {"x": noise(2, 8)}


def test_a_makespan_plan_has_two_devices_at_work_at_once():
    both = threading.Barrier(2, timeout=60)

    def meet(run, inputs, outputs):
        both.wait()
        return run(inputs, outputs)

    model = parse_onnx("g (float[4] x) => (float[4] y) { a = Relu(x) b = Neg(x) y = Add(a, b) }")
    system = scripted_system(Scripted("a", ["Relu"], meet), Scripted("b", ["Neg"], meet))
    compiled = compile_model(
        loaded(model), system, strategy="nnapi", objective="makespan", fallback=False
    )
    assert_same(compiled.run({"x": noise(4)}), unsplit(model, {"x": noise(4)}))


def test_a_stream_overlaps_requests_keeps_their_order_and_holds_the_source_back():
    second_entered, calls, taken = threading.Event(), itertools.count(), []

    def first_stage(run, inputs, outputs):
        if next(calls) == 1:
            second_entered.set()
        return run(inputs, outputs)

    def second_stage(run, inputs, outputs):
        assert second_entered.wait(60)
        return run(inputs, outputs)

    def requests():
        reused = noise(2, 8)
        for seed in itertools.count():
            reused[...] = noise(2, 8, seed=seed)
            taken.append(seed)
            yield {"x": reused}

    system = scripted_system(
        Scripted("a", ["Relu"], first_stage), Scripted("b", ["Neg"], second_stage)
    )
    compiled = compile_model(
        loaded(MODEL), system, strategy="nnapi", objective="throughput", fallback=False
    )
    for seed, outputs in zip(range(20), compiled.stream(requests(), depth=3), strict=False):
        assert_same(outputs, unsplit(MODEL, {"x": noise(2, 8, seed=seed)}))
        assert len(taken) <= seed + 3


def test_a_bad_request_in_a_stream_fails_in_its_turn():
    stream = compile_model(loaded(MODEL), system_of()).stream([INPUTS, {"z": 1}, INPUTS])
    assert_same(next(stream), unsplit(MODEL, INPUTS))
    with pytest.raises(InvalidInput, match="no input 'z'"):
        next(stream)


def test_run_async_can_be_waited_for_or_awaited():
    async def awaited():
        return await compiled.run_async(INPUTS)

    with compile_model(loaded(MODEL), system_of()) as compiled:
        assert_same(compiled.run_async(INPUTS).result(), unsplit(MODEL, INPUTS))
        assert_same(asyncio.run(awaited()), unsplit(MODEL, INPUTS))
    with pytest.raises(BadState, match="closed"):
        compiled.run_async(INPUTS)


def test_a_driver_that_is_not_thread_safe_sees_one_thread_at_a_time():
    inside = threading.Lock()

    def alone(run, inputs, outputs):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return run(inputs, outputs)

    system = scripted_system(Scripted("npu", ["Relu"], alone, thread_safe=False))
    compiled = compile_model(loaded(chain(["Relu", "Neg"] * 2)), system, strategy="nnapi")
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(compiled.execute, [INPUTS] * 30))
    assert not any(result.report.fallbacks for result in results)


def test_when_threads_race_one_prepares():
    cache, start, prepared = PreparedCache(), threading.Barrier(6), []

    def prepare():
        prepared.append(object())
        time.sleep(0.02)
        return prepared[-1]

    def race(_):
        start.wait()
        return cache.acquire("key", 0, prepare)

    with ThreadPoolExecutor(6) as threads:
        leases = list(threads.map(race, range(6)))
    assert [lease.prepared for lease in leases] == prepared * 6


def test_the_cache_is_shared_across_plans_and_closes_only_what_is_unused():
    driver, cache = Scripted("npu", ["Relu"]), PreparedCache(max_idle=0)
    system = scripted_system(driver)
    first, second = (
        compile_model(loaded(MODEL), system, strategy=s, cache=cache) for s in ("nnapi", "priority")
    )
    first.run(INPUTS)
    first.close()
    assert (len(driver.prepared), driver.closed) == (1, 0)
    assert_same(second.run(INPUTS), unsplit(MODEL, INPUTS))
    second.close()
    assert driver.closed == 1
    assert cache.stats().in_use == 0


@pytest.mark.parametrize("change", [{"relaxed": True}, {"objective": "energy"}])
def test_the_objective_and_fp16_are_part_of_the_cache_key(change):
    driver = Scripted("npu", ["Relu"])
    for keywords in ({}, change, {}):
        compile_model(loaded(MODEL), scripted_system(driver), strategy="nnapi", **keywords)
    assert len(driver.prepared) == 2
