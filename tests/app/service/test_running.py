import email
import io
import json

import numpy as np
import pytest

from tests.app.service.serving import (
    TINY,
    TINY_INPUTS,
    TINY_OUTPUTS,
    board,
    identity,
    npz,
    ok,
    refused,
)
from tests.support import assert_same, branching, chain, device, noise, parse_onnx, unsplit

NPZ = {"accept": "application/x-npz"}


def arrays(response):
    assert response.status_code == 200, response.text
    return dict(np.load(io.BytesIO(response.content)))


def start(server, plan, **request):
    response = server.post(
        f"/plans/{plan['id']}/executions", json={"inputs": TINY_INPUTS, **request}
    )
    assert ok(response, 201)["steps"] == []
    return response.headers["location"]


def test_a_run_reports_its_steps(server, tiny):
    request = {"inputs": TINY_INPUTS, "trace": True}
    result = ok(server.post(f"/plans/{tiny['id']}/run", json=request))
    assert result["outputs"] == TINY_OUTPUTS
    assert [(s["device"], s["simulated"]) for s in result["steps"]] == [
        ("npu", True),
        ("cpu", False),
        ("npu", True),
    ]
    assert sum(event.get("cat") == "step" for event in result["trace"]["traceEvents"]) == 3


@pytest.mark.parametrize("rows", [2, 100_000])
def test_npz_goes_in_and_out_at_any_shape(server, rows):
    model, x = chain(["Relu", "Neg", "Abs"], ("n", 8)), noise(rows, 8)
    plan = server.plan(model, system=board(device(ops=["Neg"])), strategy="nnapi", shape="x=2,8")
    expected = unsplit(model, {"x": x})
    assert_same(arrays(server.post(f"/plans/{plan['id']}/run", content=npz(x=x))), expected)
    place = server.post(f"/plans/{plan['id']}/executions", content=npz(x=x)).headers["location"]
    refused(server.get(place, headers=NPZ), 409, "bad_state")
    while not ok(server.post(f"{place}/next?values=false"))["done"]:
        pass
    assert_same(arrays(server.get(place, headers=NPZ)), expected)
    server.delete(place)
    assert not any(path.stat().st_size > 1e6 for path in (server.data / "scratch").iterdir())


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("float32", ["NaN", "Infinity", float("-inf"), 0.5], ["NaN", "Infinity", "-Infinity", 0.5]),
        ("float64", [0.1, 5e-324], [0.1, 5e-324]),
        ("int64", [2**63 - 1, -(2**63), "9007199254740993"], [2**63 - 1, -(2**63), 2**53 + 1]),
        ("uint64", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("bool", [True, False], [True, False]),
        ("string", ["NaN", "é<b>"], ["NaN", "é<b>"]),
        ("float16", {"shape": [0], "data": []}, []),
    ],
)
def test_json_loses_nothing(server, dtype, given, expected):
    plan = server.plan(identity(dtype), system="cpu")
    response = server.post(f"/plans/{plan['id']}/run", content=json.dumps({"inputs": {"x": given}}))
    assert ok(response)["outputs"] == {"y": expected}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"inputs": {"X": [[1, 2]]}}', "did you mean 'x'"),
        (b'{"inputs": {"x": [1, 2]}}', "must have the shape [1, 2]"),
        (b'{"inputs": {"x": [["a", 2]]}}', "input 'x'"),
        (b'{"input": {}}', "did you mean 'inputs'"),
        (b'{"inputs": ', "line 1"),
        (b"", "'x' (float32 [1, 2]) is missing"),
        (npz(x=np.ones((1, 2))), "must be float32"),
        (npz(x=np.array([{}], object)), "pickled"),
        (npz(x=np.ones((1, 2)))[:-30], "not a readable .npz"),
        (npz(x=np.ones((1, 2))).replace(b"x.npy", b"\0.npy"), "no input ''"),
    ],
    ids=range(10),
)
def test_bad_inputs_are_named(server, tiny, content, words):
    for route in ("run", "executions"):
        response = server.post(f"/plans/{tiny['id']}/{route}", content=content)
        assert words in refused(response, 400, "invalid_input")


@pytest.mark.parametrize("route", ["run", "executions"])
def test_inputs_in_the_wrong_wrapping_are_not_called_bad_text(server, tiny, route):
    place, x, npy = f"/plans/{tiny['id']}/{route}", np.ones((1, 2), np.float32), io.BytesIO()
    form = server.post(place, files={"inputs": npz(x=x)})
    assert "--data-binary" in refused(form, 400, "invalid_input")
    np.save(npy, x)
    assert ".npz" in refused(server.post(place, content=npy.getvalue()), 400, "invalid_input")


def test_a_model_without_weights_is_planned_but_not_run(server):
    sized = {"name": "w2", "dtype": "float32", "shape": [2, 2], "constant": True}
    plan = server.plan(TINY | {"operands": [*TINY["operands"][:2], sized]})
    refused(server.post(f"/plans/{plan['id']}/run", json={"seed": 0}), 422, "not_runnable")
    refused(server.get(f"/v2/models/{plan['id']}/ready"), 422, "not_runnable")


