"""Runs that carry state, and generating tokens."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from ...service.messages.answers import NPZ
from ...service.messages.requests import RunRequest, read_request
from ...service.messages.results import RunResponse
from ...service.messages.sessions import (
    GenerationRequest,
    GenerationResponse,
    SessionInfo,
    SessionRequest,
)
from ...service.workers.rpc import task
from ...service.workers.tasks import sessions
from ...service.workers.tasks.running import is_npz
from ..bodies import document, head_of, payload
from ..common import PlanKey, encoded, service_of
from ..openapi import BINARY, body
from .executions import OR_NPZ, Detail, Values, form_asked, response_in

router = APIRouter(tags=["running"])


@router.post(
    "/plans/{plan}/sessions",
    status_code=201,
    response_model=SessionInfo,
    openapi_extra=body(SessionRequest, {}, required=False),
)
async def open_session(request: Request, plan: PlanKey) -> Response:
    """It keeps the plan's `state`, and a TFLite model's variables, from each run to the next."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    asked = read_request(SessionRequest, await document(request))
    session_id, described = await service.sessions.open(plan_id, asked.fallback)
    return encoded(described, 201, {"Location": f"/sessions/{session_id}"})


@router.post(
    "/sessions/{session_id}/run",
    response_model=RunResponse,
    responses=OR_NPZ,
    openapi_extra=body(RunRequest, {"seed": 0}, {NPZ: BINARY}),
)
async def run_session(
    request: Request, session_id: str, values: Values = True, detail: Detail = False
) -> Response:
    """As a plan's `run`, but the state is neither sent nor given back, unless it is named."""
    service = service_of(request)
    async with payload(request) as given:
        form = form_asked(request, values, detail, npz_by_default=is_npz(head_of(given)))
        work = task(sessions.run, session_id, given, service.settings.max_body_bytes, form)
        return response_in(await service.sessions.perform(session_id, work), form)


@router.post("/sessions/{session_id}/reset", response_model=SessionInfo)
async def reset_session(request: Request, session_id: str) -> Response:
    """Back to the initial state, also after a failure."""
    return encoded(await service_of(request).sessions.reset(session_id))


@router.get("/sessions/{session_id}", response_model=SessionInfo)
async def get_session(request: Request, session_id: str) -> Response:
    """Its `runs` tell whether a run took place whose answer was lost."""
    work = task(sessions.describe, session_id)
    return encoded(await service_of(request).sessions.perform(session_id, work))


@router.delete("/sessions/{session_id}", status_code=204)
async def close_session(request: Request, session_id: str) -> None:
    service_of(request).sessions.close(session_id)


@router.post(
    "/plans/{plan}/generate",
    response_model=GenerationResponse,
    openapi_extra=body(GenerationRequest, {"token_ids": [1, 2, 3], "max_tokens": 16}),
)
async def generate(request: Request, plan: PlanKey) -> Response:
    """Greedy decoding, for a plan that was made with a `context`."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    service.runners.check_capacity()
    async with payload(request) as given:
        work = task(sessions.generate, plan_id, given)
        return encoded(await service.runners.perform(work, plan_id))
