"""Why a plan is as it is, and what would improve on it."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ... import Advice, Comparison, Explanation
from ...service.messages.requests import AdviceRequest, ComparisonRequest, read_request
from ...service.workers.rpc import task
from ...service.workers.tasks import analysis
from ...types import VendorBaseline
from ..bodies import document
from ..common import JOB_RESPONSE, AsJob, PlanKey, answer, service_of
from ..openapi import body

router = APIRouter(tags=["explanations"], responses=JOB_RESPONSE)


@router.get("/plans/{plan}/explain", response_model=Explanation)
async def explain(
    request: Request,
    plan: PlanKey,
    operation: Annotated[list[str] | None, Query(description="Only these.")] = None,
    job: AsJob = False,
) -> Response:
    """Why each operation is where it is."""
    plan_id = service_of(request).store.plan_id(plan)
    return await answer(request, task(analysis.explain, plan_id, operation), job)


@router.post(
    "/plans/{plan}/advise",
    response_model=Advice,
    openapi_extra=body(AdviceRequest, {"effort": 1}, required=False),
)
async def advise(request: Request, plan: PlanKey, job: AsJob = False) -> Response:
    """What to change, ranked by the gain that planning again finds."""
    store, asked = service_of(request).store, read_request(AdviceRequest, await document(request))
    plan_ids = list(dict.fromkeys(map(store.plan_id, [plan, *asked.plans])))
    return await answer(request, task(analysis.advise, plan_ids, asked.effort), job)


@router.post(
    "/plans/{plan}/compare",
    response_model=Comparison,
    openapi_extra=body(ComparisonRequest, {"systems": ["phone", "laptop"]}, required=False),
)
async def compare(request: Request, plan: PlanKey, job: AsJob = False) -> Response:
    """The plan's model, shapes and options under other strategies and systems, and the frontier."""
    service, asked = service_of(request), read_request(ComparisonRequest, await document(request))
    plan_id = service.store.plan_id(plan)
    systems = [await service.system(choice) for choice in asked.systems]
    work = task(analysis.compare, plan_id, systems, asked.strategies, asked.frontier)
    return await answer(request, work, job)


@router.post("/plans/{plan}/vendor", response_model=VendorBaseline)
async def vendor(request: Request, plan: PlanKey, job: AsJob = False) -> Response:
    """What Vela, or ONNX Runtime with the system's providers, would do with the model by itself."""
    plan_id = service_of(request).store.plan_id(plan)
    return await answer(request, task(analysis.vendor, plan_id), job)
