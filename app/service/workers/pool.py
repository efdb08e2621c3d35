"""A fixed number of workers, and a bounded queue of requests for them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ...errors import HetplanError
from ..clients import watch_client, while_wanted
from ..service_errors import Busy
from ..settings import Settings
from .process import Worker
from .rpc import Task, task
from .tasks.upkeep import idle

R = TypeVar("R")
_TIDY_AFTER_SECONDS = 2.0


class WorkerPool:
    def __init__(
        self, new_worker: Callable[[], Worker], count: int, seconds: float, settings: Settings
    ) -> None:
        """`seconds` is how long a task may take."""
        self.workers = [new_worker() for _ in range(count)]
        self.seconds, self._settings = seconds, settings
        # Stopping a task ends its process. So while a worker holds executions that cannot be
        # replayed exactly, a stand-in does its other tasks, under the same lease.
        self._stand_ins = {worker: new_worker() for worker in self.workers}
        self.processes = [*self.workers, *self._stand_ins.values()]
        # Each waits for one particular worker, or for any.
        self._waiting: dict[asyncio.Future[Worker], Worker | None] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def perform(self, task: Task[R], about: str | None = None) -> R:
        async with self.lease(about) as worker:
            doer = self._stand_ins[worker] if worker.holds else worker
            try:
                return await doer.perform(task, self.seconds)
            finally:
                doer.last_used = time.monotonic()

    def check_capacity(self) -> None:
        if all(worker.busy for worker in self.workers):
            self._check_queue()

    @asynccontextmanager
    async def lease(
        self, about: str | None = None, *, only: Worker | None = None, patient: bool = False
    ) -> AsyncIterator[Worker]:
        """`about` is a model's or a plan's id: a worker that holds it already is preferred."""
        watch_client()
        free = [worker for worker in ([only] if only else self.workers) if not worker.busy]
        if free:
            worker = max(free, key=lambda w: (about in w.recent, w.alive, w.last_used))
            worker.busy = True
        else:
            worker = await self._wait(only, patient)
        try:
            yield worker
        finally:
            worker.last_used = time.monotonic()
            if about and worker.alive:
                others = [key for key in worker.recent if key != about]
                worker.recent = [*others, about][-self._settings.max_prepared :]
            self._release(worker)

    async def tidy(self) -> None:
        """Idle workers drop what has expired, and all but one stop once they are long unused."""
        for worker, process in [*((w, w) for w in self.workers), *self._stand_ins.items()]:
            unused = time.monotonic() - process.last_used
            if worker.busy or not process.alive or unused < _TIDY_AFTER_SECONDS:
                continue
            worker.busy = True
            try:
                is_needed = process.holds or sum(each.alive for each in self.processes) == 1
                if unused > self._settings.idle_timeout and not is_needed:
                    await process.stop()
                else:
                    with suppress(HetplanError):
                        await process.perform(task(idle), self.seconds)
            finally:
                self._release(worker)

    async def close(self) -> None:
        await asyncio.gather(*(process.stop() for process in self.processes))

    def _check_queue(self) -> None:
        soon_free = sum(process.abandoned for process in self.processes)
        if len(self._waiting) >= self._settings.max_queue + soon_free:
            raise Busy("every worker is busy, and the queue is full; try again shortly")

    async def _wait(self, only: Worker | None, patient: bool) -> Worker:
        if not patient:
            self._check_queue()
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = only
        seconds = self._settings.queue_timeout
        try:
            async with asyncio.timeout(None if patient else seconds), while_wanted("dropped"):
                return await turn
        except BaseException as error:
            self._waiting.pop(turn, None)
            if turn.done() and not turn.cancelled():
                self._release(turn.result())
            if isinstance(error, TimeoutError):
                raise Busy(f"no worker came free within {seconds:g} s; try again later") from None
            raise

    def _release(self, worker: Worker) -> None:
        for turn, only in self._waiting.items():
            if only in (None, worker) and not turn.done():
                del self._waiting[turn]
                turn.set_result(worker)
                return
        worker.busy = False
