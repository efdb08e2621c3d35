"""A server with one worker of each kind and low limits, which these tests run into in turn."""

import gzip
import io
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.app.service.serving import (
    TINY,
    TINY_INPUTS,
    TINY_OUTPUTS,
    Server,
    board,
    counting_loop,
    eventually,
    identity,
    long_chain,
    npz,
    ok,
    refused,
)
from tests.support import parse_onnx

ENDLESS = {"inputs": {"trips": 2**62, "x": [0]}}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    flags = ["--planners", 1, "--runners", 1, "--max-queue", 1, "--max-jobs", 1]
    flags += ["--max-executions", 2, "--max-prepared", 2, "--max-operations", 100]
    flags += ["--run-timeout", 4, "--worker-memory-bytes", 1 << 30]
    env = {"HETPLAN_TOKEN": "sesame", "HETPLAN_MAX_BODY_BYTES": "100000"}
    with Server(tmp_path_factory.mktemp("strict"), *flags, env=env) as server:
        server.http.headers["authorization"] = "Bearer sesame"
        yield server


@pytest.fixture(scope="module")
def tiny(strict):
    return strict.plan()


def test_every_route_but_health_needs_the_token(strict):
    for path, methods in ok(strict.get("/openapi.json"))["paths"].items():
        for method in methods:
            for token in ("", "Bearer sesam"):
                place, headers = re.sub("{.*?}", "1", path), {"authorization": token}
                response = strict.http.request(method, place, headers=headers)
                if path.startswith("/v2/health/"):
                    ok(response)
                else:
                    refused(response, 401, "unauthorized")
    assert "sesam" not in strict.log.read_text()


def test_sizes_are_limited_however_they_arrive(strict, tiny):
    run, large, archive = f"/plans/{tiny['id']}/run", b" " * 100_001, io.BytesIO()
    np.savez_compressed(archive, x=np.zeros(100_000, np.float32))
    zipped = {"content-encoding": "gzip"}
    for response in [
        strict.post("/models", content=large),
        strict.post("/plans", content=iter([large])),
        strict.post(run, content=gzip.compress(large), headers=zipped),
        strict.post(run, content=archive.getvalue()),
        strict.post("/plans", json={"model": long_chain(101)}),
    ]:
        assert "the limit" in refused(response, 413, "too_large")


def test_prepared_plans_and_executions_are_bounded(strict, tiny):
    places = [strict.post(f"/plans/{tiny['id']}/executions", json={"seed": 0}) for _ in range(3)]
    refused(places[2], 429, "busy")
    for dtype in ("int8", "int16", "int32"):
        assert strict.run(strict.plan(identity(dtype)), {"x": [1]}) == {"y": [1]}
    assert strict.metric("prepared_plans") == 2
    for response in places[:2]:
        assert ok(strict.post(response.headers["location"] + "/next"))["next_step"] == 1
        strict.delete(response.headers["location"])


def test_an_endless_loop_costs_only_its_own_request(strict, tiny):
    loop = strict.plan(counting_loop(), system="cpu")
    execution = ok(
        strict.post(f"/plans/{tiny['id']}/executions", json={"inputs": TINY_INPUTS}), 201
    )
    place = f"/executions/{execution['id']}"
    for action in ("next", "fallback"):
        ok(strict.post(f"{place}/{action}"))
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(strict.post, f"/plans/{loop['id']}/run", json=ENDLESS)
        eventually(lambda: strict.metric("workers_busy") and not strict.metric("queued_requests"))
        waiting = threads.submit(strict.run, tiny)
        eventually(lambda: strict.metric("queued_requests"))
        ok(strict.get("/v2/health/ready"))
        turned_away = strict.post(f"/plans/{tiny['id']}/run", json={"seed": 0})
        refused(turned_away, 429, "busy")
        assert turned_away.headers["retry-after"] == "1"
        refused(stuck.result(), 422, "timed_out")
        assert waiting.result() == TINY_OUTPUTS
    # The execution's worker was killed, and another one has replayed its history.
    state = [ok(strict.post(f"{place}/next")) for _ in range(2)][-1]
    assert (state["outputs"], state["steps"][0]["fell_back"]) == (TINY_OUTPUTS, True)
    strict.delete(place)


