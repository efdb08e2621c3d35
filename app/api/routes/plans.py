"""/plans."""

from __future__ import annotations

import json
from typing import Annotated

import fastapi
from fastapi import APIRouter, Request, Response

from partitioner.documents import validate

from ... import Plan
from ...errors import NotFound
from ...service.clients import current_client
from ...service.examples import EXAMPLES
from ...service.messages.records import PlanSummary
from ...service.messages.requests import (
    PlanChoices,
    PlanRequest,
    RenameRequest,
    read_request,
    request_error,
)
from ...service.messages.results import json_bytes
from ...service.store.layout import PLAN_FILE, new_id
from ...service.stored_plans import plan_document, plan_file
from ...service.threads import in_thread
from ...types import PlanStep
from ..bodies import document
from ..common import (
    JOB_RESPONSE,
    AsJob,
    Cursor,
    Limit,
    Page,
    PlanKey,
    accepted,
    encoded,
    service_of,
    wants_job,
)
from ..model_requests import form_fields, read_fields
from ..openapi import BINARY, body, model_form
from ..uploads import receive_model

router = APIRouter(tags=["plans"])


class StoredPlan(Plan):
    id: str
    name: str | None
    created: str
    model_id: str


_FIELDS = form_fields(PlanChoices)
_BODY = body(
    PlanRequest,
    {"model": EXAMPLES["tiny"].describe(), "system": "phone"},
    {"multipart/form-data": model_form(_FIELDS), "application/octet-stream": BINARY},
)


@router.post(
    "/plans",
    status_code=201,
    response_model=StoredPlan,
    responses=JOB_RESPONSE,
    openapi_extra=_BODY,
)
async def create_plan(request: Request, job: AsJob = False) -> Response:
    """Plan a model, and store both. A body that is just a model is planned with the defaults."""
    service = service_of(request)
    service.planners.check_capacity()
    if wants_job(request, job):  # it is wanted even if the client does not wait for its id
        current_client.set(None)
    async with service.staging() as staged:
        upload = await receive_model(request, staged, _FIELDS)
        fields, system = await read_fields(service, upload, staged, PlanRequest)
        model_id = fields.pop("model", None)
        choices = validate(PlanChoices, fields, request_error)
        resolved = await service.system(choices.system_or_implied if system is None else system)
        choices = choices.model_copy(update={"system": resolved})
        service.store.check_name_free(choices.name)
        if model_id is None:
            model_id = (await service.add_model(staged, upload.name, upload.filename)).id
    model_id = service.model(model_id).id
    if wants_job(request, job):
        stored = {"model_id": model_id, "choices": choices.model_dump()}
        return accepted(await service.jobs.submit("plan", stored))
    plan_id = new_id()
    await service.plan(model_id, choices, plan_id)
    return encoded(
        await plan_document(service.store, plan_id), 201, {"Location": f"/plans/{plan_id}"}
    )


@router.get("/plans")
async def list_plans(
    request: Request, limit: Limit = 100, cursor: Cursor = None
) -> Page[PlanSummary]:
    """Newest first."""
    records, following = service_of(request).store.page("plans", limit, cursor)
    return Page(items=[PlanSummary.model_validate_json(r) for r in records], next_cursor=following)


@router.get("/plans/{plan}", response_model=StoredPlan)
async def get_plan(request: Request, plan: PlanKey) -> Response:
    service = service_of(request)
    return encoded(await plan_document(service.store, service.store.plan_id(plan)))


@router.get("/plans/{plan}/steps/{index}", response_model=PlanStep)
async def get_step(
    request: Request, plan: PlanKey, index: Annotated[int, fastapi.Path(examples=[0])]
) -> Response:
    service = service_of(request)
    content = await plan_file(service.store, service.store.plan_id(plan), PLAN_FILE)
    steps = (await in_thread(json.loads, content))["steps"]
    if not 0 <= index < len(steps):
        raise NotFound(f"the plan has no step {index}: it has {len(steps)}, counted from 0")
    return encoded(json_bytes(steps[index]))


@router.put("/plans/{plan}/name", openapi_extra=body(RenameRequest, {"name": "production"}))
async def name_plan(request: Request, plan: PlanKey) -> PlanSummary:
    """If another plan has the name, it moves to this one in one step."""
    store = service_of(request).store
    plan_id, naming = store.plan_id(plan), read_request(RenameRequest, await document(request))
    await in_thread(store.name_plan, plan_id, naming.name)
    return PlanSummary.model_validate_json(store.record("plans", plan_id))


@router.delete("/plans/{plan}", status_code=204)
async def delete_plan(request: Request, plan: str) -> None:
    """Its executions and sessions end with it. A run in progress finishes."""
    service = service_of(request)
    await service.delete("plans", service.store.plan_id(plan))
