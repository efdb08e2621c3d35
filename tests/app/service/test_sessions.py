import io
import os
import signal

import numpy as np

from tests.app.service.serving import Server, board, eventually, npz, ok, refused
from tests.partitioner.runtime.decoders import decoder, greedy
from tests.partitioner.runtime.test_sessions import RNN, by_hand, frames, zeros
from tests.support import assert_same, device

EXPECTED = by_hand(RNN, frames(3), zeros(2, 8))


def planned(server, **fields):
    return server.plan(RNN, shape="x=1..4,8", state="h=next", **fields)


def opened(server, plan):
    response = server.post(f"/plans/{plan['id']}/sessions")
    assert ok(response, 201)["state"] == plan["state"]
    return response.headers["location"]


def step(server, place, at):
    response = server.post(f"{place}/run", content=npz(**frames(3)[at]))
    assert response.status_code == 200, response.text
    assert_same(dict(np.load(io.BytesIO(response.content))), EXPECTED[at])


def test_sessions_are_opened_run_reset_and_closed(server):
    plan = planned(server)
    first, second = opened(server, plan), opened(server, plan)
    for at in range(3):
        step(server, first, at)
        refused(server.post(f"{first}/run", json={"inputs": {"x": [1]}}), 400, "invalid_input")
        step(server, second, at)
    assert ok(server.get(first))["runs"] == 3
    assert ok(server.post(f"{first}/reset"))["runs"] == 0
    step(server, first, 0)
    assert list(
        ok(server.post(f"{second}/reset"))
        and ok(server.post(f"{second}/run", json={"seed": 0}))["outputs"]
    ) == ["y"]
    assert server.delete(first).status_code == 204
    refused(server.post(f"{first}/run", json={"seed": 0}), 404, "not_found")
    server.delete(f"/plans/{plan['id']}")
    refused(server.get(second), 404, "not_found")


def test_a_full_device_refuses_a_session_and_keeps_the_others(server):
    plan = planned(server, system=board(device(capacity_bytes=1400)), strategy="priority")
    places = [
        opened(server, plan)
        for _ in range(1 + (1400 - plan["memory"]["npu"]["total_bytes"]) // 256)
    ]
    step(server, places[0], 0)
    refused(server.post(f"/plans/{plan['id']}/sessions"), 429, "busy")
    step(server, places[0], 1)
    server.delete(places.pop())
    opened(server, plan)
    server.delete(f"/plans/{plan['id']}")


def test_sessions_are_limited_expire_and_never_go_on_without_their_state(tmp_path):
    with Server(tmp_path, "--runners", 1, "--max-executions", 1, "--idle-timeout", 4) as server:
        plan = planned(server)
        place = opened(server, plan)
        refused(server.post(f"/plans/{plan['id']}/sessions"), 429, "busy")
        step(server, place, 0)
        for worker in server.workers():
            os.kill(worker.pid, signal.SIGKILL)
        eventually(lambda: server.metric("workers_alive") == 0)
        refused(server.post(f"{place}/run", json={"seed": 0}), 409, "bad_state")
        ok(server.post(f"{place}/reset"))
        step(server, place, 0)
        eventually(lambda: server.metric("open_sessions") == 0)
        refused(server.get(place), 404, "not_found")


def test_a_decoder_generates(server, tiny):
    model = decoder(True)
    plan = server.plan(model, context=16)
    assert plan["generation"]["context"] == 16
    place = f"/plans/{plan['id']}/generate"
    result = ok(server.post(place, json={"token_ids": [4, 5, 6]}))
    assert (result["tokens"], result["stopped_by"]) == (greedy(model, [4, 5, 6], 13), "context")
    refused(server.post(place, json={"token_ids": [4] * 16}), 400, "invalid_input")
    refused(
        server.post(f"/plans/{tiny['id']}/generate", json={"token_ids": [1]}), 400, "invalid_input"
    )


def test_the_service_never_fetches_a_model(server):
    refused(server.post("/plans", json={"model": "hf://owner/name"}), 404, "not_found")