def test_an_execution_steps_and_shows_its_temporaries(server, tiny):
    place = start(server, tiny)
    refused(server.post(f"{place}/fallback"), 409, "bad_state")
    state = ok(server.post(f"{place}/next"))
    assert [(t["name"], t["shape"], t["min"], t["max"]) for t in state["temporaries"]] == [
        ("h", [1, 2], 7, 10)
    ]
    assert ok(server.get(f"{place}/temporaries/h"))["data"] == [[7, 10]]
    assert arrays(server.get(f"{place}/temporaries/h", headers=NPZ))["h"].tolist() == [[7, 10]]
    refused(server.get(f"{place}/temporaries/a"), 409, "bad_state")
    redone = ok(server.post(f"{place}/fallback"))["step"]
    assert (redone["index"], redone["device"], redone["fell_back"]) == (0, "cpu", True)
    assert [ok(server.post(f"{place}/next"))["done"] for _ in range(2)] == [False, True]
    refused(server.post(f"{place}/next"), 409, "bad_state")
    assert ok(server.get(place))["outputs"] == TINY_OUTPUTS
    events = ok(server.get(f"{place}/trace"))["traceEvents"]
    assert "step 0 (fell back from npu)" in [event["name"] for event in events]
    assert server.delete(place).status_code == 204
    refused(server.get(place), 404, "not_found")


def test_a_rehearsed_failure_falls_back_or_waits_to_be_told(server):
    plan = server.plan(system=board(device("flaky", ["MatMul"], fail="execute")))
    assert server.run(plan) == TINY_OUTPUTS
    assert server.metric('fallbacks_total{device="flaky"}') == 2
    place = start(server, plan, fallback=False)
    refused(server.post(f"{place}/next"), 422, "device_failed")
    state = ok(server.get(place))
    assert (state["state"], "tells it to fail" in state["error"]) == ("failed", True)
    assert ok(server.post(f"{place}/fallback"))["state"] == "running"


def test_metrics_and_logs_tell_of_a_run(server, tiny):
    series = [
        'requests_total{method="POST",route="/plans/{plan}/run",status="200"}',
        'step_seconds_count{device="npu",simulated="true"}',
        'cache_hits_total{cache="plan"}',
    ]
    server.run(tiny)
    before = [server.metric(name) for name in series]
    response = server.post(
        f"/plans/{tiny['id']}/run", json={"seed": 1}, headers={"x-request-id": "mine-1"}
    )
    assert [server.metric(name) - old for name, old in zip(series, before, strict=True)] == [
        1,
        2,
        1,
    ]
    assert server.metric("pool_bytes") >= tiny["pool"]["size"] > 0
    assert response.headers["x-request-id"] == "mine-1"
    entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [e["status"] for e in entries if e["request_id"] == "mine-1"] == [200]


def test_an_initializer_is_fed_if_the_plan_names_its_shape(server):
    model = parse_onnx("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=noise(2))
    files = {"model": model.SerializeToString()}
    fixed, fed = (
        ok(server.post("/plans", files=files, data=data), 201) for data in ({}, {"shape": "w=2"})
    )
    request = {"inputs": {"x": [1, 2], "w": [3, 4]}}
    assert ok(server.post(f"/plans/{fed['id']}/run", json=request))["outputs"] == {"y": [3, 8]}
    alone = ok(server.post(f"/plans/{fed['id']}/run", json={"inputs": {"x": [1, 1]}}))
    assert np.allclose(alone["outputs"]["y"], noise(2))
    refusal = server.post(f"/plans/{fixed['id']}/run", json=request)
    assert "give its shape when planning" in refusal.json()["error"]


def test_a_report_comes_with_its_own_outputs_and_their_previews(server):
    plan = server.plan(identity("float32", ("n", 3)), system="cpu")
    x, place = np.array([[1, 5, np.nan], [5, 0.1, 2]], np.float32), f"/plans/{plan['id']}/run"
    plain = ok(server.post(f"{place}?values=false", content=npz(x=x)))
    assert plain["estimated_shapes"] != plain["input_shapes"] == {"x": [2, 3]}
    assert "not for those given" in plain["shapes_note"]
    headers = {"accept": "multipart/form-data"}
    response = server.post(f"{place}?detail=true", content=npz(x=x), headers=headers)
    head = f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + response.content).get_payload()
    report, outputs = (part.get_payload(decode=True) for part in parts)
    np.testing.assert_array_equal(np.load(io.BytesIO(outputs))["y"], x)
    report = json.loads(report)
    assert report["estimated_shapes"] == {"x": [2, 3]}
    assert report["estimated_us"] == report["plan_at_shapes"]["estimate"]["latency_us"]
    preview = report["output_summaries"][0]["preview"]
    assert preview["rows"][1] == {"index": [1, None], "values": ["5.0", "0.1", "2.0"]}
    assert [entry["index"] for entry in preview["largest"][:3]] == [[0, 1], [1, 0], [1, 2]]


def test_an_execution_says_whether_it_can_fall_back_and_keeps_its_error(server, tiny):
    place = start(server, tiny)
    actions = ("next", "fallback", "fallback", "next", "fallback")
    states = [ok(server.post(f"{place}/{action}")) for action in actions]
    assert [state["can_fall_back"] for state in states] == [True, False, False, False, False]
    assert [event["device"] for event in states[-1]["fallbacks"]] == ["npu"]
    model = parse_onnx("g (float[2] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    place = start(server, server.plan(model), inputs={"x": [1, 2], "at": [9]})
    error = refused(server.post(f"{place}/next"), 400, "invalid_input")
    assert error in refused(server.post(f"{place}/fallback"), 409, "bad_state")
    state = ok(server.get(place))
    assert (state["error"], state["failed_step"], state["can_fall_back"]) == (error, 0, False)


def test_nested_steps_on_a_simulated_device_are_reported(server):
    model, system = branching()
    place = f"/plans/{server.plan(model, system=system)['id']}/run?values=false"
    result = ok(server.post(place, json={"seed": 0}))
    assert [(s["device"], s["simulated"]) for s in result["steps"]] == [("cpu", True)]
    assert result["simulated"] == result["steps"][0]["simulated_devices"] == ["npu"]
