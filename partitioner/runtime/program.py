"""A plan made ready to run at one set of input shapes: its steps, and its idle pools."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from partitioner.driver import Driver, PrepareOptions, System
from partitioner.errors import DeviceFailed, HetplanError
from partitioner.formats.onnx.writer import write_onnx
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import fills_whole_bytes, numpy_dtype
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Plan, PlanStep
from partitioner.runtime.devices.cache import Lease
from partitioner.runtime.devices.lock import prepare_safely
from partitioner.runtime.frame import Frame
from partitioner.runtime.run_settings import RunSettings

_MAX_IDLE_FRAMES = 16


def describe(error: BaseException) -> str:
    """Drivers raise all kinds of error, and some say nothing without their type."""
    return str(error) if isinstance(error, HetplanError) else f"{type(error).__name__}: {error}"


class Target:
    """One sub-model on one device, prepared when it is first needed."""

    def __init__(
        self, driver: Driver, sub_model: Graph, options: PrepareOptions, settings: RunSettings
    ) -> None:
        self.driver, self.sub_model = driver, sub_model
        self._options, self._cache = options, settings.cache
        self._lock = threading.Lock()
        self._lease: Lease | None = None
        self._failure: str | None = None

    def lease(self) -> Lease:
        with self._lock:
            if self._failure is not None:
                raise DeviceFailed(self._failure)
            if self._lease is None:
                self._lease = self._acquire()
            return self._lease

    def refuse(self, reason: str) -> None:
        """From now on, fail without asking the driver."""
        self._failure = reason

    def _acquire(self) -> Lease:
        driver, sub_model, options = self.driver, self.sub_model, self._options
        size = sum(o.estimated_bytes for o in sub_model.operands.values() if o.constant)
        # A seeded generator has a state, which two compiled models must not advance for each other.
        seeded = any(
            "seed" in op.attributes for g in nested_graphs(sub_model) for op in g.operations
        )
        owner = object() if seeded else None
        try:
            key = (driver.identity, options, write_onnx(sub_model).digest, owner)
            return self._cache.acquire(
                key, size, lambda: prepare_safely(driver, sub_model, options)
            )
        except Exception as error:
            raise DeviceFailed(f"cannot prepare: {describe(error)}") from error


class Stage:
    """A step, with all that running it needs."""

    def __init__(self, program: Program, step: PlanStep) -> None:
        graph, system, settings = program.graph, program.system, program.settings
        self.step = step
        self.inputs, self.outputs = tuple(step.inputs), tuple(step.outputs)
        sub_model = graph.part(step.operations, self.inputs, self.outputs)
        self.target = Target(system.driver(step.device), sub_model, program.options, settings)
        self.on_host = Target(system.driver(system.host), sub_model, program.options, settings)
        self.vendor_operation = next((op for op in sub_model.operations if op.vendor), None)
        # The shape and dtype of each output that can be allocated before the step runs.
        self.output_types: list[tuple[tuple[int, ...], Any] | None] = [
            (operand.static_shape, numpy_dtype(str(operand.dtype)))
            if operand.static_shape is not None and fills_whole_bytes(operand.dtype)
            else None
            for operand in map(graph.operands.__getitem__, self.outputs)
        ]
        self.control: Operation | None = sub_model.operations[0] if step.bodies else None
        self.bodies = {
            attribute: Program(sub_model.operations[0].bodies[attribute], plan, system, settings)
            for attribute, plan in (step.bodies or {}).items()
        }
        # Values outside the pool that no later step reads.
        self.last_reads: list[str] = []


class Program:
    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        system: System,
        settings: RunSettings,
        source: Graph | None = None,
    ) -> None:
        """`source` is the model as it was loaded, which is what the last resort runs."""
        self.graph, self.plan, self.system, self.settings = graph, plan, system, settings
        self._source = source or graph
        self.options = PrepareOptions(plan.objective, plan.options.relaxed)
        self.stages = [Stage(self, step) for step in plan.steps]
        self.slots = {slot.name: slot for slot in plan.pool.temporaries}
        last_reader = {name: step.index for step in plan.steps for name in step.temps_as_inputs}
        for name in plan.pool.outside:
            self.stages[last_reader[name]].last_reads.append(name)
        self._idle: deque[Frame] = deque(maxlen=_MAX_IDLE_FRAMES)

    @cached_property
    def whole(self) -> Target:
        """The unsplit model on the host. It gives only the outputs that operations write."""
        graph = self._source
        computed = tuple(name for name in dict.fromkeys(graph.outputs) if name in graph.producers)
        unsplit = replace(graph, outputs=computed, captured=())
        return Target(self.system.driver(self.system.host), unsplit, self.options, self.settings)

    def all_stages(self) -> list[Stage]:
        """Those that run on a device, in nested plans too."""
        stages = []
        for stage in self.stages:
            stages += [s for body in stage.bodies.values() for s in body.all_stages()]
            stages += [] if stage.bodies else [stage]
        return stages

    def take_frame(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            boundaries = [(stage.inputs, stage.outputs) for stage in self.stages]
            return Frame(self.plan.pool, boundaries)

    def return_frame(self, frame: Frame) -> None:
        if not frame.retired:
            self._idle.append(frame)

    def steps_for(self, outputs: Sequence[str]) -> list[int]:
        """The steps that these outputs need."""
        needed: set[int] = set()
        for step in reversed(self.plan.steps):
            if step.index in needed or not set(step.model_outputs).isdisjoint(outputs):
                needed.update(step.depends_on, [step.index])
        return sorted(needed)
