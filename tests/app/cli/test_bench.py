import json

import numpy as np
import onnx
import pytest

from partitioner import Observer, Tracer, benchmark, compile_model
from partitioner.measuring.benchmark import Timing
from partitioner.measuring.operation_times import operation_times, totals_by_type
from partitioner.runtime.devices.profiling import DriverEvent
from tests.support import HOST, device, hetplan, loaded, noise, parse_onnx, system_of

MODEL = parse_onnx(
    """g (float[n,64] x) => (float[n,64] y) {
       [first] a = MatMul(x, w)  [act] b = Relu(a)
       [wave] c = Sin(b)  [second] y = MatMul(c, w) }""",
    w=noise(64, 64),
)
INPUTS = {"x": noise(16, 64)}
NPU = device(ops=["MatMul", "Relu"])


def compiled_on(system, **options):
    return compile_model(loaded(MODEL), system, strategy="priority", **options)


def test_statistics():
    assert Timing.of([float(n) for n in range(200, 0, -1)]) == Timing(200, 1, 100.5, 100.5, 198)
    assert Timing.of([1, 2, 9]) == Timing(3, 1, 4, 2, 9)


@pytest.mark.parametrize("streams", [1, 3])
def test_warm_up_runs_are_kept_apart(streams):
    times = []

    class Record(Observer):
        def run_stopped(self, run, report, error):
            times.append(report.steps[0].wall_us)

    compiled = compiled_on(system_of(NPU), observers=[Record()])
    result = benchmark(compiled, INPUTS, runs=7, warmup=2, streams=streams)
    assert (len(times), len(result.warmup_us)) == (7 + 2 * streams, 2 * streams)
    assert result.steps[0].measured == Timing.of(times[2 * streams :])
    assert (result.measured.runs, result.items_per_s) == (7, 16 * result.runs_per_s)
    assert (result.simulated, [s.simulated for s in result.steps]) == (["npu"], [True, False, True])


@pytest.mark.parametrize("planned_rows", [16, 2])
def test_operations_share_their_step_s_time(planned_rows):
    compiled = compiled_on(system_of(NPU), shapes={"x": (planned_rows, 64)})
    result = benchmark(compiled, INPUTS, runs=2, warmup=0)
    rows = operation_times(compiled, INPUTS, result)
    assert [row.time_us for row in rows] == sorted((row.time_us for row in rows), reverse=True)
    for step in result.steps:
        total = sum(row.time_us for row in rows if row.step == step.index)
        assert total == pytest.approx(step.measured.p50_us)
    second = next(row for row in rows if row.name == "second")
    assert (second.flops, second.simulated) == (2 * 16 * 64 * 64, True)
    assert second.gflops_per_s == pytest.approx(second.flops / (second.time_us * 1e-6) / 1e9)
    assert {row.share_from for row in rows} == {"profile"}
    assert {t.type: t.count for t in totals_by_type(rows)} == {"MatMul": 2, "Relu": 1, "Sin": 1}


def test_a_share_that_is_not_from_a_profiler_says_so(monkeypatch):
    system = system_of(NPU)
    monkeypatch.delattr(type(system.driver("npu")), "profile")
    compiled = compiled_on(system)
    rows = benchmark(compiled, INPUTS, runs=1, per_op=True).operations
    assert {row.name for row in rows if row.share_from == "estimate"} == {"first", "act"}


def test_each_device_never_shows_a_simulation_s_time_or_a_fallback_s():
    second = HOST | {"name": "cpu2"}
    system = system_of(NPU, device("gpu"), device("broken", fail="execute"), second)
    results = benchmark(compiled_on(system), INPUTS, runs=2, warmup=0, each_device=True).devices
    cpu, npu, gpu, broken, cpu2 = results
    assert (cpu.measured.runs, cpu2.measured.runs, cpu2.difference) == (2, 2, "none")
    assert (gpu.measured, gpu.items_per_s, gpu.difference) == (None, None, "none")
    assert gpu.estimated_us < cpu.estimated_us
    assert "'wave': does not support Sin" in npu.reason
    assert ("fail" in broken.reason, broken.measured) == (True, None)


def test_another_driver_s_events_reach_the_trace(monkeypatch):
    system, tracer = system_of(NPU), Tracer()
    prepare = system.driver("npu").prepare

    def with_events(sub_model, options):
        prepared = prepare(sub_model, options)
        prepared.events = lambda: [DriverEvent("dma", started_us, 1)]
        return prepared

    monkeypatch.setattr(system.driver("npu"), "prepare", with_events)
    compiled = compiled_on(tracer.watch(system), observers=[tracer])
    started_us = compiled.execute(INPUTS).report.started_us
    own = [e["name"] for e in tracer.to_dict()["traceEvents"] if e.get("cat") == "driver"]
    assert sorted(own) == ["dma", "dma", "wave"]


def test_the_command(tmp_path):
    onnx.save(MODEL, model := tmp_path / "model.onnx")
    np.savez(inputs := tmp_path / "in.npz", **INPUTS)
    (system := tmp_path / "s.json").write_text(json.dumps({"host": "cpu", "devices": [HOST, NPU]}))
    common = ["bench", model, "--inputs", inputs, "--system", system, "--strategy", "priority"]
    document = json.loads(hetplan(*common, "--runs", 3, "--per-op", "--each-device", "--json").out)
    assert (document["measured"]["runs"], len(document["warmup_us"])) == (3, 3)
    assert [len(document[key]) for key in ("steps", "operations", "devices")] == [3, 4, 2]
    text = hetplan(*common, "--runs", 3, "--per-op", "--each-device").out
    assert text.count("the processor, simulating npu") == 2 + 3
    assert hetplan(*common, "--runs", 4, "--streams", 2, "--trace", tmp_path / "t.json").status == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "step" for event in events) == 3 * (2 + 4)


def test_a_model_that_has_no_steps(tmp_path):
    onnx.save(parse_onnx("g (float[4] x) => (float[4] x) {}"), model := tmp_path / "model.onnx")
    done = hetplan("bench", model, "--per-op", "--each-device", "--trace", tmp_path / "t.json")
    assert (done.status, "in 0 steps" in done.out) == (0, True)


@pytest.mark.parametrize(
    "flags", [["--per-op", "--streams", 2], ["--runs", 0], ["--runs", 2, "--streams", 3]]
)
def test_flags_are_refused_before_the_model_is_read(flags):
    done = hetplan("bench", "absent.onnx", *flags)
    assert (done.status, "absent" in done.err) == (2, False)
