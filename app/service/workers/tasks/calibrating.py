"""Fitting a device's speed to stored models' times."""

from __future__ import annotations

from typing import Any

from .... import ModelTiming
from .... import calibrate as calibrate_system
from ...messages.results import json_bytes
from ..state import WorkerState

# A timing's fields, with its model's id and name. Plain, since a job stores it as JSON.
Row = dict[str, Any]


def calibrate(
    worker: WorkerState,
    system: dict[str, Any],
    device: str | None,
    rows: list[Row],
    source: str | None,
) -> bytes:
    timings = [
        ModelTiming(
            worker.model(row["model_id"], row["name"]),
            row["ms"],
            row["precision"],
            row["shapes"],
            row["place"],
        )
        for row in rows
    ]
    result = calibrate_system(timings, system, device, source=source, limits=worker.limits)
    return json_bytes(result.to_dict())
