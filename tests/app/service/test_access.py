import json
import re
from contextlib import closing

import pytest
from starlette.datastructures import Headers

from app.api.access import SiteCheck
from app.service.catalogue import Catalogue
from app.service.service_errors import Forbidden
from app.service.settings import Settings
from app.service.store import Store
from app.service.workers.state import WorkerSettings, WorkerState
from partitioner.errors import InvalidSystem
from tests.app.service.serving import TINY, board, ok, refused
from tests.support import hetplan


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "localhost.rebound.example", "origin": "http://localhost.rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"},
    ],
)
def test_another_sites_page_is_refused(server, headers):
    refused(server.post("/plans", json={"model": TINY}, headers=headers), 403, "forbidden")
    refused(server.get("/plans", headers=headers), 403, "forbidden")


def test_our_own_page_and_links_to_it_are_let_in(server):
    assert server.url.startswith("http://127.0.0.1:")
    for headers in [
        {"origin": server.url},
        {"host": "localhost:9", "origin": "http://localhost:9"},
        {"host": "[::1]:9"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"},
    ]:
        ok(server.get("/plans", headers=headers))


@pytest.mark.parametrize(
    ("settings", "loopback", "headers", "allowed"),
    [
        ({"no_token": True}, False, {"host": "192.0.2.1:8000"}, True),
        ({"no_token": True}, False, {"host": "rebound.example"}, False),
        ({"token": "t"}, False, {"host": "plans.example"}, True),
        ({"token": "t"}, False, {"host": "plans.example", "origin": "http://b.example"}, False),
        ({"allow_host": ["a.example"]}, True, {"host": "A.example:80"}, True),
        ({"allow_host": ["a.example"]}, True, {"origin": "https://a.example"}, True),
    ],
)
def test_other_names_need_a_token_or_the_operators_word(settings, loopback, headers, allowed):
    check = SiteCheck(Settings(**settings), loopback).check
    if allowed:
        assert check(Headers(headers)) is None
    else:
        with pytest.raises(Forbidden):
            check(Headers(headers))


def test_only_loopback_goes_without_a_token(monkeypatch):
    monkeypatch.setattr("app.api.server.configure_logs", lambda level: None)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    finished = hetplan("serve", "--host", "0.0.0.0")
    assert (finished.status, "HETPLAN_TOKEN" in finished.err) == (2, True)


def test_the_documentation_needs_no_other_host(server):
    page = server.get("/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert assets and "://" not in page
    assert all(server.get(asset).status_code == 200 for asset in assets)
    schema = server.get("/openapi.json")
    for name in re.findall(r'"#/components/schemas/([^"]+)"', schema.text):
        assert name in schema.json()["components"]["schemas"]
    refused(server.get("/absent"), 404, "not_found")


def test_real_drivers_run_only_while_the_operator_offers_them(tmp_path):
    system = board({"name": "second", "driver": "onnxruntime"}, name="lab")
    (tmp_path / "lab.json").write_text(json.dumps(system))
    with closing(Store(tmp_path / "data")) as store:
        offered = Catalogue([str(tmp_path / "lab.json")], store)
        assert (offered.default, offered.find("lab")) == ("lab", system)

    def built(trusted):
        settings = WorkerSettings(str(tmp_path), 1 << 30, 1, 1, {}, trusted)
        return WorkerState(settings, print).system(system)

    assert list(built(offered.trusted).device_names) == ["cpu", "second"]
    with pytest.raises(InvalidSystem, match="--system"):
        built([])
