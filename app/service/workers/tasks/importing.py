"""Making a cost file of times that were taken elsewhere."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .... import import_costs
from ...messages.requests import CostsChoices
from ...messages.results import json_bytes
from ..state import WorkerState


def import_times(
    worker: WorkerState, model_id: str, model_name: str, fields: dict[str, Any], times_file: str
) -> bytes:
    """The times are in the file unless they are among the fields."""
    choices = CostsChoices.model_validate(fields)
    assert isinstance(choices.system, dict)
    text = choices.times
    result = import_costs(
        choices.entry_point(worker.model(model_id, model_name)),
        worker.system(choices.system),
        choices.device,
        Path(times_file).read_bytes() if text is None else text.encode(errors="replace"),
        shapes=choices.shapes,
        relaxed=choices.relaxed,
        costs=choices.costs,
        limits=worker.limits,
    )
    return json_bytes(result.to_dict() | {"model_id": model_id})
