"""Health and metrics."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..common import service_of

# Probes carry no token.
health = APIRouter(tags=["operation"])
router = APIRouter(tags=["operation"])


@health.get("/v2/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@health.get("/v2/health/ready")
async def ready() -> dict[str, bool]:
    """The service listens only while it is ready."""
    return {"ready": True}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    registry = service_of(request).metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
