"""Puts the routes together."""

from __future__ import annotations

from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.routing import Route

from partitioner.errors import suggest

from .. import __version__
from ..errors import InvalidInput
from ..service.messages.records import ErrorBody
from ..service.service import Service
from .access import SiteCheck, check_token
from .common import service_of
from .gate import RequestMiddleware
from .openapi import add_body_schemas
from .routes import (
    backup,
    calibrations,
    costs,
    deploy,
    executions,
    explanations,
    inference,
    jobs,
    joint_plans,
    models,
    operation,
    page,
    plans,
    sessions,
    systems,
)
from .statuses import handle_errors

# All of these need the token.
ROUTERS = [
    inference.router,
    joint_plans.router,
    plans.router,
    executions.router,
    sessions.router,
    explanations.router,
    deploy.router,
    calibrations.router,
    costs.router,
    models.router,
    systems.router,
    jobs.router,
    operation.router,
    backup.router,
    page.router,
]
_PROBLEM = {"content": {"application/json": {"schema": ErrorBody.model_json_schema()}}}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is at fault, or the service is busy", **_PROBLEM},
    "5XX": {"description": "The service is at fault, or its disk is full", **_PROBLEM},
}


def create_api(service: Service, loopback: bool) -> FastAPI:
    api = FastAPIOffline(
        title="hetplan",
        summary="Split a neural network across devices, prove how good the split is, and run it.",
        version=__version__,
        redoc_url=None,
        responses=_ERRORS,
        generate_unique_id_function=lambda route: route.name,
        # Either of these could otherwise reach out to another host.
        swagger_ui_parameters={"validatorUrl": None},
        telemetry=dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False),
    )
    api.state.service = service
    checks = [Depends(_admit)]
    if service.settings.token:  # only so that the schema says so
        checks.append(Depends(HTTPBearer(auto_error=False)))
    api.router.routes.append(_DIRECT_INFERENCE)
    for router in ROUTERS:
        api.include_router(router, dependencies=checks)
    api.include_router(operation.health)
    api.include_router(page.files)
    add_body_schemas(api)
    handle_errors(api)
    api.add_middleware(
        RequestMiddleware, sites=SiteCheck(service.settings, loopback), metrics=service.metrics
    )
    return api


async def _infer_directly(request: Request) -> Response:
    """Skips FastAPI's handling of parameters, a large part of this process's time per request."""
    request.scope["route"] = _DIRECT_INFERENCE
    await _admit(request)
    return await inference.infer(request, request.path_params["plan"])


_DIRECT_INFERENCE = Route("/v2/models/{plan}/infer", _infer_directly, methods=["POST"])


async def _admit(request: Request) -> None:
    check_token(service_of(request).settings.token, request.headers)
    if not request.scope["query_string"] or request.scope["path"].startswith("/v2"):
        return
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            raise InvalidInput(f"unknown query parameter {name!r:.60}{suggest(name, known)}")
