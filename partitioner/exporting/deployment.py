"""What exporting a deployable file gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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


def session_file(model: Path) -> Path:
    return model.with_suffix(".session.json")
