"""What the web page shows of a stored plan."""

from __future__ import annotations

from typing import Any

from devices.systems import read_system

from .... import System
from ....errors import InvalidSystem
from ....web.view import view_of
from ...catalogue import check_harmless, document_of
from ...messages.results import json_bytes
from ..state import WorkerState


def view(worker: WorkerState, plan_id: str) -> bytes:
    """With the `model` and `system` of a request that would plan it again."""
    stored = worker.stored(plan_id)
    shown = view_of(stored.model, stored.system, stored.plan, worker.limits)
    origin = {"model": stored.model_id, "system": _as_a_client_gives(stored.system)}
    if stored.plan.model.signature:
        origin["signature"] = stored.plan.model.signature
    return json_bytes({"id": plan_id, "origin": origin, **shown.to_dict()})


def _as_a_client_gives(system: System) -> str | dict[str, Any]:
    """In full where that is allowed, since by now its name may stand for another, or for none."""
    spec = read_system(system.document)
    try:
        check_harmless(spec)
    except InvalidSystem:
        return spec.name
    return document_of(spec)
