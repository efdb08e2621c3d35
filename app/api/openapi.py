"""The OpenAPI schema of request bodies, which the routes read themselves."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from devices.systems import SystemSpec
from partitioner.formats.description.specs import Description

from ..service.messages.oip import InferRequest
from ..service.messages.requests import (
    AdviceRequest,
    CalibrationRequest,
    ComparisonRequest,
    CostsRequest,
    ExecutionRequest,
    JointPlanRequest,
    PlanRequest,
    RenameRequest,
    RunRequest,
)
from ..service.messages.sessions import GenerationRequest, SessionRequest

BINARY = {"type": "string", "format": "binary"}
_TEMPLATE = "#/components/schemas/{model}"
_BODIES = (
    *(PlanRequest, RenameRequest, RunRequest, ExecutionRequest, AdviceRequest, ComparisonRequest),
    *(CalibrationRequest, CostsRequest, Description, SystemSpec, InferRequest, JointPlanRequest),
    *(SessionRequest, GenerationRequest),
)


def reference(schema: type[BaseModel]) -> dict[str, str]:
    assert schema in _BODIES
    return {"$ref": _TEMPLATE.format(model=schema.__name__)}


def body(
    schema: type[BaseModel],
    example: Any,
    others: dict[str, Any] | None = None,
    *,
    required: bool = True,
) -> dict[str, Any]:
    """A route's `openapi_extra`. `others` are schemas by media type."""
    content = {"application/json": {"schema": reference(schema), "example": example}}
    content |= {media: {"schema": other} for media, other in (others or {}).items()}
    return {"requestBody": {"required": required, "content": content}}


def model_form(fields: dict[str, Any]) -> dict[str, Any]:
    files = {
        "model": BINARY | {"description": "An ONNX or TFLite file, or a description."},
        "weights": {
            "type": "array",
            "items": BINARY,
            "description": "External data, each file under the name by which the model knows it.",
        },
    }
    return {
        "type": "object",
        "required": ["model"],
        "properties": files | fields,
        "additionalProperties": False,
    }


def add_body_schemas(api: FastAPI) -> None:
    generate = api.openapi

    def openapi() -> dict[str, Any]:
        is_new = api.openapi_schema is None
        document = generate()
        if is_new:
            _, found = models_json_schema(
                [(schema, "validation") for schema in _BODIES], ref_template=_TEMPLATE
            )
            document["components"]["schemas"] |= _with_documents(found["$defs"])
        return document

    api.openapi = openapi  # type: ignore[method-assign]


def _with_documents(schemas: dict[str, Any]) -> dict[str, Any]:
    """Their own readers check models and systems, so the requests hold them as plain objects."""
    name = {"type": "string"}
    for request in (PlanRequest, CostsRequest):
        fields = schemas[request.__name__]["properties"]
        fields["model"]["anyOf"] = [name, reference(Description)]
        fields["system"]["anyOf"] = [name, reference(SystemSpec), {"type": "null"}]
    schemas["CalibrationRequest"]["properties"]["system"]["anyOf"] = [name, reference(SystemSpec)]
    systems = schemas["ComparisonRequest"]["properties"]["systems"]
    systems["items"]["anyOf"] = [name, reference(SystemSpec)]
    return schemas
