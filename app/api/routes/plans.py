"""/plans."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response

from partitioner.documents import validate

from ... import Plan
from ...errors import InvalidInput, NotFound
from ...service.clients import current_client
from ...service.examples import EXAMPLES
from ...service.messages.records import PlanSummary
from ...service.messages.requests import (
    REPEATED,
    PlanChoices,
    PlanRequest,
    RenameRequest,
    read_request,
    request_error,
)
from ...service.messages.results import json_bytes
from ...service.service import Service
from ...service.store.layout import MODEL_FILE, PLAN_FILE, new_id
from ...service.threads import in_thread
from ...service.workers.rpc import task
from ...service.workers.tasks import exporting
from ...service.workers.tasks.planning import split_request
from ...types import PlanStep
from ..bodies import MAX_DOCUMENT_BYTES, document, head_of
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
from ..openapi import BINARY, body, model_form
from ..uploads import Upload, receive_model

router = APIRouter(tags=["plans"])


class StoredPlan(Plan):
    id: str
    name: str | None
    created: str
    model_id: str


def _form_fields() -> dict[str, Any]:
    fields = PlanChoices.model_json_schema()["properties"]
    for singular, plural in REPEATED.items():
        example = "conv1=npu" if singular == "pin" else "x=1,3,224,224"
        text = f"{fields.pop(plural)['description']} Each as `{example}`."
        fields[singular] = {"type": "array", "items": {"type": "string"}, "description": text}
    text = "The name of a system on offer, or a system as JSON or YAML."
    return dict(fields, system={"type": "string", "description": text})


_BYTES = "application/octet-stream"
_FIELDS = _form_fields()
_BODY = body(
    PlanRequest,
    {"model": EXAMPLES["tiny"].describe(), "system": "phone"},
    {"multipart/form-data": model_form(_FIELDS), _BYTES: BINARY},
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
        if upload.is_form:
            fields, system = _from_form(upload, staged)
        else:
            fields, system = await _from_json(service, staged), None
        model_id = fields.pop("model", None)
        choices = validate(PlanChoices, fields, request_error)
        resolved = await service.system(choices.system if system is None else system)
        choices = choices.model_copy(update={"system": resolved})
        service.store.check_name_free(choices.name)
        model = await service.add_model(staged, upload.name) if model_id is None else None
    model_id = (model or service.model(model_id)).id
    if wants_job(request, job):
        stored = {"model_id": model_id, "choices": choices.model_dump()}
        return accepted(await service.jobs.submit("plan", stored))
    plan_id = new_id()
    await service.plan(model_id, choices, plan_id)
    return encoded(await plan_document(service, plan_id), 201, {"Location": f"/plans/{plan_id}"})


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
    return encoded(await plan_document(service, service.store.plan_id(plan)))


@router.get("/plans/{plan}/steps/{index}", response_model=PlanStep)
async def get_step(
    request: Request, plan: PlanKey, index: Annotated[int, fastapi.Path(examples=[0])]
) -> Response:
    service = service_of(request)
    content = await plan_file(service, service.store.plan_id(plan), PLAN_FILE)
    steps = (await in_thread(json.loads, content))["steps"]
    if not 0 <= index < len(steps):
        raise NotFound(f"the plan has no step {index}: it has {len(steps)}, counted from 0")
    return encoded(json_bytes(steps[index]))


@router.get(
    "/plans/{plan}/deploy",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": BINARY}}}},
)
async def get_deployable(request: Request, plan: PlanKey) -> Response:
    """The one .tflite file that runs as planned on an Ethos-U."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    content = await service.planners.perform(task(exporting.deployable, plan_id))
    headers = {"Content-Disposition": f'attachment; filename="{plan_id}.tflite"'}
    return Response(content, 200, headers, _BYTES)


@router.put("/plans/{plan}/name", openapi_extra=body(RenameRequest, {"name": "production"}))
async def name_plan(request: Request, plan: PlanKey) -> PlanSummary:
    """If another plan has the name, it moves to this one in one step."""
    store = service_of(request).store
    plan_id, naming = store.plan_id(plan), read_request(RenameRequest, await document(request))
    await in_thread(store.name_plan, plan_id, naming.name)
    return PlanSummary.model_validate_json(store.record("plans", plan_id))


@router.delete("/plans/{plan}", status_code=204)
async def delete_plan(request: Request, plan: str) -> None:
    """Its executions end with it. A run in progress finishes."""
    service = service_of(request)
    await service.delete("plans", service.store.plan_id(plan))


async def plan_document(service: Service, plan_id: str) -> bytes:
    summary = json.loads(service.store.record("plans", plan_id))
    identity = json_bytes({key: summary[key] for key in ("id", "name", "created", "model_id")})
    # Joined as text, since a plan can be large.
    return identity[:-1] + b"," + (await plan_file(service, plan_id, PLAN_FILE))[1:]


async def plan_file(service: Service, plan_id: str, name: str) -> bytes:
    try:
        return await in_thread((service.layout.plans / plan_id / name).read_bytes)
    except FileNotFoundError:
        raise NotFound("the plan has been deleted") from None


async def _from_json(service: Service, staged: Path) -> dict[str, Any]:
    if (await in_thread(head_of, str(staged / MODEL_FILE))).startswith(b"model="):
        raise InvalidInput("the body is a URL-encoded form; send JSON, or with curl use -F, not -d")
    if (staged / MODEL_FILE).stat().st_size <= MAX_DOCUMENT_BYTES:
        return await in_thread(split_request, None, str(staged)) or {}
    return await service.planners.perform(task(split_request, str(staged))) or {}


def _from_form(upload: Upload, staged: Path) -> tuple[dict[str, Any], bytes | None]:
    """The fields, and the system if the form holds one rather than names it."""
    fields: dict[str, Any] = {}
    system = None
    if "model" not in upload.attached and (staged / MODEL_FILE).stat().st_size < 256:
        text = (staged / MODEL_FILE).read_text(errors="replace")
        if re.fullmatch("[0-9a-f]{64}", text):
            fields["model"] = text
        elif "{" not in text:
            raise InvalidInput(
                f"`model` is the text {text!r}, not a file; with curl, put @ before it"
            )
    for name, content in upload.fields:
        if name in fields and name not in REPEATED:
            raise InvalidInput(f"the form gives {name!r} twice")
        if name == "system" and _holds_a_system(content, name in upload.attached):
            fields[name], system = None, content
        elif content:  # browsers send the fields that were left blank too
            text = _text(name, content)
            fields[name] = [*fields.get(name, ()), text] if name in REPEATED else text
    return fields, system


def _holds_a_system(content: bytes, is_file: bool) -> bool:
    """Some clients send every field as a file, and others send a file's content as a field."""
    text = content.decode(json.detect_encoding(content), "replace")
    if is_file:
        return not re.fullmatch(r"[\w.-]+", text, re.ASCII)
    return bool(re.search(r"^\s*\{|\n.", text))


def _text(name: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"the form's field {name!r} is not UTF-8 text") from None
