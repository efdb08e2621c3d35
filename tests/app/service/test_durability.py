import itertools
import json
import random
import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from app.service.messages.records import ModelInfo
from app.service.service_errors import StorageFull
from app.service.store import Store
from partitioner.errors import InvalidInput
from tests.app.service.serving import (
    THOROUGH,
    TINY,
    TINY_OUTPUTS,
    Server,
    board,
    counting_loop,
    eventually,
    ok,
    refused,
)
from tests.app.service.stored import released


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def keep_posting(server, kind, numbers, acknowledged):
    try:
        for number in numbers:
            model = TINY | {"name": f"m{number}", "description": "padding " * 20_000}
            place = {"systems": "/systems", "models": "/models", "plans": "/plans"}.get(kind)
            body = board(name=f"s{number}") if kind == "systems" else model
            response = server.post(place or "/plans?job=true", json=body)
            acknowledged.append((kind, ok(response, 201 if place else 202)))
    except httpx.TransportError:
        return


def check_kept(server, acknowledged):
    for kind, entry in acknowledged:
        if kind == "jobs":
            assert server.finished(entry)["state"] == "done"
            assert len(ok(server.get(f"/jobs/{entry['id']}/result"))["steps"]) == 3
        elif kind == "systems":
            assert ok(server.get(f"/systems/{entry['name']}")) == board(name=entry["name"])
        else:
            assert ok(server.get(f"/{kind}/{entry['id']}")) == entry


def test_what_was_acknowledged_survives_being_killed(tmp_path):
    kinds, numbers, rng = (
        ("models", "plans", "jobs", "systems"),
        itertools.count(),
        random.Random(0),
    )
    everything, latest, flags = [], [], ("--planners", 1)
    for _ in range(20 if THOROUGH else 2):
        with Server(tmp_path, *flags) as server, ThreadPoolExecutor(len(kinds)) as threads:
            check_kept(server, latest)
            latest = []
            clients = [threads.submit(keep_posting, server, k, numbers, latest) for k in kinds]
            try:
                eventually(lambda seen=latest: {kind for kind, _ in seen} == set(kinds))
                time.sleep(rng.uniform(0, 0.3))
                workers = server.workers()
            finally:
                server.process.kill()
            for client in clients:
                client.result()
            eventually(lambda orphans=workers: all(map(is_gone, orphans)))
            everything += latest
    with Server(tmp_path, *flags) as server:
        check_kept(server, everything)
        # What was stored but never acknowledged is whole too, and nothing else is left.
        for job in ok(server.get("/jobs?limit=1000"))["items"]:
            assert server.finished(job)["state"] == "done"
        listed = {kind: ok(server.get(f"/{kind}?limit=1000"))["items"] for kind in kinds[:2]}
        for kind, items in listed.items():
            assert {item["id"] for item in items} == {
                p.name for p in (server.data / kind).iterdir()
            }
        assert all(server.run(plan) == TINY_OUTPUTS for plan in listed["plans"])
        for model in listed["models"]:
            stored = (server.data / "models" / model["id"] / ".model").read_bytes()
            assert json.loads(stored)["name"] == model["name"]
        assert not any((server.data / "scratch").iterdir())


def test_version_1_opens_and_the_service_expires_fills_and_drains(tmp_path):
    """Several things on one server, since each start is dear."""
    released(tmp_path / "data")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    flags = ["--idle-timeout", 2, "--runners", 1, "--run-timeout", 3]
    # The stored job grows older each day.
    flags += ["--job-retention", 10**9]
    with Server(tmp_path, *flags, before=small_disk) as server:
        assert server.run(ok(server.get("/plans/tiny"))) == TINY_OUTPUTS
        assert server.run(ok(server.get("/plans/external"))) == {"y": [[7, 10]]}
        assert ok(server.get("/v2/models/external"))["outputs"][0]["shape"] == [1, 2]
        assert ok(server.get("/systems/board"))["host"] == "cpu"
        (job,) = ok(server.get("/jobs"))["items"]
        assert ok(server.get(f"/jobs/{job['id']}/result"))["suggestions"]

        ok(server.post("/plans/tiny/executions", json={"seed": 0}), 201)
        eventually(lambda: not server.metric("open_executions") and not server.metric("pool_bytes"))

        before = ok(server.get("/models"))
        full = server.post("/models", files={"model": json.dumps(TINY) + " " * (1 << 20)})
        assert "disk is full" in refused(full, 507, "storage_full")
        assert ok(server.get("/models")) == before
        assert not any((server.data / "scratch").iterdir())

        loop, workers = server.plan(counting_loop(), system="cpu"), server.workers()
        request = {"inputs": {"trips": 2**62, "x": [0]}}
        with ThreadPoolExecutor() as threads:
            in_flight = threads.submit(server.post, f"/plans/{loop['id']}/run", json=request)
            eventually(lambda: server.metric("workers_busy"))
            server.process.terminate()
            refused(in_flight.result(), 422, "timed_out")
        assert server.process.wait(60) == 0
        assert all(map(is_gone, workers))


def test_a_full_database_leaves_no_half_entry(tmp_path):
    with closing(Store(tmp_path)) as store:
        store._writer.execute("PRAGMA max_page_count = 1")
        staged = store.layout.scratch / "upload"
        staged.mkdir()
        model = ModelInfo(
            id="0" * 64, name="m" * 100_000, size_bytes=0, operations=0, inputs=[], outputs=[]
        )
        with pytest.raises(StorageFull):
            store.add_model(model, staged)
        assert store.page("models", 10, None) == ([], None)
        assert not any(store.layout.models.iterdir())


def test_a_directory_that_is_not_ours_to_use_is_left_alone(tmp_path):
    with closing(Store(tmp_path / "busy")), pytest.raises(InvalidInput, match="another hetplan"):
        Store(tmp_path / "busy")
    precious = tmp_path / "home" / "models" / ("0" * 64)
    precious.mkdir(parents=True)
    with pytest.raises(InvalidInput, match="holds other files"):
        Store(tmp_path / "home")
    assert precious.exists()
    with closing(sqlite3.connect(tmp_path / "hetplan.sqlite3")) as newer:
        newer.execute("PRAGMA user_version = 2")
    with pytest.raises(InvalidInput, match="version 2"):
        Store(tmp_path)
