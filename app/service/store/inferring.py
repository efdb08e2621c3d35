"""Works out the entries of models and plans that have no record, from their other files."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ... import ModelLimits, built_in_systems, load_model, load_plan
from ...errors import HetplanError, InvalidInput, InvalidModel
from ..catalogue import read_clients_system
from ..messages.describing import describe_model, describe_plan
from ..messages.records import ModelInfo, PlanSummary
from .entries import Entry, Table
from .layout import CONTEXT_FILE, MODEL_FILE, PLAN_FILE


def infer_model(folder: Path, name: str, limits: ModelLimits) -> Entry:
    graph = load_model(folder / MODEL_FILE, name=name, limits=limits)
    if graph.sha256 != folder.name:
        raise InvalidModel("its content no longer has the hash that is its id")
    return _entry("models", describe_model(graph, folder), folder / MODEL_FILE)


def infer_plan(folder: Path) -> Entry:
    """Only a record knows its name."""
    plan = load_plan(folder / PLAN_FILE)
    try:
        model_id = json.loads((folder / CONTEXT_FILE).read_bytes())["model_id"]
        summary = describe_plan(plan, folder.name, None, model_id)
    except (FileNotFoundError, ValueError, LookupError, TypeError) as cause:
        raise InvalidInput(f"its {CONTEXT_FILE} is missing or damaged") from cause
    return _entry("plans", summary, folder / PLAN_FILE)


def infer_systems(plan_folders: Iterable[Path]) -> Iterator[Entry]:
    """Each plan has a copy of its system. These are the ones that a client could have uploaded."""
    for folder in plan_folders:
        document = json.loads((folder / CONTEXT_FILE).read_bytes()).get("system")
        with suppress(HetplanError):
            is_document = isinstance(document, dict)
            if is_document and read_clients_system(document).name not in built_in_systems():
                yield Entry(table="systems", record=document, inferred=True)


def _entry(table: Table, record: ModelInfo | PlanSummary, file: Path) -> Entry:
    written = file.stat().st_mtime
    dated = record.model_copy(update={"created": datetime.fromtimestamp(written, UTC)})
    return Entry.of(table, dated, added=written, inferred=True)
