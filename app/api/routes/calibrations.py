"""/calibrations."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from ...calibration import read_rows
from ...errors import InvalidInput, NotFound
from ...service.messages.requests import CalibrationRequest, read_request
from ...service.service import Service
from ...service.threads import in_thread
from ...service.workers.rpc import task
from ...service.workers.tasks import calibrating
from ..bodies import document
from ..common import JOB_RESPONSE, AsJob, answer, service_of
from ..openapi import body

router = APIRouter(tags=["systems"], responses=JOB_RESPONSE)

_EXAMPLE = {
    "system": "phone",
    "device": "npu",
    "timings": "model,ms\nmobilenet.onnx,0.6\n",
    "models": {"mobilenet.onnx": "0" * 64},
}


class CalibrationAnswer(BaseModel):
    system: dict[str, Any] = Field(description="The system with the fitted speeds.")
    fits: list[dict[str, Any]] = Field(description="Each class's terms, error and rows.")
    notes: list[str]


@router.post(
    "/calibrations",
    response_model=CalibrationAnswer,
    openapi_extra=body(CalibrationRequest, _EXAMPLE),
)
async def calibrate(request: Request, job: AsJob = False) -> Response:
    """Fit a device's speed to stored models' times. To keep the result, `POST /systems`."""
    service, asked = service_of(request), read_request(CalibrationRequest, await document(request))
    system, rows = await service.system(asked.system), await in_thread(_rows, service, asked)
    work = task(calibrating.calibrate, system, asked.device, rows, asked.source)
    return await answer(request, work, job)


def _rows(service: Service, asked: CalibrationRequest) -> list[calibrating.Row]:
    if isinstance(asked.timings, str):
        table = read_rows(asked.timings.encode(errors="replace"), "timings")
        entries: dict[str, Any] = {f"timings, line {row.line}": row for row in table}
    else:
        entries = {f"timings[{at}]": entry for at, entry in enumerate(asked.timings)}
    ids = {name.replace("\\", "/"): model_id for name, model_id in asked.models.items()}
    rows = []
    for place, entry in entries.items():
        try:
            model = service.model(ids.get(entry.model, asked.models.get(entry.model, entry.model)))
        except NotFound:
            raise InvalidInput(
                f"{place}: {entry.model!r:.100} is not a stored model; upload it to /models, "
                "and give its id in `models`"
            ) from None
        figures = {"ms": entry.ms, "precision": entry.precision, "shapes": entry.shapes}
        rows.append({"model_id": model.id, "name": model.name, "place": place, **figures})
    return rows
