"""Running a plan, whole or step by step."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ...service.messages.requests import ExecutionRequest, RunRequest
from ...service.messages.results import ExecutionState, RunResponse, TemporaryValue
from ...service.workers.rpc import task
from ...service.workers.tasks import running
from ...service.workers.tasks.running import Form, is_npz
from ..bodies import head_of, payload
from ..common import JSON, PlanKey, encoded, service_of
from ..openapi import BINARY, body

router = APIRouter(tags=["running"])

NPZ = "application/x-npz"
OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {"schema": BINARY}}}}
Values = Annotated[bool, Query(description="False gives only the tensors' shapes and ranges.")]


@router.post(
    "/plans/{plan}/run",
    response_model=RunResponse,
    responses=OR_NPZ,
    openapi_extra=body(RunRequest, {"seed": 0}, {NPZ: BINARY}),
)
async def run(request: Request, plan: PlanKey, values: Values = True) -> Response:
    """An .npz body is answered with an .npz of the outputs, unless `Accept` asks for JSON."""
    service = service_of(request)
    plan_id, limit = service.store.plan_id(plan), service.settings.max_body_bytes
    service.runners.check_capacity()
    async with payload(request) as given:
        form = form_asked(request, values, npz_by_default=is_npz(head_of(given)))
        work = task(running.run, plan_id, given, limit, form)
        return response_in(await service.runners.perform(work, plan_id), form)


@router.post(
    "/plans/{plan}/executions",
    status_code=201,
    response_model=ExecutionState,
    openapi_extra=body(ExecutionRequest, {"seed": 0}, {NPZ: BINARY}),
)
async def start_execution(request: Request, plan: PlanKey, values: Values = True) -> Response:
    """A controller for these inputs, with nothing run yet."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    service.executions.check_capacity()
    async with payload(request) as given:
        execution_id, state = await service.executions.open(plan_id, given, _json(values))
    return encoded(state, 201, {"Location": f"/executions/{execution_id}"})


@router.post("/executions/{execution_id}/next", response_model=ExecutionState)
async def next_step(request: Request, execution_id: str, values: Values = True) -> Response:
    """Run one step."""
    return encoded(await service_of(request).executions.act(execution_id, "next", _json(values)))


@router.post("/executions/{execution_id}/fallback", response_model=ExecutionState)
async def fall_back(request: Request, execution_id: str, values: Values = True) -> Response:
    """Redo the last step on the host, whether it failed or not."""
    executions = service_of(request).executions
    return encoded(await executions.act(execution_id, "fallback", _json(values)))


@router.get("/executions/{execution_id}", response_model=ExecutionState, responses=OR_NPZ)
async def get_execution(request: Request, execution_id: str, values: Values = True) -> Response:
    """Its state; or, if `Accept` asks for an .npz, its outputs."""
    form = form_asked(request, values)
    return response_in(await service_of(request).executions.state(execution_id, form), form)


@router.get(
    "/executions/{execution_id}/temporaries/{name:path}",
    response_model=TemporaryValue,
    responses=OR_NPZ,
)
async def get_temporary(request: Request, execution_id: str, name: str) -> Response:
    """The value of a temporary that is live between steps."""
    form = form_asked(request, values=True)
    work = task(running.temporary, execution_id, name, form)
    return response_in(await service_of(request).executions.read(execution_id, work), form)


@router.get("/executions/{execution_id}/trace", response_model=dict[str, Any])
async def get_trace(request: Request, execution_id: str) -> Response:
    """The steps so far as a Chrome trace, which Perfetto opens."""
    work = task(running.trace, execution_id)
    return encoded(await service_of(request).executions.read(execution_id, work))


@router.delete("/executions/{execution_id}", status_code=204)
async def delete_execution(request: Request, execution_id: str) -> None:
    service_of(request).executions.close(execution_id)


def _json(values: bool) -> Form:
    return "json" if values else "summary"


def form_asked(request: Request, values: bool, npz_by_default: bool = False) -> Form:
    accept = request.headers.get("accept", "").lower()
    if JSON in accept or not values:
        return _json(values)
    asked = NPZ in accept or "application/octet-stream" in accept
    return "npz" if asked or npz_by_default else "json"


def response_in(content: bytes, form: Form) -> Response:
    return Response(content, media_type=NPZ if form == "npz" else JSON)
