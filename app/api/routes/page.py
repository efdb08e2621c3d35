"""The web page, and the view that it draws. Neither is part of the API's schema."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from ...errors import NotFound
from ...service.workers.rpc import task
from ...service.workers.tasks import render
from ...web.assets import LOCKED_DOWN, MEDIA_TYPES, assets
from ..common import PlanKey, answer, service_of

# A browser cannot send a token for the page itself, which holds no data and asks for one.
files = APIRouter(include_in_schema=False)
router = APIRouter(include_in_schema=False)

_HEADERS = {
    "Content-Security-Policy": f"{LOCKED_DOWN}; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    # Modules kept from an earlier release would misread this one's view.
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
}


@files.get("/")
async def get_page() -> Response:
    return await get_asset("index.html")


@files.get("/page/{name}")
async def get_asset(name: str) -> Response:
    if name not in assets():
        raise NotFound(f"the page has no file {name!r:.100}")
    return Response(assets()[name], 200, _HEADERS, MEDIA_TYPES[name.rpartition(".")[2]])


@router.get("/plans/{plan}/view")
async def get_view(request: Request, plan: PlanKey) -> Response:
    return await answer(request, task(render.view, service_of(request).store.plan_id(plan)))
