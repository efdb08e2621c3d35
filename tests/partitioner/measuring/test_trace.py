import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest

from partitioner import compile_model
from partitioner.measuring.trace import chrome_trace
from partitioner.runtime.devices.profiling import DriverEvent
from tests.support import chain, device, loaded, noise, system_of


def report_of(**fields):
    system = system_of(device(ops=["Relu"], **fields))
    model = loaded(chain(["Relu", "Sin", "Relu"]))
    with compile_model(model, system, strategy="priority") as compiled:
        return compiled.execute({"x": noise(2, 8)}).report


def of_phase(trace, phase):
    return [event for event in trace["traceEvents"] if event["ph"] == phase]


def lanes_of(trace):
    names = {
        e["tid"]: e["args"]["name"] for e in of_phase(trace, "M") if e["name"] == "thread_name"
    }
    lanes = defaultdict(list)
    for event in of_phase(trace, "X"):
        lanes[names[event["tid"]]].append(event)
    return lanes


def test_lanes_arrows_and_pool():
    trace = json.loads(json.dumps(chrome_trace([report_of()])))
    assert {lane: [e["name"] for e in events] for lane, events in lanes_of(trace).items()} == {
        "runs": ["run 1"],
        "npu (simulated on this processor)": ["step 0", "step 2"],
        "cpu": ["step 1"],
    }

    def enclosing(end):
        slices = (s for s in of_phase(trace, "X") if s["tid"] == end["tid"])
        return next(s["name"] for s in slices if s["ts"] < end["ts"] < s["ts"] + s["dur"])

    ends = zip(of_phase(trace, "s"), of_phase(trace, "f"), strict=True)
    assert [(enclosing(s), enclosing(f)) for s, f in ends if s["id"] == f["id"]] == [
        ("step 0", "step 1"),
        ("step 1", "step 2"),
    ]
    assert [e["args"]["live bytes"] for e in of_phase(trace, "C")] == [64, 128, 64, 0]


def test_concurrent_runs_never_overlap_in_a_lane():
    report = report_of()
    trace = chrome_trace(replace(report, started_us=report.started_us + n / 10) for n in range(3))
    lanes = lanes_of(trace)
    assert {"cpu", "cpu #2", "cpu #3", "runs #3"} <= lanes.keys()
    for events in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(events))
    assert max(e["args"]["live bytes"] for e in of_phase(trace, "C")) == 3 * 128


def test_a_step_that_fell_back_is_in_the_host_s_lane():
    names = [event["name"] for event in lanes_of(chrome_trace([report_of(fail="execute")]))["cpu"]]
    assert names == ["step 0 (fell back from npu)", "step 1", "step 2 (fell back from npu)"]


def test_a_driver_s_own_events_get_a_lane():
    report = report_of()
    trace = chrome_trace([report], {"cpu": [DriverEvent("dma", report.started_us + 5, 2)]})
    [event] = lanes_of(trace)["cpu: driver"]
    assert (event["name"], event["ts"], event["dur"]) == ("dma", pytest.approx(5), 2)


def test_no_runs_make_an_empty_trace():
    assert of_phase(chrome_trace([]), "X") == []
