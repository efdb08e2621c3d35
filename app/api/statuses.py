"""The one place where errors become HTTP statuses."""

from __future__ import annotations

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..errors import HetplanError, InvalidInput, NotFound
from ..service.messages.results import json_bytes

# The status that nginx logs for this, and that dashboards therefore know.
CLIENT_GONE = 499
# Whatever a client's model, system or inputs can cause is a 4xx.
STATUSES = {
    **dict.fromkeys(("invalid_model", "invalid_system", "invalid_input"), 400),
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "bad_state": 409,
    "too_large": 413,
    **dict.fromkeys(("no_plan", "not_runnable", "device_failed", "out_of_memory"), 422),
    **dict.fromkeys(("crashed", "timed_out"), 422),
    "busy": 429,
    "abandoned": CLIENT_GONE,
    "storage_full": 507,
}
_HEADERS = {"busy": {"Retry-After": "1"}, "unauthorized": {"WWW-Authenticate": "Bearer"}}


def error_response(error: HetplanError, detailed: bool = False) -> Response:
    status, details = STATUSES.get(error.code, 500), error.details if detailed else {}
    return _response(status, str(error), error.code, _HEADERS.get(error.code), **details)


def handle_errors(api: FastAPI) -> None:
    @api.exception_handler(HetplanError)
    async def ours(request: Request, error: HetplanError) -> Response:
        # Only when asked, since a client may count on an error having just two fields.
        return error_response(error, "error-details" in request.headers.get("prefer", ""))

    @api.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return error_response(InvalidInput("the client went before its body had arrived"))

    @api.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        where, name = fault["loc"][:2]
        return error_response(InvalidInput(f"{where} parameter {name!r:.60}: {fault['msg']}"))

    @api.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.scope['path']:.200}: {error.detail}; see /docs"
        code = NotFound.code if error.status_code == 404 else InvalidInput.code
        return _response(error.status_code, message, code, error.headers)


def _response(
    status: int, message: str, code: str, headers: Mapping[str, str] | None, **details: object
) -> Response:
    body = json_bytes({"error": message, "code": code, **details})
    return Response(body, status, headers, "application/json")
