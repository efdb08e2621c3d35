"""What exporting a deployable file gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.plan import Plan


@dataclass(frozen=True)
class Deployment:
    # The model first. For ONNX, then its session settings, and its weights if they are too large.
    files: Sequence[Path]
    # Whether the file was read back, and found to place each operation as the plan does.
    checked: bool
    # Of an ONNX file: `providers` and `session_options`.
    session: Mapping[str, Any] | None
    compiled_steps: int
    # What could not be forced or checked.
    notes: Sequence[str] = ()


def overlap_note(plan: Plan) -> str | None:
    """For a plan whose cost counts on devices that work at the same time."""
    if plan.objective not in ("makespan", "throughput") or len(set(plan.placement.values())) < 2:
        return None
    return "One run takes the steps in turn: the file keeps the placement, not the overlap"


def session_file(model: Path) -> Path:
    return model.with_suffix(".session.json")
