"""What the routes share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Path, Query, Request, Response
from pydantic import BaseModel, Field

from ..service.messages.records import Job
from ..service.service import Service
from ..service.workers.rpc import Task

T = TypeVar("T")
JSON = "application/json"

PlanKey = Annotated[str, Path(description="A plan's id or name.", examples=["example"])]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to give.")]
Cursor = Annotated[
    int | None, Query(ge=-(2**62), le=2**62, description="The `next_cursor` of the page before.")
]
AsJob = Annotated[
    bool, Query(description="Answer 202 with a job to poll. `Prefer: respond-async` does the same.")
]
JOB_RESPONSE: dict[int | str, dict[str, Any]] = {202: {"model": Job, "description": "A job"}}


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: int | None = Field(description="Null on the last page.")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def encoded(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """For JSON that a worker or the store has written already."""
    return Response(body, status, headers, JSON)


def wants_job(request: Request, job: bool) -> bool:
    return job or "respond-async" in request.headers.get("prefer", "")


def accepted(job: Job) -> Response:
    return encoded(job.model_dump_json().encode(), 202, {"Location": f"/jobs/{job.id}"})


async def answer(request: Request, work: Task[bytes], job: bool = False) -> Response:
    """Have a planner do a task that gives JSON, now or as a job."""
    service = service_of(request)
    if not wants_job(request, job):
        return encoded(await service.planners.perform(work))
    stored = {"task": work.name, "arguments": work.arguments}
    return accepted(await service.jobs.submit(work.name.partition(".")[2], stored))
