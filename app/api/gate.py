"""What every request passes through: its id and client, the site check, log and metrics."""

from __future__ import annotations

import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import HetplanError, TooLarge
from ..service.clients import Client, current_client
from ..service.metrics import Metrics
from ..service.service_errors import OUR_FAULT
from .access import SiteCheck
from .logs import request_id
from .statuses import CLIENT_GONE, error_response

_log = logging.getLogger("hetplan")
_REQUEST_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)
_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]


class RequestMiddleware:
    def __init__(self, app: ASGIApp, sites: SiteCheck, metrics: Metrics) -> None:
        self._app, self._sites, self._metrics = app, sites, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, started, status = Headers(scope=scope), time.perf_counter(), 0
        given = headers.get("x-request-id", "")
        identity = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)
        request_id.set(identity)

        async def disconnection() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        client = Client(disconnection)
        current_client.set(client)

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = CLIENT_GONE if client.gone else message["status"]
                own = (b"x-request-id", identity.encode())
                message["headers"] = [*message.get("headers", ()), own, *_HEADERS]
            await send(message)

        try:
            self._sites.check(headers)
            await self._app(scope, receive, send_marked)
        except Exception as error:
            if isinstance(error, RecursionError):
                error = TooLarge("the request is nested too deeply")
            if not isinstance(error, HetplanError):
                _log.exception("a request failed")
                error = HetplanError(OUR_FAULT)
            if not status:
                await error_response(error)(scope, receive, send_marked)
        finally:
            client.close()
            if status == CLIENT_GONE:
                self._metrics.note_abandoned(client.fate)
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method, path = scope["method"], scope["path"]
        route = getattr(scope.get("route"), "path", None) or "other"
        self._metrics.note_request(
            method if method in _METHODS else "other", route, status, seconds
        )
        is_routine = status == 200 and (path == "/metrics" or path.startswith("/v2/health/"))
        _log.log(
            logging.DEBUG if is_routine else logging.INFO,
            "request",
            extra={"method": method, "path": path, "status": status, "ms": round(seconds * 1e3, 2)},
        )
