"""Running a plan, whole or step by step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ...service.messages.answers import JSON, MULTIPART, NPZ, Form, media_type
from ...service.messages.requests import ExecutionRequest, RunRequest
from ...service.messages.results import ExecutionState, RunResponse, TemporaryValue
from ...service.workers.rpc import task
from ...service.workers.tasks import running
from ...service.workers.tasks.running import is_npz
from ..bodies import head_of, payload
from ..common import PlanKey, encoded, service_of
from ..openapi import BINARY, body

router = APIRouter(tags=["running"])

_PARTS = {MULTIPART: {"schema": BINARY}}
OR_PARTS: dict[int | str, dict[str, Any]] = {200: {"content": _PARTS}}
OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {"schema": BINARY}, **_PARTS}}}
Values = Annotated[bool, Query(description="False gives only the tensors' shapes and ranges.")]
Detail = Annotated[
    bool,
    Query(
        description="Adds each tensor's first and largest values, and estimates for the inputs' "
        "own shapes. A new shape takes about as long as loading the model."
    ),
]


@router.post(
    "/plans/{plan}/run",
    response_model=RunResponse,
    responses=OR_NPZ,
    openapi_extra=body(RunRequest, {"seed": 0}, {NPZ: BINARY}),
)
async def run(
    request: Request, plan: PlanKey, values: Values = True, detail: Detail = False
) -> Response:
    """An .npz body is answered with an .npz of the outputs, unless `Accept` asks for JSON.

    With `Accept: multipart/form-data`, the part `report` is the JSON, and `outputs` is an .npz of
    the same run, unless that would exceed 256 MiB. An execution that is done answers alike.
    """
    service = service_of(request)
    plan_id, limit = service.store.plan_id(plan), service.settings.max_body_bytes
    service.runners.check_capacity()
    async with payload(request) as given:
        form = form_asked(request, values, detail, npz_by_default=is_npz(head_of(given)))
        work = task(running.run, plan_id, given, limit, form)
        return response_in(await service.runners.perform(work, plan_id), form)


@router.post(
    "/plans/{plan}/executions",
    status_code=201,
    response_model=ExecutionState,
    responses={201: {"content": _PARTS}},
    openapi_extra=body(ExecutionRequest, {"seed": 0}, {NPZ: BINARY}),
)
async def start_execution(
    request: Request, plan: PlanKey, values: Values = True, detail: Detail = False
) -> Response:
    """A controller for these inputs, with nothing run yet."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    service.executions.check_capacity()
    form = _report_asked(request, values, detail)
    async with payload(request) as given:
        execution_id, state = await service.executions.open(plan_id, given, form)
    return response_in(state, form, 201, {"Location": f"/executions/{execution_id}"})


@router.post("/executions/{execution_id}/next", response_model=ExecutionState, responses=OR_PARTS)
async def next_step(
    request: Request, execution_id: str, values: Values = True, detail: Detail = False
) -> Response:
    """Run one step."""
    form = _report_asked(request, values, detail)
    return response_in(await service_of(request).executions.act(execution_id, "next", form), form)


@router.post(
    "/executions/{execution_id}/fallback", response_model=ExecutionState, responses=OR_PARTS
)
async def fall_back(
    request: Request, execution_id: str, values: Values = True, detail: Detail = False
) -> Response:
    """Redo the last step on the host, whether it failed or not. See `can_fall_back`.

    One that the host has done already stays as it is. A refusal leaves `error` as it is.
    """
    executions, form = service_of(request).executions, _report_asked(request, values, detail)
    return response_in(await executions.act(execution_id, "fallback", form), form)


@router.get("/executions/{execution_id}", response_model=ExecutionState, responses=OR_NPZ)
async def get_execution(
    request: Request, execution_id: str, values: Values = True, detail: Detail = False
) -> Response:
    """Its state; or, if `Accept` asks for an .npz, its outputs."""
    form = form_asked(request, values, detail)
    return response_in(await service_of(request).executions.state(execution_id, form), form)


@router.get(
    "/executions/{execution_id}/temporaries/{name:path}",
    response_model=TemporaryValue,
    responses=OR_NPZ,
)
async def get_temporary(request: Request, execution_id: str, name: str) -> Response:
    """The value of a temporary that is live between steps."""
    form = form_asked(request, values=True, detail=False)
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


def form_asked(request: Request, values: bool, detail: bool, npz_by_default: bool = False) -> Form:
    accept = request.headers.get("accept", "").lower()
    asked = NPZ in accept or "application/octet-stream" in accept
    if MULTIPART not in accept and JSON not in accept and values and not detail:
        return Form(
            encoding="npz" if asked or npz_by_default else "json", values=True, detail=False
        )
    return _report_asked(request, values, detail)


def _report_asked(request: Request, values: bool, detail: bool) -> Form:
    is_multipart = MULTIPART in request.headers.get("accept", "").lower()
    return Form(encoding="multipart" if is_multipart else "json", values=values, detail=detail)


def response_in(
    content: bytes, form: Form, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(content, status, headers, media_type(form, content))
