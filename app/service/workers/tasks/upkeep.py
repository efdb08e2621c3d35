"""Looking after a worker."""

from __future__ import annotations

from ..state import WorkerState


def idle(worker: WorkerState) -> None:
    """Nothing more is needed: a worker tidies before every task, and reports after it."""
