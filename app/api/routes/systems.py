"""/systems."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from devices.systems import SystemSpec

from ...errors import BadState, InvalidInput, NotFound
from ...service.catalogue import SystemInfo, read_clients_system
from ...service.messages.requests import is_multipart
from ...service.messages.results import json_bytes
from ...service.threads import in_thread
from ..bodies import document
from ..common import Cursor, Limit, Page, encoded, service_of
from ..openapi import body

router = APIRouter(tags=["systems"])
_EXAMPLE = {
    "name": "board",
    "host": "cpu",
    "devices": [
        {"name": "cpu", "driver": "onnxruntime", "launch_us": 10},
        {
            "name": "npu",
            "driver": "simulated",
            "ops": ["Conv", "MatMul", "Relu"],
            "performance": {"float32": {"time": 0.2, "energy": 0.1}},
            "launch_us": 300,
        },
    ],
}


@router.get("/systems")
async def list_systems(
    request: Request, limit: Limit = 100, cursor: Cursor = None
) -> Page[SystemInfo]:
    """The operator's, the built-in ones, and then the uploaded ones, newest first."""
    items, following = service_of(request).systems.page(limit, cursor)
    return Page(items=items, next_cursor=following)


@router.post("/systems", status_code=201, openapi_extra=body(SystemSpec, _EXAMPLE))
async def upload_system(
    request: Request,
    default_name: Annotated[
        str | None, Query(min_length=1, description="For a system that has no `name`.")
    ] = None,
) -> SystemInfo:
    """Store a system, as JSON or YAML, under its `name`: simulated devices and a plain CPU host."""
    named = {"name": default_name} if default_name else {}
    return await _store(request, named | await _read(request), replace=False)


@router.put("/systems/{name:path}", openapi_extra=body(SystemSpec, _EXAMPLE))
async def put_system(
    request: Request, name: Annotated[str, Path(examples=["board"])]
) -> SystemInfo:
    """Store a system under this name, whatever its own, in place of any uploaded one that has it.

    Plans keep their own copy of the one that they were made with.
    """
    return await _store(request, await _read(request) | {"name": name}, replace=True)


@router.get("/systems/{name:path}", response_model=SystemSpec)
async def get_system(request: Request, name: Annotated[str, Path(examples=["phone"])]) -> Response:
    systems = service_of(request).systems
    system = systems.find(name)
    if system is None:
        raise NotFound(systems.unknown(name))
    return encoded(json_bytes(system))


@router.delete("/systems/{name:path}", status_code=204)
async def delete_system(request: Request, name: str) -> None:
    """Plans keep their own copy of their system, and go on working."""
    service = service_of(request)
    if service.systems.is_fixed(name):
        raise BadState(f"{name!r} is the service's own; only uploaded systems can be deleted")
    await service.delete("systems", name)


async def _read(request: Request) -> dict[str, Any]:
    content = await document(request)
    if is_multipart(content):
        raise InvalidInput("send the system as the body itself; with curl, --data-binary @FILE")
    return await service_of(request).system(content)


async def _store(request: Request, system: dict[str, Any], replace: bool) -> SystemInfo:
    service, spec = service_of(request), await in_thread(read_clients_system, system)
    if service.systems.is_fixed(spec.name):
        raise BadState(
            f"the service has its own system named {spec.name!r}; rename yours",
            name_taken=spec.name,
        )
    await in_thread(service.store.add_system, spec.name, system, replace)
    return service.systems.info(spec)
