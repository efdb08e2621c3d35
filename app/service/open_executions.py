"""Open executions. Each keeps its inputs and its history, so that it outlives its worker."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..errors import BadState, HetplanError, NotFound
from .clients import check_wanted
from .service_errors import Abandoned, Busy, writing
from .settings import Settings
from .store import remove
from .store.layout import DataDirectory, Payload, new_id
from .threads import in_thread
from .workers.pool import WorkerPool
from .workers.process import Worker
from .workers.rpc import Task, task
from .workers.tasks import running
from .workers.tasks.running import Action, Form

R = TypeVar("R")


@dataclass
class _Open:
    id: str
    plan_id: str
    worker: Worker | None = None
    history: list[Action] = field(default_factory=list)
    used: float = field(default_factory=time.monotonic)
    users: int = 0


class Executions:
    def __init__(self, runners: WorkerPool, layout: DataDirectory, settings: Settings) -> None:
        self._runners, self._layout, self._settings = runners, layout, settings
        self._open: dict[str, _Open] = {}

    def __len__(self) -> int:
        return len(self._open)

    def check_capacity(self) -> None:
        if len(self._open) >= self._settings.max_executions:
            raise Busy(f"{len(self._open)} executions are open, the limit; delete one, or wait")

    async def open(self, plan_id: str, body: Payload, form: Form) -> tuple[str, bytes]:
        """Gives its id and its state."""
        self.check_capacity()
        execution = _Open(new_id(), plan_id)
        self._open[execution.id] = execution
        try:
            await in_thread(_keep, body, self._layout.execution_inputs(execution.id))
            state = await self.state(execution.id, form)
            # Nobody would know its id, and so nobody would delete it.
            check_wanted()
            return execution.id, state
        except BaseException:
            self._drop(execution)
            raise

    async def state(self, execution_id: str, form: Form) -> bytes:
        plan_id = self._find(execution_id).plan_id
        return await self.read(execution_id, task(running.state, execution_id, plan_id, form))

    async def read(self, execution_id: str, reading: Task[bytes]) -> bytes:
        execution = self._find(execution_id)
        async with self._restored(execution) as worker:
            return await self._perform(worker, execution, reading)

    async def act(self, execution_id: str, action: Action, form: Form) -> bytes:
        execution = self._find(execution_id)
        async with self._restored(execution) as worker:
            try:
                await self._perform(worker, execution, task(running.act, execution_id, action))
            except HetplanError as error:
                # A failed step changes the state too. One that took its worker down never happened.
                if worker.alive and not isinstance(error, BadState | Abandoned):
                    execution.history.append(action)
                raise
            execution.history.append(action)
            reading = task(running.state, execution_id, execution.plan_id, form)
            return await self._perform(worker, execution, reading)

    def close(self, execution_id: str) -> None:
        self._drop(self._find(execution_id))

    def close_all_of(self, plan_ids: Collection[str]) -> None:
        for execution in [each for each in self._open.values() if each.plan_id in plan_ids]:
            self._drop(execution)

    def expire(self) -> None:
        used_before = time.monotonic() - self._settings.idle_timeout
        for execution in [e for e in self._open.values() if e.used < used_before and not e.users]:
            self._drop(execution)

    def _find(self, execution_id: str) -> _Open:
        if execution_id not in self._open:
            raise NotFound(
                f"there is no execution {execution_id!r:.100}; one ends when it or its plan is "
                f"deleted, after {self._settings.idle_timeout:g} s unused, or with the service"
            )
        return self._open[execution_id]

    def _drop(self, execution: _Open) -> None:
        self._open.pop(execution.id, None)
        if execution.worker:
            execution.worker.holds.discard(execution.id)
        remove(self._layout.execution_inputs(execution.id))

    async def _perform(self, worker: Worker, execution: _Open, work: Task[R]) -> R:
        """Abandoned work goes on if stopping it would change another execution's values."""
        others = worker.holds - {execution.id}
        return await worker.perform(work, self._runners.seconds, stop=not others)

    @asynccontextmanager
    async def _restored(self, execution: _Open) -> AsyncIterator[Worker]:
        """An execution stays with one worker, whose lease therefore orders its requests."""
        execution.users += 1
        try:
            async with self._runners.lease(execution.plan_id, only=execution.worker) as worker:
                execution.worker = worker
                limit = self._settings.max_body_bytes
                arguments = execution.id, execution.plan_id, execution.history, limit
                work = task(running.restore, *arguments)
                is_random = await self._perform(worker, execution, work)
                try:
                    yield worker
                finally:
                    is_held = worker.alive and execution.id in self._open
                    if is_held and is_random and execution.history:
                        worker.holds.add(execution.id)
        finally:
            execution.users -= 1
            execution.used = time.monotonic()


def _keep(body: Payload, target: Path) -> None:
    with writing():
        if isinstance(body, bytes):
            target.write_bytes(body)
        else:
            Path(body).rename(target)
