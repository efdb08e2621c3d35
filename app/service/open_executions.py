"""Open executions. Each keeps its inputs and its history, so that it outlives its worker."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..errors import BadState, HetplanError
from .clients import check_wanted
from .kept_open import KeptOpen, Opened
from .messages.answers import Form
from .service_errors import Abandoned, writing
from .store.layout import Payload, new_id
from .threads import in_thread
from .workers.process import Worker
from .workers.rpc import Task, task
from .workers.tasks import running
from .workers.tasks.running import Action

R = TypeVar("R")


@dataclass
class _Open(Opened):
    history: list[Action] = field(default_factory=list)


class Executions(KeptOpen[_Open]):
    noun = "execution"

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

    async def _perform(self, worker: Worker, execution: _Open, work: Task[R]) -> R:
        """Abandoned work goes on if stopping it would change another execution's values."""
        others = worker.holds - {execution.id}
        return await worker.perform(work, self._runners.seconds, stop=not others)

    @asynccontextmanager
    async def _restored(self, execution: _Open) -> AsyncIterator[Worker]:
        async with self._its_worker(execution) as worker:
            limit = self._settings.max_body_bytes
            arguments = execution.id, execution.plan_id, execution.history, limit
            is_random = await self._perform(worker, execution, task(running.restore, *arguments))
            try:
                yield worker
            finally:
                is_held = worker.alive and execution.id in self._open
                if is_held and is_random and execution.history:
                    worker.holds.add(execution.id)


def _keep(body: Payload, target: Path) -> None:
    with writing():
        if isinstance(body, bytes):
            target.write_bytes(body)
        else:
            Path(body).rename(target)
