"""The service's parts, put together."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from .. import ModelLimits
from ..errors import HetplanError, InvalidModel, InvalidSystem, NotFound
from ..types import Progress
from .catalogue import Catalogue, document_of, read_clients_system
from .clients import check_wanted
from .examples import CHIP_EXAMPLE, EXAMPLES, Example, system_for_chip_example
from .job_queue import Jobs
from .messages.records import ModelInfo, PlanSummary
from .messages.requests import JointPlanRequest, PlanChoices
from .metrics import Metrics
from .open_executions import Executions
from .open_sessions import Sessions
from .service_errors import writing
from .settings import Settings
from .store import Store, Table, remove
from .store.layout import MODEL_FILE, new_id
from .stored_plans import add_all_or_none, ids_from, plan_document
from .threads import in_thread
from .workers.memory_usage import machine_bytes
from .workers.pool import WorkerPool
from .workers.process import Worker
from .workers.rpc import Task, task
from .workers.state import WorkerSettings
from .workers.tasks import planning

R = TypeVar("R")
_log = logging.getLogger("hetplan")
EXAMPLE_PLAN, CHIP_EXAMPLE_PLAN = "example", "chip-example"


class Service:
    def __init__(self, settings: Settings, data_dir: Path) -> None:
        limits = {
            limit.name: getattr(settings, limit.name)
            for limit in fields(ModelLimits)
            if hasattr(settings, limit.name)
        }
        self.settings, self.metrics = settings, Metrics()
        self.store = Store(data_dir, ModelLimits(**limits))
        self.layout = self.store.layout
        self.systems = Catalogue(settings.system or (), self.store)
        confinement = WorkerSettings(
            root=str(self.layout.root),
            memory_bytes=settings.worker_memory_bytes or machine_bytes() // 2,
            idle_timeout=settings.idle_timeout,
            max_prepared=settings.max_prepared,
            limits=limits,
            trusted_systems=self.systems.trusted,
        )

        new_worker = partial(Worker, confinement, self.metrics.note_usage)
        self.planners = WorkerPool(new_worker, settings.planners, settings.plan_timeout, settings)
        self.runners = WorkerPool(new_worker, settings.runners, settings.run_timeout, settings)
        self.executions = Executions(self.runners, self.layout, settings)
        self.sessions = Sessions(self.runners, self.layout, settings)
        self.jobs = Jobs(self.store, settings, self._do_job)
        self._workers = [*self.planners.processes, *self.runners.processes]
        self._add_gauges()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = [(0.25, self._watch_memory), (1, self._tidy), (60, self._forget_jobs)]
        upkeep = [asyncio.create_task(_every(seconds, chore)) for seconds, chore in chores]
        try:
            self.jobs.resume()
            if self.settings.example:
                await self._plan_examples()
            yield
        finally:
            for chore in upkeep:
                chore.cancel()
            await asyncio.gather(*upkeep, self.jobs.suspend(), return_exceptions=True)
            await asyncio.gather(self.planners.close(), self.runners.close())
            self.store.close()

    @asynccontextmanager
    async def staging(self) -> AsyncIterator[Path]:
        """An empty folder, which goes again unless the store takes it."""
        folder = self.layout.scratch / new_id()
        with writing():
            folder.mkdir()
        try:
            yield folder
        finally:
            await in_thread(remove, folder)

    def model(self, model_id: str) -> ModelInfo:
        return ModelInfo.model_validate_json(self.store.record("models", model_id))

    async def add_model(self, staged: Path, name: str, filename: str | None = None) -> ModelInfo:
        record = await self.planners.perform(task(planning.inspect, str(staged), name, filename))
        model = ModelInfo.model_validate_json(record)
        await in_thread(self.store.add_model, model, staged)
        return self.model(model.id)

    async def add_example(self, example: Example) -> ModelInfo:
        if command := example.install:
            raise InvalidModel(f"the example {example.name!r} needs an extra; run: {command}")
        return await self.add_description(await in_thread(example.describe), example.name)

    async def add_description(self, model: Mapping[str, Any] | bytes, name: str) -> ModelInfo:
        """Bytes are a model file's, in any format."""

        def write(path: Path) -> None:
            with writing():
                path.write_bytes(model if isinstance(model, bytes) else json.dumps(model).encode())

        async with self.staging() as staged:
            await in_thread(write, staged / MODEL_FILE)
            return await self.add_model(staged, name)

    async def system(self, choice: str | bytes | Mapping[str, Any] | None) -> dict[str, Any]:
        """The document of a system on offer, or of a client's own. Text is never a path."""
        if choice is not None and not isinstance(choice, str):
            return await in_thread(lambda: document_of(read_clients_system(choice)))
        name = self.systems.default if choice is None else choice
        document = self.systems.find(name)
        if document is None and name.startswith("{"):
            return await self.system(name.encode(errors="replace"))
        if document is None:
            raise InvalidSystem(self.systems.unknown(name))
        return document

    async def plan(
        self, model_id: str, choices: PlanChoices, plan_id: str, progress: Progress | None = None
    ) -> None:
        """`choices.system` is a document by now. With `progress`, it has a job's limits."""
        name = self.model(model_id).name
        async with self.staging() as staged:
            work = task(planning.plan, str(staged), plan_id, model_id, name, choices.model_dump())
            summary = PlanSummary.model_validate_json(await self._think(work, model_id, progress))
            # Its id would reach nobody, and its name would be taken when the client tries again.
            check_wanted()
            await in_thread(self.store.add_plan, summary, staged)

    async def plan_together(
        self, asked: JointPlanRequest, key: str, progress: Progress | None = None
    ) -> bytes:
        """Stores the plans, and gives them. Models are ids by now, and the system a document."""
        names = [self.model(str(each.model)).name for each in asked.models]
        ids = ids_from(key, len(names))
        async with self.staging() as staged:
            work = task(planning.plan_several, str(staged), ids, names, asked.model_dump())
            summaries = await self._think(work, None, progress)
            check_wanted()
            await in_thread(add_all_or_none, self.store, summaries, staged)
        documents = [await plan_document(self.store, plan_id) for plan_id in ids]
        return b'{"plans":[' + b",".join(documents) + b"]}"

    async def delete(self, table: Table, key: str, cascade: bool = False) -> None:
        """A run in progress finishes, from the files that it has open."""
        plan_ids = await in_thread(self.store.delete, table, key, cascade)
        self.executions.close_all_of(plan_ids)
        self.sessions.close_all_of(plan_ids)

    async def _think(self, work: Task[R], about: str | None, progress: Progress | None) -> R:
        if progress is None:
            return await self.planners.perform(work, about)
        async with self.planners.lease(about, patient=True) as worker:
            progress(0.0)
            return await worker.perform(work, self.settings.job_timeout, progress)

    async def _do_job(self, kind: str, request: Any, progress: Progress) -> bytes:
        if kind == "plans":
            asked = JointPlanRequest.model_validate(request["choices"])
            return await self.plan_together(asked, request["id"], progress)
        if kind != "plan":
            return await self._think(Task(request["task"], request["arguments"]), None, progress)
        plan_id: str = request["id"]
        # It is there already if the service was killed between storing it and ending the job.
        if not self.store.find("plans", plan_id):
            choices = PlanChoices.model_validate(request["choices"])
            await self.plan(request["model_id"], choices, plan_id, progress)
        return plan_id.encode()

    async def _plan_examples(self) -> None:
        await self._plan_once(EXAMPLE_PLAN, EXAMPLES["detector"], None)
        if system := system_for_chip_example(self.systems.configured):
            try:
                await self._plan_once(CHIP_EXAMPLE_PLAN, CHIP_EXAMPLE, system)
            except HetplanError as error:
                # A vendor's compiler may be installed and yet not work on this machine.
                _log.warning("the example for %s could not be planned: %s", system, error)

    async def _plan_once(self, name: str, example: Example, system: str | None) -> None:
        with suppress(NotFound):
            self.store.plan_id(name)
            return
        model = await self.add_example(example)
        choices = PlanChoices(system=await self.system(system), name=name)
        await self.plan(model.id, choices, new_id())

    async def _watch_memory(self) -> None:
        for worker in self._workers:
            if worker.working:
                worker.enforce_memory_limit()

    async def _tidy(self) -> None:
        self.executions.expire()
        self.sessions.expire()
        await self.runners.tidy()
        await self.planners.tidy()

    async def _forget_jobs(self) -> None:
        with suppress(HetplanError):
            await in_thread(self.store.forget_jobs, time.time() - self.settings.job_retention)

    def _add_gauges(self) -> None:
        def total(figure: str) -> Callable[[], float]:
            return lambda: sum(getattr(worker, figure) for worker in self._workers)

        gauge = self.metrics.gauge
        gauge("pool_bytes", "The pools of prepared plans and executions.", total("pool_bytes"))
        gauge("prepared_plans", "Plans that runners hold prepared.", total("prepared"))
        gauge("workers_alive", "Worker processes.", total("alive"))
        gauge("workers_busy", "Workers that have a task.", total("busy"))
        gauge("worker_starts", "How often a worker process has been started.", total("starts"))
        gauge("worker_resident_bytes", "The workers' own memory.", total("resident_bytes"))
        gauge("open_executions", "Executions that are open.", lambda: len(self.executions))
        gauge("open_sessions", "Sessions that are open.", lambda: len(self.sessions))
        gauge("open_jobs", "Jobs that have not ended.", lambda: len(self.jobs))
        gauge(
            "queued_requests",
            "Requests that wait for a worker.",
            lambda: self.planners.waiting + self.runners.waiting,
        )


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            _log.exception("upkeep failed")
        await asyncio.sleep(seconds)
