"""/jobs."""

from __future__ import annotations

import json

from fastapi import APIRouter, Request, Response

from ... import Advice, Comparison, Explanation
from ...service.messages.records import Job
from ...service.stored_plans import plan_document
from ..common import Cursor, Limit, Page, encoded, service_of
from .joint_plans import StoredPlans
from .plans import StoredPlan

router = APIRouter(tags=["jobs"])


@router.get("/jobs")
async def list_jobs(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Job]:
    """Newest first."""
    service = service_of(request)
    records, following = service.store.page("jobs", limit, cursor)
    items = [service.jobs.get(json.loads(record)["id"]) for record in records]
    return Page(items=items, next_cursor=following)


@router.get("/jobs/{job_id}")
async def get_job(request: Request, job_id: str) -> Job:
    return service_of(request).jobs.get(job_id)


@router.get(
    "/jobs/{job_id}/result",
    response_model=StoredPlan | StoredPlans | Explanation | Advice | Comparison,
)
async def get_result(request: Request, job_id: str) -> Response:
    """What the request would have answered had it waited, be that a result or an error."""
    service = service_of(request)
    result, plan_id = service.jobs.result(job_id), service.jobs.get(job_id).plan_id
    return encoded(await plan_document(service.store, plan_id) if plan_id else result)


@router.delete("/jobs/{job_id}")
async def cancel_job(request: Request, job_id: str) -> Job:
    """Stop a job. One that has ended stays as it is."""
    return await service_of(request).jobs.cancel(job_id)
