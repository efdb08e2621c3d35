"""One pass through a program: runs steps, and turns to the host when they fail."""

from __future__ import annotations

import copy
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from time import perf_counter_ns

import numpy as np

from partitioner.driver import DeviceBuffer, Driver, Run, Value, on_host
from partitioner.errors import (
    DeviceFailed,
    HetplanError,
    NotRunnable,
    OutOfMemory,
    UserError,
    describe,
)
from partitioner.formats import format_of
from partitioner.graph import Operand, format_shape
from partitioner.graph.dtypes import Array, dtype_of
from partitioner.runtime.frame import Call, Frame
from partitioner.runtime.program import Program, Stage
from partitioner.runtime.report import Fallback, RunReport, StepReport
from partitioner.runtime.target import Target
from partitioner.runtime.variables import Turn

_log = logging.getLogger("hetplan")
_run_numbers = itertools.count(1)

# Start and end in nanoseconds, and the cause if the host ran it instead.
_Timing = tuple[int, int, str | None]


class NeedsWholeModel(Exception):
    """A step failed on the host too."""

    def __init__(self, stage: Stage, cause: str) -> None:
        super().__init__(cause)
        self.step, self.cause = stage.step, cause


class Execution:
    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Value],
        buffers: Mapping[str, Value] | None = None,
        fallbacks: Sequence[Fallback] = (),
        *,
        nested: bool = False,
        turn: Turn | None = None,
        in_place: Collection[str] = (),
        frame: Frame | None = None,
    ) -> None:
        """`buffers` are arrays of the right shape for the steps to write model outputs into.

        Those of the outputs `in_place` are among the inputs too.
        """
        self.program, self._turn, self._in_place = program, turn, in_place
        self.fallbacks = list(fallbacks)
        self.started_ns = perf_counter_ns()
        self._inputs, self._buffers = inputs, buffers or {}
        self._frame = frame or program.take_frame()
        self.values: dict[str, Value] = {**self._frame.views, **inputs}
        self.timings: dict[int, _Timing] = {}
        # By step: the drivers that have run its nested steps, by name.
        self._within: dict[int, dict[str, Driver]] = {}
        self._observers = () if nested else program.settings.observers
        self._timeout_s = program.settings.step_timeout_s
        self._number = next(_run_numbers)
        self._notify("run_started", program.plan)

    def run_steps(self, indexes: Sequence[int], queued: bool = False) -> None:
        """One after another, and the whole model on the host if it comes to that.

        Executions that are `queued` take turns on each device.
        """
        stages = self.program.stages
        try:
            for index in indexes:
                if queued:
                    with stages[index].target.device.queue:
                        self.run_step(index)
                else:
                    self.run_step(index)
                for name in stages[index].last_reads:
                    del self.values[name]
        except NeedsWholeModel as failure:
            self.run_whole_model(failure)

    def run_step(self, index: int) -> None:
        stage, call = self.program.stages[index], self._frame.calls[index]
        if self._observers:
            self._notify("step_started", index, stage.step.device)
        start = perf_counter_ns()
        try:
            # The usual case comes first and is kept short: it is all that a small step costs.
            if call.run and self._timeout_s is None:
                inputs = call.inputs or [self.values[name] for name in stage.inputs]
                outputs = call.outputs or self._destinations(stage)
                results = call.run(inputs, outputs)
                if results is not call.outputs:
                    self._keep(stage, outputs, results)
            else:
                self._run_slow_path(stage, call)
        except Exception as error:
            self._step_stopped(index, (start, perf_counter_ns(), None), error)
            self._recover(stage, error)
            return
        self.timings[index] = timing = (start, perf_counter_ns(), None)
        if self._observers:
            self._step_stopped(index, timing, None)

    def redo_on_host(self, index: int, cause: str) -> None:
        """Safe at any time before the next step, whose outputs may take its inputs' bytes."""
        stage, host = self.program.stages[index], self.program.system.host
        turn = self._turn if stage.has_variables else None
        with_state = turn.bind_on_host(stage, cause) if turn else None
        self._notify("step_started", index, host)
        start = perf_counter_ns()
        try:
            run = with_state or stage.on_host.bind()
            start = perf_counter_ns()
            inputs = [on_host(self.values[name]) for name in stage.inputs]
            outputs = self._host_destinations(stage)
            self._keep(stage, outputs, run(inputs, outputs))
            if turn:
                turn.done(stage)
        except Exception as error:
            self._step_stopped(index, (start, perf_counter_ns(), cause), error)
            raise NeedsWholeModel(stage, f"{cause}; then on {host}: {describe(error)}") from error
        self.timings[index] = (start, perf_counter_ns(), cause)
        self.fallbacks.append(Fallback(stage.step.device, "step", cause, index))
        self._step_stopped(index, self.timings[index], None)

    def run_whole_model(self, failure: NeedsWholeModel) -> None:
        step, whole = failure.step, self.program.whole
        story = f"step {step.index} failed on {step.device}: {failure.cause}"
        if any(stage.vendor_operation for stage in self.program.stages):
            raise DeviceFailed(story) from failure
        if self._turn:  # the unsplit model has none of the state
            cause = failure.__cause__
            raise (type(cause) if isinstance(cause, UserError) else DeviceFailed)(
                story
            ) from failure
        start = perf_counter_ns()
        names = whole.sub_model.outputs
        try:
            results = whole.run([on_host(self._inputs[name]) for name in whole.sub_model.inputs])
        except Exception as error:
            # A kernel that rejects the unsplit model's values says more than the failures before.
            if isinstance(error, HetplanError) and not isinstance(error, DeviceFailed):
                raise type(error)(f"the model cannot run on these inputs: {error}") from error
            if isinstance(error.__cause__, UserError):
                raise NotRunnable(f"the host cannot run the model: {error.__cause__}") from error
            raise DeviceFailed(f"{story}; the whole model failed too: {describe(error)}") from error
        self.values = {**self._inputs, **dict(zip(names, results, strict=True))}
        self.timings[step.index] = (start, perf_counter_ns(), failure.cause)
        self.fallbacks.append(Fallback(step.device, "model", failure.cause, step.index))

    def output(self, name: str) -> Value:
        """A model output that is the caller's to keep, even if it is an input or a constant."""
        if name in self.program.graph.producers:
            return self.values[name]
        return copy.deepcopy(self.value(name))

    def value(self, name: str) -> Value:
        data = self.program.graph.operands[name].data
        return data.array() if data else self.values[name]

    def step_report(self, index: int, timing: _Timing | None = None) -> StepReport:
        start, end, cause = timing or self.timings[index]
        stage = self.program.stages[index]
        simulated = sorted(n for n, each in self.drivers_of(index, cause).items() if each.simulated)
        return StepReport(
            index=index,
            device=(stage.target if cause is None else stage.on_host).driver.name,
            wall_us=(end - start) / 1000,
            fell_back=cause is not None,
            cause=cause,
            planned_device=stage.step.device,
            simulated=bool(simulated),
            estimated_us=stage.step.estimate.time_us,
            started_us=(start - self.started_ns) / 1000,
            simulated_devices=tuple(simulated),
        )

    def drivers_of(self, index: int, cause: str | None) -> dict[str, Driver]:
        """Those that did the step's work, by name. With a `cause`, the host redid it alone."""
        stage = self.program.stages[index]
        if cause is not None:
            return {stage.on_host.driver.name: stage.on_host.driver}
        return {stage.target.driver.name: stage.target.driver, **self._within.get(index, {})}

    def report(self, outputs: Mapping[str, Value]) -> RunReport:
        wall_us = (perf_counter_ns() - self.started_ns) / 1000
        operands = self.program.context.graph.operands
        shapes = {n: v.shape for n, v in self._inputs.items() if hasattr(v, "shape")}
        return RunReport(
            plan=self.program.plan,
            steps=[self.step_report(index) for index in sorted(self.timings)],
            fallbacks=list(self.fallbacks),
            output_shapes={name: getattr(value, "shape", None) for name, value in outputs.items()},
            wall_us=wall_us,
            started_us=self.started_ns / 1000,
            input_shapes=shapes,
            estimated_shapes={name: operands[name].estimated_shape for name in shapes},
        )

    def finish(self, outputs: Mapping[str, Value], error: BaseException | None = None) -> None:
        """Give the pool back. Call it once."""
        if self._observers:
            self._notify("run_stopped", self.report(outputs), error)
        self.values = {}
        # After an interrupt, another thread may still be in a step.
        if error is None or isinstance(error, Exception):
            self.program.return_frame(self._frame)

    def _run_slow_path(self, stage: Stage, call: Call) -> None:
        """A nested plan, a step's first run on this pool, or a step under a time-out."""
        if stage.control is not None:
            self._call(stage, lambda _inputs, _outputs: self._run_nested(stage))
            return
        if self._turn and stage.has_variables:
            self._call_on_device(stage, call, *self._turn.bind(stage))
            self._turn.done(stage)
            return
        if not stage.outputs:  # a priced description's idle operations, or a lone CALL_ONCE
            return
        if call.run is None:
            call.run = stage.target.bind()
        self._call_on_device(stage, call, stage.target, call.run)

    def _call(self, stage: Stage, run: Run) -> None:
        outputs = self._destinations(stage)
        self._keep(stage, outputs, run([self.values[name] for name in stage.inputs], outputs))

    def _call_on_device(self, stage: Stage, call: Call, target: Target, run: Run) -> None:
        frame, seconds = self._frame, self._timeout_s
        if seconds is None or stage.step.device == self.program.system.host:
            self._call(stage, run)
            return
        target.reload()
        inputs = [self.values[name] for name in stage.inputs]
        # The device writes to arrays of its own, which a late write cannot harm.
        staged = [kind and np.empty(*kind) for kind in stage.output_types]

        def work(keep_prepared: object = target) -> Sequence[Value]:
            return run(inputs, staged)

        def abandon() -> None:
            frame.retired, call.run = True, None

        results = target.device.watchdog.within(seconds, work, abandon)
        self._keep(stage, self._host_destinations(stage), results)

    def _run_nested(self, stage: Stage) -> list[Value]:
        op = stage.control
        assert op is not None
        used = self._within[stage.step.index] = {}

        def run_body(attribute: str, inputs: Mapping[str, Value]) -> list[Value]:
            body = stage.bodies[attribute]
            inner = Execution(body, inputs, nested=True)
            try:
                inner.run_steps(range(len(body.stages)))
                return [inner.output(name) for name in body.graph.outputs]
            finally:
                for index, (_, _, cause) in inner.timings.items():
                    used.update(inner.drivers_of(index, cause))
                for event in inner.fallbacks:
                    named = replace(event, within=event.within or op.name)
                    if named not in self.fallbacks:  # a Loop would repeat it on every trip
                        self.fallbacks.append(named)
                inner.finish({})

        results = format_of(self.program.graph).run_control_flow(op, self.value, run_body)
        # A Loop of no trips hands its inputs on, and those may lie in the pool.
        return [copy.deepcopy(results[name]) for name in stage.outputs]

    def _host_destinations(self, stage: Stage) -> list[Array | None]:
        return [
            None if name in self._in_place or isinstance(each, DeviceBuffer) else each
            for name, each in zip(stage.outputs, self._destinations(stage), strict=True)
        ]

    def _destinations(self, stage: Stage) -> list[Array | None]:
        views, buffers = self._frame.views, self._buffers
        try:
            return [
                views[name]
                if name in views
                else buffers[name]
                if name in buffers
                else kind and np.empty(*kind)
                for name, kind in zip(stage.outputs, stage.output_types, strict=True)
            ]
        except (MemoryError, ValueError) as cause:
            raise OutOfMemory(f"cannot allocate the outputs of step {stage.step.index}") from cause

    def _keep(
        self, stage: Stage, destinations: Sequence[Array | None], results: Sequence[Value]
    ) -> None:
        for name, destination, result in zip(stage.outputs, destinations, results, strict=True):
            if destination is None or result is not destination:
                result = _checked(self.program.graph.operands[name], result)
                if destination is None:
                    destination = self._hinted_slot(name, result)
                if destination is not None:
                    np.copyto(destination, result)
            self.values[name] = result if destination is None else destination
        for name in stage.state_read_later:
            self.values[name] = on_host(self.values[name])

    def _hinted_slot(self, name: str, value: Array) -> Array | None:
        span = self._frame.hinted.get(name)
        if span is None or value.nbytes > span.nbytes:
            return None
        return span[: value.nbytes].view(value.dtype).reshape(value.shape)

    def _recover(self, stage: Stage, error: Exception) -> None:
        step, cause = stage.step, describe(error)
        may_fall_back = self.program.settings.fallback or (
            self._turn and self._turn.has_moved(stage)
        )
        # It may have written anything. Under a time-out, a device writes to arrays of its own.
        spoils_state = (
            self._frame.calls[step.index].run is not None
            and (self._timeout_s is None or step.device == self.program.system.host)
            and any(name in self._in_place for name in stage.outputs)
        )
        if not may_fall_back or spoils_state or stage.vendor_operation is not None:
            if isinstance(error, HetplanError) and not isinstance(error, DeviceFailed):
                raise type(error)(f"step {step.index} on {step.device}: {cause}") from error
            why = (
                "a vendor operation has no fallback"
                if stage.vendor_operation
                else "it was updating state in place"
                if spoils_state
                else "fallback is off"
            )
            raise DeviceFailed(
                f"step {step.index} failed on {step.device} ({why}): {cause}"
            ) from error
        self.redo_on_host(step.index, cause)

    def _step_stopped(self, index: int, timing: _Timing, error: BaseException | None) -> None:
        if self._observers:
            self._notify("step_stopped", self.step_report(index, timing), error)

    def _notify(self, event: str, *arguments: object) -> None:
        for observer in self._observers:
            try:
                getattr(observer, event)(self._number, *arguments)
            except Exception:
                _log.exception("an observer failed in %s", event)


def _checked(operand: Operand, value: Value) -> Value:
    """Later steps bind it by address, so a driver's mistake must stop here."""
    if operand.kind != "tensor" or operand.dtype is None:
        return value
    array = np.asarray(value, order="C")
    if dtype_of(array) != operand.dtype or operand.static_shape not in (None, array.shape):
        raise DeviceFailed(
            f"it gave {operand.name!r} as {dtype_of(array)} {format_shape(array.shape)}, not "
            f"{operand.dtype} {format_shape(operand.shape)}"
        )
    return array