def test_a_native_crash_costs_only_its_own_request(strict, tiny):
    loop = strict.plan(counting_loop(), system="cpu")
    assert strict.run(loop, {"trips": 3, "x": [0]}) == {"y": [3]}
    before = {worker: worker.cpu_times().user for worker in strict.workers()}

    def looping():
        return [worker for worker, used in before.items() if worker.cpu_times().user > used + 0.1]

    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(strict.post, f"/plans/{loop['id']}/run", json=ENDLESS)
        eventually(looping)[0].send_signal(signal.SIGSEGV)
        assert "Segmentation fault" in refused(doomed.result(), 422, "crashed")
    assert strict.run(tiny) == TINY_OUTPUTS


def test_a_run_cannot_take_more_than_a_workers_memory(strict):
    model = parse_onnx(
        "g (int64[1] n) => (float y) {t = ConstantOfShape(n) y = ReduceSum<keepdims = 0>(t)}"
    )
    plan = strict.plan(model, system="cpu")
    assert strict.run(plan, {"n": [1000]}) == {"y": 0}
    response = strict.post(f"/plans/{plan['id']}/run", json={"inputs": {"n": [1 << 29]}})
    refused(response, 422, "out_of_memory")


def test_a_job_that_hangs_can_be_cancelled(strict, tiny):
    ok(strict.get(f"/plans/{tiny['id']}/explain"))
    workers = strict.workers()
    for worker in workers:
        worker.suspend()
    request = {"model": tiny["model_id"]}
    job = ok(strict.post("/plans?job=true", json=request), 202)
    refused(strict.post("/plans?job=true", json=request), 429, "busy")
    refused(strict.get(f"/jobs/{job['id']}/result"), 409, "bad_state")
    eventually(lambda: ok(strict.get(f"/jobs/{job['id']}"))["state"] == "running")
    assert ok(strict.delete(f"/jobs/{job['id']}"))["state"] == "cancelled"
    for worker in workers:
        if worker.is_running():
            worker.resume()
    assert strict.plan(TINY)["steps"] == tiny["steps"]
    refused(strict.get(f"/plans/{job['id']}"), 404, "not_found")


def test_new_batch_sizes_do_not_exhaust_a_worker(tmp_path):
    weights = np.full((5000, 5000), 0.5, np.float32)
    model = parse_onnx("g (float[n, 5000] x) => (float[n, 5000] y) {y = MatMul(x, w)}", w=weights)
    flags = ("--planners", 1, "--runners", 1, "--worker-memory-bytes", 800_000_000)
    with Server(tmp_path, *flags) as server:
        plan = server.plan(model, system=board(), shape="x=1,5000")
        for rows in (1, 2, 3, 4, 5, 6, 7, 8, 2):
            body = npz(x=np.ones((rows, 5000), np.float32))
            response = server.post(f"/plans/{plan['id']}/run", content=body)
            assert response.status_code == 200, (rows, response.text)
            assert np.array_equal(
                np.load(io.BytesIO(response.content))["y"], [[2500] * 5000] * rows
            )
            # The host would hide a device that could not prepare.
            assert server.metric('fallbacks_total{device="npu"}') == 0

        # Open executions hold on to their shapes, until they are dropped and replayed.
        executions = []
        for rows in range(2, 8):
            body = npz(x=np.ones((rows, 5000), np.float32))
            executions.append(ok(server.post(f"/plans/{plan['id']}/executions", content=body), 201))
            stepped = ok(server.post(f"/executions/{executions[-1]['id']}/next"))
            assert (stepped["done"], stepped["fallbacks"]) == (True, [])
        assert ok(server.get(f"/executions/{executions[0]['id']}"))["outputs"] == {
            "y": [[2500] * 5000] * 2
        }
