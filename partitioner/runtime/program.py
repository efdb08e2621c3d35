"""A plan made ready to run at one set of input shapes: its steps, and its idle pools."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from partitioner.driver import Value
from partitioner.errors import DeviceFailed, InvalidInput
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation, format_shape
from partitioner.plan import Plan, PlanStep
from partitioner.plan.refusals import Refused
from partitioner.planning.context import PlanningContext
from partitioner.planning.listed_sizes import Size, Sizes, at_hinted_size, listed_dims
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.devices.ledger import owner_of
from partitioner.runtime.devices.runtime import Runtime, device_of
from partitioner.runtime.frame import Frame
from partitioner.runtime.run_settings import RunSettings
from partitioner.runtime.sized_target import SizedTarget
from partitioner.runtime.target import Target

_MAX_IDLE_FRAMES = 16
_taking = threading.Lock()


class Stage:
    """A step, with all that running it needs."""

    def __init__(self, program: Program, step: PlanStep) -> None:
        graph = program.graph
        self.step = step
        self.inputs, self.outputs = tuple(step.inputs), tuple(step.outputs)
        sub_model = graph.part(step.operations, self.inputs, self.outputs)
        check = partial(program.support.check, step) if program.support else None
        self.target = program.target(step.device, sub_model, check, step.peak_bytes)
        self.on_host = program.target(program.system.host, sub_model, None, step.peak_bytes)
        self.vendor_operation = next((op for op in sub_model.operations if op.vendor), None)
        self.has_variables = format_of(graph).has_variables(sub_model)
        self.output_types = [graph.operands[name].array_type for name in self.outputs]
        self.control: Operation | None = sub_model.operations[0] if step.bodies else None
        self.bodies = {
            attribute: program.nested(sub_model.operations[0].bodies[attribute], plan)
            for attribute, plan in (step.bodies or {}).items()
        }
        # New state that a device may keep to itself, and that later steps need all the same.
        read_later = (
            {name for each in program.plan.steps for name in each.outputs_as_inputs}
            if graph.resident
            else set()
        )
        self.state_read_later = [n for n in self.outputs if n in graph.resident and n in read_later]
        # Values outside the pool that no later step reads.
        self.last_reads: list[str] = []

    def at(self, program: Program, size: Size) -> Stage:
        """Only a device that needs static shapes prepares it again."""
        sized, target = copy.copy(self), self.target
        sized.output_types = [program.graph.operands[name].array_type for name in self.outputs]
        if self.step.sizes and not getattr(target.driver, "shares_weights_across_sizes", False):
            context = program.context
            answer = context.static_devices.get(self.step.device)
            sized.target = SizedTarget(
                target.source,
                program.settings,
                target.check,
                size,
                answer.folded if answer else (),
                context.limits,
            )
        return sized

    def take_target(self) -> Target:
        """For a step with variables: one in its initial state, which is the caller's alone."""
        with _taking:
            taken, self.target = self.target, self.target.twin()
        return taken


class _LateSupport:
    """Asks a device, when it is first used, about a graph that planning did not ask it about."""

    def __init__(self, context: PlanningContext, graph: Graph, runtime: Runtime) -> None:
        self._context, self._graph, self._runtime = context, graph, runtime
        self._refused: dict[str, Refused] = {}

    def check(self, step: PlanStep) -> None:
        context, graph, device = self._context, self._graph, step.device
        if device not in self._refused:
            driver = context.system.driver(device)
            with device_of(self._runtime, driver).entered():
                answer = driver.refusals(graph, context.prepare_options)
            unpriced = context.costs.refusals(device, graph)
            self._refused[device] = {**{name: [rule] for name, rule in unpriced.items()}, **answer}
        at_sizes = context.static_devices.get(device) if step.sizes else None
        refused = at_sizes.refused if at_sizes else self._refused[device]
        for name in step.operations:
            if rules := refused.get(name):
                raise DeviceFailed(f"it cannot take {name!r} at these shapes: {rules[0].reason}")


