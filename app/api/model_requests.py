"""The fields that come with a model, from a form or from JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from partitioner.documents import parse_json

from ..errors import InvalidInput
from ..service.messages.requests import REPEATED, CostsRequest, ModelChoices, PlanRequest
from ..service.service import Service
from ..service.store.layout import MODEL_FILE
from ..service.threads import in_thread
from ..service.workers.rpc import task
from ..service.workers.tasks.planning import split_request
from .bodies import MAX_DOCUMENT_BYTES, head_of
from .uploads import Upload


def form_fields(choices: type[ModelChoices]) -> dict[str, Any]:
    """Their schemas, by name."""
    fields = choices.model_json_schema()["properties"]
    for singular, plural in REPEATED.items():
        if plural in fields:
            example = "conv1=npu" if singular == "pin" else "x=1,3,224,224"
            text = f"{fields.pop(plural)['description']} Each as `{example}`."
            fields[singular] = {"type": "array", "items": {"type": "string"}, "description": text}
    system = "The name of a system on offer, or a system as JSON or YAML."
    return dict(
        fields,
        system={"type": "string", "description": system},
        costs={"type": "string", "description": fields["costs"]["description"]},
    )


async def read_fields(
    service: Service, upload: Upload, staged: Path, schema: type[PlanRequest | CostsRequest]
) -> tuple[dict[str, Any], bytes | None]:
    """The fields, and the system if a form holds one rather than names it."""
    if upload.is_form:
        return await in_thread(_from_form, upload, staged)
    return await _from_json(service, staged, schema.__name__), None


async def _from_json(service: Service, staged: Path, schema: str) -> dict[str, Any]:
    if (await in_thread(head_of, str(staged / MODEL_FILE))).startswith(b"model="):
        raise InvalidInput("the body is a URL-encoded form; send JSON, or with curl use -F, not -d")
    if (staged / MODEL_FILE).stat().st_size <= MAX_DOCUMENT_BYTES:
        return await in_thread(split_request, None, str(staged), schema) or {}
    return await service.planners.perform(task(split_request, str(staged), schema)) or {}


def _from_form(upload: Upload, staged: Path) -> tuple[dict[str, Any], bytes | None]:
    fields: dict[str, Any] = {}
    system = None
    if "model" not in upload.attached and (staged / MODEL_FILE).stat().st_size < 256:
        text = (staged / MODEL_FILE).read_text(errors="replace")
        if re.fullmatch("[0-9a-f]{64}", text):
            fields["model"] = text
        elif "{" not in text:
            raise InvalidInput(
                f"`model` is the text {text!r}, not a file; with curl, put @ before it"
            )
    for name, content in upload.fields:
        if name in fields and name not in REPEATED:
            raise InvalidInput(f"the form gives {name!r} twice")
        if name == "system" and _holds_a_system(content, name in upload.attached):
            fields[name], system = None, content
        elif name == "costs" and content:
            fields[name] = parse_json(content, lambda fault: InvalidInput(f"costs: {fault}"))
        elif content:  # browsers send the fields that were left blank too
            text = _text(name, content)
            fields[name] = [*fields.get(name, ()), text] if name in REPEATED else text
    return fields, system


def _holds_a_system(content: bytes, is_file: bool) -> bool:
    """Some clients send every field as a file, and others send a file's content as a field."""
    text = content.decode(json.detect_encoding(content), "replace")
    if is_file:
        return not re.fullmatch(r"[\w.-]+", text, re.ASCII)
    return bool(re.search(r"^\s*\{|\n.", text))


def _text(name: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"the form's field {name!r} is not UTF-8 text") from None
