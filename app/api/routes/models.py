"""/models and /examples."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, Field

from partitioner.errors import suggest
from partitioner.formats.description.specs import Description

from ...errors import NotFound
from ...service.examples import EXAMPLES
from ...service.messages.records import ModelInfo
from ..common import Cursor, Limit, Page, service_of
from ..openapi import BINARY, body, model_form
from ..uploads import receive_model

router = APIRouter(tags=["models"])
_BODY = body(
    Description,
    EXAMPLES["tiny"].describe(),
    {"multipart/form-data": model_form({}), "application/octet-stream": BINARY},
)


class ExampleInfo(BaseModel):
    name: str
    description: str
    shapes: dict[str, list[int]] = Field(description="Good values for its dynamic dimensions.")
    system: str = Field(description="The one that it was made for.")
    install: str | None = Field(description="The command that adds an extra which it lacks here.")


@router.post("/models", status_code=201, openapi_extra=_BODY)
async def upload_model(
    request: Request,
    response: Response,
    name: Annotated[
        str | None, Query(min_length=1, max_length=200, description="In place of the file's name.")
    ] = None,
) -> ModelInfo:
    """Store an ONNX or TFLite file, or a description. The same content always has the same id."""
    service = service_of(request)
    service.planners.check_capacity()
    async with service.staging() as staged:
        upload = await receive_model(request, staged, ())
        model = await service.add_model(staged, name or upload.name, upload.filename)
    response.headers["Location"] = f"/models/{model.id}"
    return model


@router.get("/models")
async def list_models(
    request: Request, limit: Limit = 100, cursor: Cursor = None
) -> Page[ModelInfo]:
    """Newest first."""
    records, following = service_of(request).store.page("models", limit, cursor)
    return Page(items=[ModelInfo.model_validate_json(r) for r in records], next_cursor=following)


@router.get("/models/{model_id}")
async def get_model(request: Request, model_id: str) -> ModelInfo:
    return service_of(request).model(model_id)


@router.delete("/models/{model_id}", status_code=204)
async def delete_model(
    request: Request,
    model_id: str,
    cascade: Annotated[bool, Query(description="Delete its plans too.")] = False,
) -> None:
    await service_of(request).delete("models", model_id, cascade)


@router.get("/examples")
async def list_examples() -> Page[ExampleInfo]:
    items = [ExampleInfo.model_validate(each, from_attributes=True) for each in EXAMPLES.values()]
    return Page(items=items, next_cursor=None)


@router.post("/examples/{name}", status_code=201)
async def store_example(
    request: Request, name: Annotated[str, Path(examples=["tiny"])]
) -> ModelInfo:
    """Store an example among the models, to be planned by its id."""
    if name not in EXAMPLES:
        raise NotFound(f"there is no example {name!r:.100}{suggest(name, EXAMPLES)}")
    return await service_of(request).add_example(EXAMPLES[name])
