"""What clients keep open in a worker: it is limited in number, and expires."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..errors import NotFound
from .service_errors import Busy
from .settings import Settings
from .store import remove
from .store.layout import DataDirectory
from .workers.pool import WorkerPool
from .workers.process import Worker


@dataclass
class Opened:
    id: str
    plan_id: str
    worker: Worker | None = None
    used: float = field(default_factory=time.monotonic)
    users: int = 0


OpenedT = TypeVar("OpenedT", bound=Opened)


class KeptOpen(Generic[OpenedT]):
    """Each has a file in scratch. Its worker learns that it is closed by finding that gone."""

    noun: str

    def __init__(self, runners: WorkerPool, layout: DataDirectory, settings: Settings) -> None:
        self._runners, self._layout, self._settings = runners, layout, settings
        self._open: dict[str, OpenedT] = {}

    def __len__(self) -> int:
        return len(self._open)

    def check_capacity(self) -> None:
        if len(self._open) >= self._settings.max_executions:
            raise Busy(f"{len(self._open)} {self.noun}s are open, the limit; delete one, or wait")

    def close(self, opened_id: str) -> None:
        self._drop(self._find(opened_id))

    def close_all_of(self, plan_ids: Collection[str]) -> None:
        for opened in [each for each in self._open.values() if each.plan_id in plan_ids]:
            self._drop(opened)

    def expire(self) -> None:
        used_before = time.monotonic() - self._settings.idle_timeout
        for opened in [e for e in self._open.values() if e.used < used_before and not e.users]:
            self._drop(opened)

    def _find(self, opened_id: str) -> OpenedT:
        if opened_id not in self._open:
            raise NotFound(
                f"there is no {self.noun} {opened_id!r:.100}; one ends when it or its plan is "
                f"deleted, after {self._settings.idle_timeout:g} s unused, or with the service"
            )
        return self._open[opened_id]

    def _drop(self, opened: OpenedT) -> None:
        self._open.pop(opened.id, None)
        if opened.worker:
            opened.worker.holds.discard(opened.id)
        remove(self._layout.execution_inputs(opened.id))

    @asynccontextmanager
    async def _its_worker(self, opened: OpenedT) -> AsyncIterator[Worker]:
        """It stays with one worker, whose lease therefore orders its requests."""
        opened.users += 1
        try:
            async with self._runners.lease(opened.plan_id, only=opened.worker) as worker:
                opened.worker = worker
                yield worker
        finally:
            opened.users -= 1
            opened.used = time.monotonic()
