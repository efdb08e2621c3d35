"""/costs."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from partitioner.documents import validate

from ...errors import InvalidInput
from ...service.examples import EXAMPLES
from ...service.messages.requests import CostsChoices, CostsRequest, request_error
from ...service.workers.rpc import task
from ...service.workers.tasks import importing
from ...types import ImportedCosts
from ..common import encoded, service_of
from ..model_requests import form_fields, read_fields
from ..openapi import BINARY, body, model_form
from ..uploads import receive_model

router = APIRouter(tags=["costs"])

_FIELDS = form_fields(CostsChoices)
_FIELDS["times"] = BINARY | {"description": _FIELDS["times"]["description"]}
_EXAMPLE = {
    "model": EXAMPLES["tiny"].describe(),
    "system": "phone",
    "device": "npu",
    "times": "operation,us\ndense1,1.5\n",
}
_BODY = body(CostsRequest, _EXAMPLE, {"multipart/form-data": model_form(_FIELDS)})


@dataclass(frozen=True)
class CostsAnswer(ImportedCosts):
    model_id: str


@router.post("/costs", response_model=CostsAnswer, openapi_extra=_BODY)
async def import_costs(request: Request) -> Response:
    """Make a cost file of per-operation times from a device that is elsewhere.

    The model is stored, and the costs are not: send them to `POST /plans` as `costs`.
    """
    service = service_of(request)
    service.planners.check_capacity()
    # A profile can be far larger than a form's other fields, and must not be stored with the model.
    async with service.staging() as staged, service.staging() as beside:
        file = beside / "times"
        upload = await receive_model(request, staged, _FIELDS, {"times": file})
        fields, system = await read_fields(service, upload, staged, CostsRequest)
        model_id = fields.pop("model", None)
        choices = validate(CostsChoices, fields, request_error)
        if choices.times is None and not file.exists():
            raise InvalidInput("the request has no `times`; with curl, add -F times=@profile.json")
        resolved = await service.system(choices.system_or_implied if system is None else system)
        model = (
            await service.add_model(staged, upload.name, upload.filename)
            if model_id is None
            else None
        )
        model = model or service.model(model_id)
        given = choices.model_dump() | {"system": resolved}
        work = task(importing.import_times, model.id, model.name, given, str(file))
        return encoded(await service.planners.perform(work, model.id))