class Program:
    def __init__(
        self,
        context: PlanningContext,
        plan: Plan,
        settings: RunSettings,
        *,
        ask_devices: bool = False,
        body_of: tuple[Program, Graph] | None = None,
    ) -> None:
        """`ask_devices` is for a plan that was made for other shapes or another system."""
        self.context, self.plan, self.settings = context, plan, settings
        self.system, self.graph = context.system, body_of[1] if body_of else context.graph
        # What the last resort runs: for the outermost graph, the model as it was loaded.
        self._unsplit = self.graph if body_of else context.model
        self._owner: object = body_of[0]._owner if body_of else owner_of(plan)
        self.support = _LateSupport(context, self.graph, settings.runtime) if ask_devices else None
        self.stages = [Stage(self, step) for step in plan.steps]
        self.has_variables = any(stage.has_variables for stage in self.stages)
        last_reader = {name: step.index for step in plan.steps for name in step.temps_as_inputs}
        for name in plan.pool.outside:
            self.stages[last_reader[name]].last_reads.append(name)
        self._idle: deque[Frame] = deque(maxlen=_MAX_IDLE_FRAMES)
        # For each combination of listed sizes: the same steps, bound to certain shapes.
        self._at_sizes: dict[Sizes, Program] = {}
        self._listed = [] if body_of else listed_dims(self.graph)
        self._at_hinted: Program | None = None
        if not body_of and (hinted := at_hinted_size(self.graph, context.limits)):
            self._at_hinted = self._at(hinted)
        elif not body_of:
            self._at_sizes = {sizes: self._at(size) for sizes, size in context.sizes.items()}

    def _at(self, size: Size) -> Program:
        graph, crossing = self.graph, [name for stage in self.stages for name in stage.outputs]
        certain = {
            name: replace(graph.operands[name], shape=size.known[name].shape)
            for name in (*graph.inputs, *crossing)
            if size.known[name].static_shape is not None
        }
        sized = copy.copy(self)
        sized.graph = replace(graph, operands={**graph.operands, **certain})
        sized.stages = [stage.at(sized, size) for stage in self.stages]
        sized._idle = deque(maxlen=_MAX_IDLE_FRAMES)
        return sized

    def for_inputs(self, inputs: Mapping[str, Value]) -> Program:
        """Their sizes are among those listed."""
        if self._at_hinted:
            hints = self.graph.hints
            is_hinted = all(inputs[name].shape == hints[name] for name in self.graph.ranges)
            return self._at_hinted if is_hinted else self
        if not self._at_sizes:
            return self
        sizes = tuple(inputs[name].shape[axis] for name, axis, _ in self._listed)
        if sizes not in self._at_sizes:
            shapes = (f"{n} {format_shape(inputs[n].shape)}" for n in self.graph.ranges)
            raise InvalidInput(f"these listed sizes do not go together: {', '.join(shapes)}")
        return self._at_sizes[sizes]

    @cached_property
    def whole(self) -> Target:
        """The unsplit model on the host. It gives only the outputs that operations write."""
        graph = self._unsplit
        computed = tuple(name for name in dict.fromkeys(graph.outputs) if name in graph.producers)
        unsplit = replace(graph, outputs=computed, captured=())
        return self.target(self.system.host, unsplit)

    @property
    def size_bytes(self) -> int:
        """What it keeps once it has run: each step's copy of its weights, and a pool."""
        pools = sum(plan.pool.size for plan in self.plan.with_nested())
        targets = {stage.target for stage in self.all_stages()}
        return pools + sum(target.sub_model.constant_bytes for target in targets)

    def target(
        self,
        device: str,
        sub_model: Graph,
        check: Callable[[], None] | None = None,
        peak_bytes: int = 0,
    ) -> Target:
        driver, options = self.system.driver(device), self.context.prepare_options
        source = StepSource(
            driver, sub_model, options, self._owner, self.system.prepare_with, peak_bytes
        )
        return Target(source, self.settings, check)

    def nested(self, body: Graph, plan: Plan) -> Program:
        asks = self.support is not None
        return Program(self.context, plan, self.settings, ask_devices=asks, body_of=(self, body))

    def all_stages(self) -> list[Stage]:
        """Those that run on a device, in nested plans and at each listed size too."""
        stages = []
        for stage in (s for program in self._at_sizes.values() or [self] for s in program.stages):
            stages += [s for body in stage.bodies.values() for s in body.all_stages()]
            stages += [] if stage.bodies else [stage]
        return stages

    def take_frame(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_frame()

    def new_frame(self, own: Mapping[str, Value] | None = None) -> Frame:
        boundaries = [(stage.inputs, stage.outputs) for stage in self.stages]
        return Frame(self.plan.pool, self.graph, boundaries, own)

    def return_frame(self, frame: Frame) -> None:
        if not frame.retired:
            self._idle.append(frame)

    def steps_for(self, outputs: Sequence[str]) -> list[int]:
        """The steps that these outputs need, and those whose state must not miss a run."""
        needed = {stage.step.index for stage in self.stages if stage.has_variables}
        for step in reversed(self.plan.steps):
            if step.index in needed or not set(step.model_outputs).isdisjoint(outputs):
                needed.update(step.depends_on, [step.index])
        return sorted(needed)
