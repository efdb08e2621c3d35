"""What a worker holds between tasks: loaded models, prepared plans and controllers."""

from __future__ import annotations

import gc
import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from devices.systems import build_system, read_system
from partitioner.lru import LruCache
from partitioner.planning import as_planned

from ... import (
    CompiledModel,
    Controller,
    Costs,
    Graph,
    ModelLimits,
    Plan,
    PreparedCache,
    Runtime,
    System,
    compile_model,
    load_costs,
    load_model,
    load_plan,
    with_costs,
)
from ...errors import InvalidModel, NotFound
from ...types import Progress, Session, StepReport
from ..catalogue import check_harmless, digest
from ..store.layout import CONTEXT_FILE, MODEL_FILE, PLAN_FILE, DataDirectory
from .memory_usage import resident_bytes

_MAX_LOADED_MODELS = 2
_TIDY_EVERY_SECONDS = 1.0
# Of a worker's memory: for steps that no plan uses, and for shapes other than the planned ones.
# Preparing a step takes two or three times its weights for a moment, so most must stay free.
_IDLE_STEPS_SHARE, _VARIANTS_SHARE = 1 / 16, 1 / 8


@dataclass(frozen=True)
class WorkerSettings:
    root: str
    memory_bytes: int
    idle_timeout: float
    max_prepared: int
    limits: dict[str, int]
    # Digests of the operator's systems, which alone may have real drivers.
    trusted_systems: list[str]


class WorkerReport(TypedDict):
    """What a worker tells the service with each reply."""

    # Since the last reply. A step is its device, whether that is simulated, its measured time, and
    # the device that it fell back from.
    steps: list[tuple[str, bool, float, str | None]]
    counts: dict[str, int]
    # Now.
    prepared: int
    pool_bytes: int


@dataclass(frozen=True)
class LoadedPlan:
    model: Graph
    system: System
    plan: Plan
    model_id: str


@dataclass
class OpenController:
    controller: Controller
    compiled: CompiledModel
    is_random: bool
    # The execution's inputs. A worker learns of a deletion by finding the file gone.
    file: Path
    # What it keeps prepared for shapes other than the planned ones.
    variant_bytes: int
    # How many of the execution's actions this controller has been through.
    actions: int = 0


@dataclass(frozen=True)
class OpenSession:
    session: Session
    compiled: CompiledModel
    plan_id: str
    # It is gone once the session has been closed.
    file: Path


