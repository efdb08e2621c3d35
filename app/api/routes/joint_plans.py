"""/plans/together."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from ...errors import UserError
from ...service.clients import current_client
from ...service.examples import EXAMPLES
from ...service.messages.requests import JointPlanRequest, read_request
from ...service.store.layout import new_id
from ...service.threads import in_thread
from ..bodies import document
from ..common import JOB_RESPONSE, AsJob, accepted, encoded, service_of, wants_job
from ..openapi import body
from .plans import StoredPlan

router = APIRouter(tags=["plans"])


class StoredPlans(BaseModel):
    plans: list[StoredPlan]


_TINY = EXAMPLES["tiny"].describe()


@router.post(
    "/plans/together",
    status_code=201,
    response_model=StoredPlans,
    responses=JOB_RESPONSE,
    openapi_extra=body(
        JointPlanRequest,
        {"models": [{"model": _TINY, "weight": 2}, {"model": _TINY}], "system": "phone"},
    ),
)
async def create_plans(request: Request, job: AsJob = False) -> Response:
    """Plan several models so that all fit each device at once, and store a plan for each."""
    service = service_of(request)
    service.planners.check_capacity()
    if wants_job(request, job):  # it is wanted even if the client does not wait for its id
        current_client.set(None)
    asked = await in_thread(read_request, JointPlanRequest, await document(request))
    system, models = await service.system(asked.system_or_implied), []
    for index, each in enumerate(asked.models):
        service.store.check_name_free(each.name)
        try:
            if isinstance(each.model, str):
                model = service.model(each.model)
            else:
                model = await service.add_description(each.model, "model")
        except UserError as error:
            raise type(error)(f"model {index + 1}: {error}") from error
        models.append(each.model_copy(update={"model": model.id}))
    resolved = asked.model_copy(update={"system": system, "models": models})
    if wants_job(request, job):
        return accepted(await service.jobs.submit("plans", {"choices": resolved.model_dump()}))
    return encoded(await service.plan_together(resolved, new_id()), 201)
