"""Work that goes on after its request has been answered, and after a restart too."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..errors import BadState, HetplanError
from ..types import Progress
from .clients import current_client
from .messages.records import Job
from .service_errors import OUR_FAULT, Busy, StorageFull, error_of
from .settings import Settings
from .store import Store
from .store.layout import new_id
from .threads import in_thread

_log = logging.getLogger("hetplan")

# Given a job's kind and request, does it. A plan's result is its id, and any other is JSON.
Perform = Callable[[str, Any, Progress], Awaitable[bytes]]


class Jobs:
    def __init__(self, store: Store, settings: Settings, perform: Perform) -> None:
        self._store, self._limit, self._perform = store, settings.max_jobs, perform
        # One planner is left for requests that wait for their answer.
        self._turns = asyncio.Semaphore(max(1, settings.planners - 1))
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # Newer than the store's record.
        self._live: dict[str, Job] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def resume(self) -> None:
        for record, request in self._store.unfinished_jobs():
            self._start(Job.model_validate_json(record), json.loads(request))

    async def submit(self, kind: str, request: Any) -> Job:
        if len(self._live) >= self._limit:
            raise Busy(f"{self._limit} jobs have not ended yet, the limit; cancel one, or wait")
        job = Job(id=new_id(), kind=kind)
        self._live[job.id] = job
        try:
            await in_thread(self._store.add_job, job, json.dumps(request))
        finally:
            del self._live[job.id]
        self._start(job, request)
        return job

    def get(self, job_id: str) -> Job:
        return self._live.get(job_id) or Job.model_validate_json(self._store.record("jobs", job_id))

    def result(self, job_id: str) -> bytes:
        job = self.get(job_id)
        if job.state == "failed":
            raise error_of(str(job.code), str(job.error))
        if job.state != "done":
            raise BadState(f"the job is {job.state}, and has no result")
        return self._store.job_result(job_id)

    async def cancel(self, job_id: str) -> Job:
        """One that has ended stays as it is."""
        if work := self._tasks.pop(job_id, None):
            work.cancel()
            await asyncio.wait([work])
            if job_id in self._live:
                # A plan that was stored just in time has its job's id.
                if self._store.find("plans", job_id):
                    await self._end(job_id, job_id.encode(), state="done", plan_id=job_id)
                else:
                    await self._end(job_id, None, state="cancelled")
        return self.get(job_id)

    async def suspend(self) -> None:
        """The store still has them as unfinished, so the next start takes them up."""
        tasks = list(self._tasks.values())
        for work in tasks:
            work.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, job: Job, request: Any) -> None:
        self._live[job.id] = job
        self._tasks[job.id] = work = asyncio.create_task(self._run(job, request))
        work.add_done_callback(lambda _: self._tasks.pop(job.id, None))

    async def _run(self, job: Job, request: Any) -> None:
        def advance(share: float) -> None:
            self._live[job.id] = job.model_copy(update={"state": "running", "progress": share})

        # A task inherits the context of the request that began it.
        current_client.set(None)
        try:
            async with self._turns:
                result = await self._perform(job.kind, {**request, "id": job.id}, advance)
        except HetplanError as error:
            await self._end(job.id, None, state="failed", error=str(error), code=error.code)
        except Exception:
            _log.exception("a job failed", extra={"job": job.id})
            await self._end(job.id, None, state="failed", error=OUR_FAULT, code=HetplanError.code)
        else:
            plan_id = job.id if job.kind == "plan" else None
            await self._end(job.id, result, state="done", progress=1.0, plan_id=plan_id)

    async def _end(self, job_id: str, result: bytes | None, **changes: Any) -> None:
        job = self._live[job_id]
        try:
            await in_thread(self._store.end_job, job.model_copy(update=changes), result)
        except StorageFull as error:
            failure = {"state": "failed", "error": str(error), "code": error.code}
            self._live[job_id] = job = job.model_copy(update=failure)
            with suppress(StorageFull):
                await in_thread(self._store.end_job, job, None)
                del self._live[job_id]
        else:
            del self._live[job_id]
