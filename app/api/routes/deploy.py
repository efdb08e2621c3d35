"""/plans/{plan}/deploy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from ...service.workers.rpc import task
from ...service.workers.tasks.exporting import Part, deployable
from ..common import JSON, PlanKey, service_of
from ..openapi import BINARY

router = APIRouter(tags=["plans"])

_MEDIA = {"model": "application/octet-stream", "session": JSON, "zip": "application/zip"}
_CONTENT = {media: {"schema": {} if media == JSON else BINARY} for media in _MEDIA.values()}
_STEM = "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
_CHUNK_BYTES = 1 << 20


@router.get("/plans/{plan}/deploy", response_class=Response, responses={200: {"content": _CONTENT}})
async def get_deployable(
    request: Request,
    plan: PlanKey,
    part: Annotated[
        Part, Query(description="The model, ONNX Runtime's session settings, or all with notes.")
    ] = "model",
    name: Annotated[
        str | None, Query(pattern=_STEM, description="For the files. Default: the plan's id.")
    ] = None,
) -> Response:
    """The one model that stock ONNX Runtime, or an Ethos-U, runs as planned."""
    service = service_of(request)
    plan_id = service.store.plan_id(plan)
    async with service.staging() as staged:
        work = task(deployable, plan_id, part, str(staged / (name or plan_id)))
        name, checked = await service.planners.perform(work)
        # It stays readable when its folder has gone.
        file = (staged / name).open("rb")
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "Content-Length": str(os.fstat(file.fileno()).st_size),
        "Hetplan-Placement-Checked": str(checked).lower(),
    }
    return StreamingResponse(_chunks(file), 200, headers, _MEDIA[part])


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