class WorkerState:
    def __init__(
        self,
        settings: WorkerSettings,
        progress: Progress,
        preparing: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.settings, self.progress, self._preparing = settings, progress, preparing
        self.layout, self.limits = (
            DataDirectory(Path(settings.root)),
            ModelLimits(**settings.limits),
        )
        self.controllers: LruCache[OpenController] = LruCache()
        self.sessions: dict[str, OpenSession] = {}
        self._models: LruCache[Graph] = LruCache(_MAX_LOADED_MODELS)
        # Each with its plan's folder.
        self._compiled: LruCache[tuple[CompiledModel, Path]] = LruCache()
        self._runtime = Runtime(
            cache=PreparedCache(max_idle_bytes=int(settings.memory_bytes * _IDLE_STEPS_SHARE)),
            max_variant_bytes=int(settings.memory_bytes * _VARIANTS_SHARE),
        )
        self._steps: list[tuple[str, bool, float, str | None]] = []
        self._counts: dict[str, int] = {}
        self._step_cache = self._runtime.cache.stats()
        self._tidy_due = 0.0

    def load(self, folder: Path, name: str) -> Graph:
        """The folder holds the model and its own weight files, and it can open nothing else."""
        graph = load_model(folder / MODEL_FILE, name=name, limits=self.limits)
        return self._models.put((graph.sha256, graph.name), graph)

    def model(self, model_id: str, name: str) -> Graph:
        folder = self.layout.models / model_id
        try:
            return self._models.get((model_id, name)) or self.load(folder, name)
        except InvalidModel:
            if folder.exists():
                raise
            raise NotFound("the model has been deleted") from None

    def system(self, document: Mapping[str, Any], costs: Costs | None = None) -> System:
        spec = read_system(document)
        # Checked here too, since a stored plan may outlive the operator's consent to its system.
        if digest(spec) not in self.settings.trusted_systems:
            check_harmless(spec)
        system = build_system(spec)
        return with_costs(system, costs) if costs else system

    def stored(self, plan_id: str) -> LoadedPlan:
        folder = self.layout.plans / plan_id
        try:
            context = json.loads((folder / CONTEXT_FILE).read_bytes())
            plan = load_plan((folder / PLAN_FILE).read_bytes())
        except FileNotFoundError:
            raise NotFound("the plan has been deleted") from None
        model = self.model(context["model_id"], plan.model.name)
        costs = load_costs(context["costs"]) if "costs" in context else None
        system = self.system(context["system"], costs)
        return LoadedPlan(as_planned(model, plan), system, plan, context["model_id"])

    def compiled(self, plan_id: str, fallback: bool = True) -> CompiledModel:
        held = self._compiled.get((plan_id, fallback))
        self._count("plan_hit" if held else "plan_miss")
        if held:
            return held[0]
        with self._preparing():
            self._make_room()
            stored = self.stored(plan_id)
            compiled = compile_model(
                stored.model,
                stored.system,
                plan=stored.plan,
                fallback=fallback,
                runtime=self._runtime,
                limits=self.limits,
            )
            self._compiled.put((plan_id, fallback), (compiled, self.layout.plans / plan_id))
            return compiled

    def note_step(self, step: StepReport) -> None:
        left = step.planned_device if step.fell_back else None
        self._steps.append((step.device, step.simulated, step.wall_us, left))

    def take_report(self) -> WorkerReport:
        before, self._step_cache = self._step_cache, self._runtime.cache.stats()
        self._count("step_hit", self._step_cache.hits - before.hits)
        self._count("step_miss", self._step_cache.misses - before.misses)
        plans = [compiled.plan for compiled, _ in self._compiled.values()]
        plans += [opened.controller.plan for opened in self.controllers.values()]
        usage = WorkerReport(
            steps=self._steps,
            counts=self._counts,
            prepared=len(self._compiled),
            pool_bytes=sum(plan.pool.size for plan in plans),
        )
        self._steps, self._counts = [], {}
        return usage

    def tidy(self) -> None:
        now = time.monotonic()
        if now < self._tidy_due:
            return
        self._tidy_due = now + _TIDY_EVERY_SECONDS
        used_before = now - self.settings.idle_timeout
        self._models.discard(lambda g: not (self.layout.models / g.sha256).exists(), used_before)
        self.drop_deleted_controllers()
        self.drop_closed_sessions()
        if self._compiled.discard(lambda held: not held[1].exists(), used_before):
            self._release_prepared_steps()

    def keep_controller(self, execution_id: str, opened: OpenController) -> None:
        """Controllers keep their shapes prepared, so the oldest make way. They can be replayed."""
        self.controllers.put(execution_id, opened)
        sizes = {id(o.controller.plan): o.variant_bytes for o in self.controllers.values()}
        room = self._runtime.max_variant_bytes - sizes.pop(id(opened.controller.plan))
        dropped = set()
        while opened.variant_bytes and sum(sizes.values()) > max(room, 0):
            dropped.add(oldest := next(plan for plan, size in sizes.items() if size))
            del sizes[oldest]
        self.controllers.discard(lambda other: id(other.controller.plan) in dropped)

    def drop_deleted_controllers(self) -> None:
        self.controllers.discard(lambda opened: not opened.file.exists())

    def drop_closed_sessions(self) -> None:
        for session_id in [key for key, held in self.sessions.items() if not held.file.exists()]:
            self.sessions.pop(session_id).session.close()

    def _make_room(self) -> None:
        self._compiled.keep_newest(self.settings.max_prepared - 1)
        while self._compiled and resident_bytes(os.getpid()) > self.settings.memory_bytes // 3:
            self._compiled.keep_newest(len(self._compiled) - 1)
            self._release_prepared_steps()

    def _count(self, event: str, count: int = 1) -> None:
        if count:
            self._counts[event] = self._counts.get(event, 0) + count

    def _release_prepared_steps(self) -> None:
        gc.collect()
        self._runtime.cache.clear()
