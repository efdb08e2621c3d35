"""The Open Inference Protocol. A plan's id or name is the model's name, and its version is 1."""

from __future__ import annotations

import json
import re
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from ... import __version__
from ...errors import InvalidInput, NotFound, NotRunnable
from ...service.messages.oip import DATATYPES, InferRequest, InferResponse
from ...service.messages.records import PlanSummary
from ...service.store.layout import CONTEXT_FILE
from ...service.stored_plans import plan_file
from ...service.workers.rpc import task
from ...service.workers.tasks import infer as inference
from ..bodies import payload
from ..common import JSON, PlanKey, service_of
from ..openapi import BINARY, body

router = APIRouter(tags=["Open Inference Protocol"])

_JSON_LENGTH = "Inference-Header-Content-Length"
_OCTETS = "application/octet-stream"
_EXAMPLE = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]}]}
_INFER: dict[str, Any] = {
    "response_model": InferResponse,
    "responses": {200: {"content": {_OCTETS: {"schema": BINARY}}}},
    "openapi_extra": body(InferRequest, _EXAMPLE, {_OCTETS: BINARY}),
}


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int] | None = Field(
        description="-1 stands for a dynamic dimension. Null if even the rank is unknown."
    )


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int] | None


class ModelConfig(BaseModel):
    name: str
    platform: str
    backend: str
    max_batch_size: int = Field(description="0: shapes are whole, and requests are not batched.")
    input: list[TensorConfig]
    output: list[TensorConfig]


class ModelReady(BaseModel):
    name: str
    ready: bool


@router.post("/v2/models/{plan}/infer", **_INFER)
async def infer(request: Request, plan: PlanKey) -> Response:
    """JSON, or JSON followed by binary tensors, as `Inference-Header-Content-Length` divides it.

    A length of 0 makes a raw request, whose body is the bytes of the model's one input.
    """
    service, length = service_of(request), request.headers.get(_JSON_LENGTH)
    plan_id, encoding = service.store.plan_id(plan), _accepted_encoding(request)
    if length is not None and not re.fullmatch("[0-9]{1,18}", length):
        raise InvalidInput(f"{_JSON_LENGTH} must be a number of bytes, not {length!r:.40}")
    service.runners.check_capacity()
    async with payload(request) as given:
        work = task(
            inference.infer, plan_id, plan, given, int(length) if length else None, encoding
        )
        content, json_length = await service.runners.perform(work, plan_id)
    headers = {"Content-Encoding": encoding} if encoding else {}
    if json_length is None:
        return Response(content, 200, headers, JSON)
    return Response(content, 200, headers | {_JSON_LENGTH: str(json_length)}, _OCTETS)


@router.post("/v2/models/{plan}/versions/{version}/infer", **_INFER)
async def infer_version(request: Request, plan: PlanKey, version: str) -> Response:
    _check_version(version)
    return await infer(request, plan)


@router.get("/v2")
async def server_metadata() -> ServerMetadata:
    extensions = ["binary_tensor_data", "model_configuration"]
    return ServerMetadata(name="hetplan", version=__version__, extensions=extensions)


@router.get("/v2/models/{plan}")
async def model_metadata(request: Request, plan: PlanKey) -> ModelMetadata:
    service = service_of(request)
    context = json.loads(await plan_file(service.store, service.store.plan_id(plan), CONTEXT_FILE))
    return ModelMetadata(
        name=plan,
        versions=["1"],
        platform="hetplan",
        inputs=[_metadata(tensor) for tensor in context["inputs"]],
        outputs=[_metadata(tensor) for tensor in context["outputs"]],
    )


@router.get("/v2/models/{plan}/versions/{version}")
async def version_metadata(request: Request, plan: PlanKey, version: str) -> ModelMetadata:
    _check_version(version)
    return await model_metadata(request, plan)


@router.get("/v2/models/{plan}/config")
async def model_config(request: Request, plan: PlanKey) -> ModelConfig:
    """The metadata again, as Triton's model configuration."""
    metadata = await model_metadata(request, plan)
    return ModelConfig(
        name=plan,
        platform=metadata.platform,
        backend=metadata.platform,
        max_batch_size=0,
        input=[_config(tensor) for tensor in metadata.inputs],
        output=[_config(tensor) for tensor in metadata.outputs],
    )


@router.get("/v2/models/{plan}/versions/{version}/config")
async def version_config(request: Request, plan: PlanKey, version: str) -> ModelConfig:
    _check_version(version)
    return await model_config(request, plan)


@router.get("/v2/models/{plan}/ready")
async def model_ready(request: Request, plan: PlanKey) -> ModelReady:
    store = service_of(request).store
    if not PlanSummary.model_validate_json(store.record("plans", store.plan_id(plan))).runnable:
        raise NotRunnable("the model can be planned but not run; the plan says why")
    return ModelReady(name=plan, ready=True)


@router.get("/v2/models/{plan}/versions/{version}/ready")
async def version_ready(request: Request, plan: PlanKey, version: str) -> ModelReady:
    _check_version(version)
    return await model_ready(request, plan)


def _check_version(version: str) -> None:
    if version != "1":
        raise NotFound(f"a plan has only the version 1, not {version!r:.40}")


def _metadata(tensor: dict[str, Any]) -> TensorMetadata:
    shape = tensor["shape"]
    return TensorMetadata(
        name=tensor["name"],
        datatype=DATATYPES.get(tensor["dtype"], "UNKNOWN"),
        shape=shape and [dim if isinstance(dim, int) else -1 for dim in shape],
    )


def _config(tensor: TensorMetadata) -> TensorConfig:
    kind = {"BYTES": "STRING", "UNKNOWN": "INVALID"}.get(tensor.datatype, tensor.datatype)
    return TensorConfig(name=tensor.name, data_type=f"TYPE_{kind}", dims=tensor.shape)


def _accepted_encoding(request: Request) -> str | None:
    for offer in request.headers.get("accept-encoding", "").lower().replace(" ", "").split(","):
        name, _, weight = offer.partition(";")
        if name in inference.WINDOW_BITS and not re.fullmatch(r"q=0\.?0*", weight):
            return name
    return None
