"""Plans into the store, and out of it as the documents that clients get."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import HetplanError, NotFound
from .messages.records import PlanSummary
from .messages.results import json_bytes
from .store import Store
from .store.layout import PLAN_FILE
from .threads import in_thread


def ids_from(key: str, count: int) -> list[str]:
    """The same each time, so that a job that is taken up again stores each plan only once."""
    return [hashlib.sha256(f"{key} {at}".encode()).hexdigest()[:32] for at in range(count)]


def add_all_or_none(store: Store, summaries: Sequence[str], staged: Path) -> None:
    """Each plan's files are in the folder of its id."""
    plans = [PlanSummary.model_validate_json(summary) for summary in summaries]
    try:
        for plan in plans:
            if not store.find("plans", plan.id):
                store.add_plan(plan, staged / plan.id)
    except HetplanError:
        for plan in plans:
            with suppress(HetplanError):
                store.delete("plans", plan.id)
        raise


async def plan_document(store: Store, plan_id: str) -> bytes:
    summary = json.loads(store.record("plans", plan_id))
    identity = json_bytes({key: summary[key] for key in ("id", "name", "created", "model_id")})
    # Joined as text, since a plan can be large.
    return identity[:-1] + b"," + (await plan_file(store, plan_id, PLAN_FILE))[1:]


async def plan_file(store: Store, plan_id: str, name: str) -> bytes:
    try:
        return await in_thread((store.layout.plans / plan_id / name).read_bytes)
    except FileNotFoundError:
        raise NotFound("the plan has been deleted") from None
