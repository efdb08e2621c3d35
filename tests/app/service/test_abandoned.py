"""Work whose client has gone. The limits are so long that nothing else can end it."""

import json
import os
import socket
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.app.service.serving import (
    TINY,
    TINY_INPUTS,
    TINY_OUTPUTS,
    Server,
    counting_loop,
    eventually,
    npz,
    ok,
    refused,
)
from tests.support import parse_onnx

ENDLESS = json.dumps({"inputs": {"trips": 2**62, "x": [0]}}).encode()
ENDLESS_INFERENCE = json.dumps(
    {
        "inputs": [
            {"name": "trips", "shape": [], "datatype": "INT64", "data": [2**62]},
            {"name": "x", "shape": [1], "datatype": "FP32", "data": [0]},
        ]
    }
).encode()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    flags = ["--planners", 1, "--runners", 1, "--max-queue", 1, "--drain-timeout", 1]
    flags += ["--run-timeout", 3600, "--plan-timeout", 3600, "--queue-timeout", 3600]
    with Server(tmp_path_factory.mktemp("small"), *flags) as server:
        server.plan(counting_loop(), system="cpu", name="loop")
        server.plan(name="tiny")
        yield server


@contextmanager
def waiting_for(server, path, body=b"", method="POST"):
    """A client that sends its request, and goes at the end of the block."""
    address = urlsplit(server.url)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(head.encode() + body)
        yield


@contextmanager
def counted(server, fate):
    series = f'abandoned_requests_total{{work="{fate}"}}'
    before = server.metric(series)
    yield
    eventually(lambda: server.metric(series) == before + 1)


@contextmanager
def looping(server, path="/plans/loop/run", body=ENDLESS):
    """A client whose request is under way in native code."""
    before = {worker: worker.cpu_times().user for worker in server.workers()}
    with waiting_for(server, path, body):
        eventually(lambda: any(w.cpu_times().user > used + 0.2 for w, used in before.items()))
        yield


@contextmanager
def hung(server):
    """Its workers do nothing more until they are replaced, or the block ends."""
    with ExitStack() as resuming:
        for worker in server.workers():
            worker.suspend()
            resuming.callback(lambda each=worker: each.is_running() and each.resume())
        yield


def warm(server):
    assert server.run({"id": "loop"}, {"trips": 3, "x": [0]}) == {"y": [3]}


def execution(server, plan, body):
    return server.post(f"/plans/{plan}/executions", content=body).headers["location"]


@pytest.mark.parametrize(
    ("path", "body"),
    [("/plans/loop/run", ENDLESS), ("/v2/models/loop/infer", ENDLESS_INFERENCE)],
    ids=["run", "infer"],
)
def test_a_run_is_stopped_and_other_executions_carry_on(small, path, body):
    place = execution(small, "tiny", json.dumps({"inputs": TINY_INPUTS}))
    ok(small.post(f"{place}/next"))
    warm(small)
    with counted(small, "stopped"), looping(small, path, body):
        pass
    assert [ok(small.post(f"{place}/next")) for _ in range(2)][-1]["outputs"] == TINY_OUTPUTS
    small.delete(place)


def test_a_stopped_step_never_happened(small):
    place = execution(small, "loop", ENDLESS)
    with counted(small, "stopped"), looping(small, f"{place}/next", b""):
        pass
    state = ok(small.get(place))
    assert (state["next_step"], state["steps"]) == (0, [])
    small.delete(place)


def test_every_kind_of_request_gives_up_its_place_in_the_queue(small):
    place = execution(small, "tiny", json.dumps({"inputs": TINY_INPUTS}))
    requests = [
        ("/plans/loop/run", ENDLESS),
        ("/plans/loop/run", npz(trips=np.int64(2**62), x=np.zeros(1, np.float32))),
        ("/plans/loop/run", ENDLESS + b" " * (3 << 20)),
        ("/v2/models/loop/infer", ENDLESS_INFERENCE),
        ("/v2/models/loop/versions/1/infer", ENDLESS_INFERENCE),
        ("/plans/loop/executions", ENDLESS),
        (f"{place}/next",),
        (f"{place}/fallback",),
        (place, b"", "GET"),
        (f"{place}/trace", b"", "GET"),
    ]
    warm(small)
    with looping(small):
        for request in requests:
            with counted(small, "dropped"), waiting_for(small, *request):
                eventually(lambda: small.metric("queued_requests"))
                refused(small.post("/plans/tiny/run", json={"seed": 0}), 429, "busy")
            assert not small.metric("queued_requests")
    assert small.run({"id": "tiny"}) == TINY_OUTPUTS
    assert ok(small.get(place))["steps"] == []
    small.delete(place)
    assert not small.metric("open_executions")
    assert not any((small.data / "scratch").iterdir())


def test_stopping_a_run_leaves_random_values_as_they_were(small):
    model = parse_onnx("g (float[8] x) => (float[8] y) {y = RandomUniformLike(x)}")
    place = execution(small, small.plan(model, system="cpu")["id"], b'{"seed": 0}')
    drawn = ok(small.post(f"{place}/next"))["outputs"]
    warm(small)
    with counted(small, "stopped"), looping(small):
        pass
    assert ok(small.get(place))["outputs"] == drawn
    small.delete(place)


def test_preparing_goes_on_but_its_run_is_dropped(small):
    plan = small.plan(counting_loop(), system="cpu")
    # Preparing waits for this file's content.
    path = small.data / "plans" / plan["id"] / "context.json"
    content = path.read_bytes()
    path.unlink()
    os.mkfifo(path)
    with counted(small, "dropped"), ExitStack() as later:
        with waiting_for(small, f"/plans/{plan['id']}/run", ENDLESS):
            pipe = later.enter_context(path.open("wb"))
        time.sleep(1.5)  # past the grace period
        pipe.write(content)
    path.unlink()
    path.write_bytes(content)
    misses = small.metric('cache_misses_total{cache="plan"}')
    assert small.run(plan, {"trips": 3, "x": [0]}) == {"y": [3]}
    assert small.metric('cache_misses_total{cache="plan"}') == misses


def test_planning_is_stopped_but_a_job_is_not(small):
    request = json.dumps({"model": small.plan(TINY)["model_id"], "name": "wanted"}).encode()
    with hung(small), counted(small, "stopped"), waiting_for(small, "/plans", request):
        eventually(lambda: small.metric("workers_busy") and not small.metric("queued_requests"))
    refused(small.get("/plans/wanted"), 404, "not_found")
    with waiting_for(small, "/plans?job=true", request):
        (job,) = eventually(lambda: ok(small.get("/jobs"))["items"])
    assert small.finished(job)["state"] == "done"
    assert small.run({"id": "wanted"}) == TINY_OUTPUTS


def test_an_analysis_is_dropped_from_the_queue_or_stopped(small):
    requests = [
        ("/plans/tiny/explain", b"", "GET"),
        ("/plans/tiny/view", b"", "GET"),
        ("/plans/tiny/advise", b'{"effort": 1}'),
        ("/plans/tiny/compare",),
    ]
    ok(small.get("/plans/tiny/explain"))
    with hung(small), counted(small, "stopped"), waiting_for(small, *requests[0]):
        eventually(lambda: small.metric("workers_busy") and not small.metric("queued_requests"))
        for request in requests:
            with counted(small, "dropped"), waiting_for(small, *request):
                eventually(lambda: small.metric("queued_requests"))
    ok(small.get("/plans/tiny/explain"))
