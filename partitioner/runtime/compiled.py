"""A model with its plan, ready to be called from any number of threads."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import (
    Callable,
    Collection,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Self, Unpack

from partitioner.driver import Value
from partitioner.errors import BadState, InvalidInput, NotRunnable
from partitioner.formats import Shapes, fits
from partitioner.lru import LruCache
from partitioner.plan import Plan
from partitioner.planning.refitting import refit
from partitioner.runtime.arguments import Request, RunKeywords, check_ranges
from partitioner.runtime.carried import initial_value
from partitioner.runtime.controller import Controller
from partitioner.runtime.decoding import TokenStream
from partitioner.runtime.devices.runtime import make_room_for_variant
from partitioner.runtime.execution import Execution
from partitioner.runtime.program import Program
from partitioner.runtime.report import Fallback, RunReport
from partitioner.runtime.report import RunResult as RunResult
from partitioner.runtime.repricing import priced_at, with_estimates_of
from partitioner.runtime.samples import seeded_inputs
from partitioner.runtime.scheduling.overlap import run_overlapped
from partitioner.runtime.scheduling.pipeline import in_order
from partitioner.runtime.session import Session
from partitioner.runtime.state_room import StateRoom
from partitioner.runtime.variables import Variables

Inputs = Mapping[str, Value]
Outputs = dict[str, Value]

_MAX_SHAPES_PRICED = 8


class PendingRun(Future[Outputs]):
    """Wait for it with `result()`, or `await` it."""

    def __await__(self) -> Generator[Any, None, Outputs]:
        return asyncio.wrap_future(self).__await__()


class CompiledModel:
    """Get one from `compile_model`."""

    def __init__(self, program: Program, fallbacks: Sequence[Fallback] = ()) -> None:
        self.context, self.plan, self.settings = program.context, program.plan, program.settings
        self.model, self.graph, self.system = self.context.model, program.graph, program.system
        # The devices that failed to prepare, and that the plan therefore avoids.
        self.fallbacks = tuple(fallbacks)
        self._program: Program | None = program
        self._variants: LruCache[Program] = LruCache(self.settings.max_shape_variants)
        # By the inputs' shapes. Empty where the steps cannot be priced at them.
        self._priced: LruCache[list[Plan]] = LruCache(_MAX_SHAPES_PRICED)
        self._lock = threading.Lock()
        self._rooms: weakref.WeakSet[StateRoom] = weakref.WeakSet()
        self._opening = threading.Lock()
        # Two sets, so that runs never fill the threads that their own steps wait for. Neither
        # starts a thread before it has work.
        self._step_threads = ThreadPoolExecutor(8 * len(self.system.drivers), "hetplan-device")
        # State makes the order of runs matter.
        self._variables = Variables() if program.has_variables else None
        self._run_threads = ThreadPoolExecutor(1 if self._variables else None, "hetplan-run")
        # The inputs whose shapes the plan fixed more narrowly than the model does.
        self._narrowed = [
            (name, self.graph.operands[name].shape)
            for name in self.graph.inputs
            if self.graph.operands[name].shape != self.model.operands[name].shape
        ]

    def run(self, inputs: Inputs, **keywords: Unpack[RunKeywords]) -> Outputs:
        """The outputs by name. They are the caller's to keep."""
        return self._run(Request(self.model, inputs, **keywords))[0]

    def execute(self, inputs: Inputs, **keywords: Unpack[RunKeywords]) -> RunResult:
        """Like `run`, with a report of each step's measured time and of every fallback."""
        outputs, execution = self._run(Request(self.model, inputs, **keywords))
        return RunResult(outputs, execution.report(outputs))

    def repriced(self, report: RunReport) -> RunReport:
        """With estimates for the shapes that ran, where the plan only assumed a size.

        A new shape takes about as long as loading the model. Check `estimated_shapes` afterwards:
        a report that cannot be priced again comes back as it is.
        """
        shapes = report.input_shapes
        if shapes == report.estimated_shapes:
            return report
        key = tuple(shapes.items())
        if (priced := self._priced.get(key)) is None:
            shaped = {name: SimpleNamespace(shape=shape) for name, shape in shapes.items()}
            plan = priced_at(self._program_for(shaped), shapes)
            priced = self._priced.put(key, [plan] if plan else [])
        return with_estimates_of(report, priced[0]) if priced else report

    def run_async(self, inputs: Inputs, **keywords: Unpack[RunKeywords]) -> PendingRun:
        """Start a run on a copy of the inputs, and return at once."""
        request, pending = self._own_request(inputs, **keywords), PendingRun()

        def work() -> None:
            if pending.set_running_or_notify_cancel():
                try:
                    pending.set_result(self._run(request)[0])
                except BaseException as error:
                    pending.set_exception(error)

        self._run_threads.submit(work)
        return pending

    def stream(
        self,
        requests: Iterable[Inputs],
        *,
        depth: int | None = None,
        outputs: Sequence[str] | None = None,
        nhwc: Sequence[str] | bool = False,
    ) -> Iterator[Outputs]:
        """Pipeline requests through the devices, and yield their outputs in order.

        No more than `depth` requests, by default two for each device in the plan, are taken ahead
        of the consumer. A request that fails raises in its turn, and ends the stream.
        """
        if depth is None:
            depth = 2 * max(1, len({step.device for step in self.plan.steps}))
        if depth < 1:
            raise InvalidInput(f"the depth of a stream must be 1 or more: {depth}")
        depth = 1 if self._variables else depth
        jobs: Iterable[Callable[[], tuple[Outputs, Execution]]] = (
            partial(self._run, self._own_request(inputs, outputs=outputs, nhwc=nhwc), True)
            for inputs in requests
        )
        return (result[0] for result in in_order(jobs, depth))

    def controller(self, inputs: Inputs, **keywords: Unpack[RunKeywords]) -> Controller:
        """Begin an execution on a copy of the inputs, with nothing run yet."""
        request = self._own_request(inputs, **keywords)
        return Controller(self._begin(request, self._variables_for(request)), request)

    def session(self) -> Session:
        """For runs that carry state: the plan's `state`, and a TFLite model's variables."""
        with self._opening:
            return Session(self)

    def generate(
        self,
        prompt: Sequence[int],
        *,
        max_tokens: int | None = None,
        stop_tokens: Collection[int] = (),
    ) -> TokenStream:
        """Decode greedily, in a session of its own, until the context is full at the latest.

        For a model planned with a `context`. A stop token ends it, and is left out.
        """
        return TokenStream(self, prompt, max_tokens, stop_tokens)

    def reset_state(self) -> None:
        """Put a TFLite model's variables back to their initial values, for the next run."""
        if self._variables:
            self._variables = Variables()

    def sample_inputs(self, seed: int = 0) -> dict[str, Value]:
        """Random ones of the planned shapes, for a first try or a benchmark."""
        return seeded_inputs(self.graph, seed)

    def with_initial_state(self, inputs: Inputs) -> Inputs:
        """For a run outside a session: state that is left out is as in a session's first run."""
        known = inputs.keys() | self.model.defaults.keys()
        missing = [link for link in self.graph.state if link.input not in known]
        if not missing:
            return inputs
        given = tuple(name for name in self.model.inputs if all(name != m.input for m in missing))
        checked = Request(replace(self.model, inputs=given), inputs).inputs
        return checked | {link.input: initial_value(self.graph, link, checked) for link in missing}

    def close(self) -> None:
        """Let go of prepared steps and pools, once the runs in progress have ended."""
        self._run_threads.shutdown()
        with self._lock:
            self._program = self._variables = None
            self._variants.keep_newest(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_request(self, inputs: Inputs, **keywords: Unpack[RunKeywords]) -> Request:
        self._planned_program()
        request = Request(self.model, inputs, **keywords)
        request.own_inputs()
        return request

    def _run(self, request: Request, queued: bool = False) -> tuple[Outputs, Execution]:
        if (variables := self._variables_for(request)) is None:
            return self._answer(self._begin(request), request, queued)
        with variables.lock:
            return self._answer(self._begin(request, variables), request, queued)

    def _variables_for(self, request: Request) -> Variables | None:
        return Variables() if self._variables and request.fresh_state else self._variables

    def _answer(
        self, execution: Execution, request: Request, queued: bool
    ) -> tuple[Outputs, Execution]:
        program = execution.program
        steps = (
            program.steps_for(request.outputs) if request.partial else range(len(program.stages))
        )
        deliver = partial(request.deliver, execution.output)
        return self._complete(execution, steps, deliver, queued), execution

    def _complete(
        self,
        execution: Execution,
        steps: Sequence[int],
        deliver: Callable[[], Outputs],
        queued: bool = False,
    ) -> Outputs:
        try:
            if not queued and execution.program.plan.objective == "makespan":
                run_overlapped(execution, set(steps), self._step_threads)
            else:
                execution.run_steps(steps, queued)
            outputs = deliver()
        except BaseException as error:
            execution.finish({}, error)
            raise
        execution.finish(outputs)
        return outputs

    def _begin(self, request: Request, variables: Variables | None = None) -> Execution:
        program = self._program_for(request.inputs)
        buffers = request.direct_buffers(program.graph)
        return self._begin_on(program, request.inputs, buffers, variables)

    def _begin_on(
        self,
        program: Program,
        inputs: Inputs,
        buffers: Inputs,
        variables: Variables | None,
        in_place: Collection[str] = (),
    ) -> Execution:
        if not program.plan.runnable:
            raise NotRunnable(
                f"the model can be planned but not run: {program.plan.not_runnable_reason}"
            )
        turn = variables.next_turn(program) if variables else None
        return Execution(program, inputs, buffers, self.fallbacks, turn=turn, in_place=in_place)

    def _planned_program(self) -> Program:
        program = self._program
        if program is None:
            raise BadState("the compiled model is closed")
        return program

    def _program_for(self, inputs: Inputs) -> Program:
        planned = self._planned_program()
        check_ranges(self.graph, inputs)
        for name, shape in self._narrowed:
            if inputs[name].shape != shape and not fits(shape, inputs[name].shape):
                return self._variant_for(inputs).for_inputs(inputs)
        return planned.for_inputs(inputs)

    def _variant_for(self, inputs: Inputs) -> Program:
        # What the plan left unbound stays unbound, so that one variant serves all such sizes.
        shapes = self.graph.input_shapes
        for name, shape in self._narrowed:
            actual, planned = inputs[name].shape, shapes[name] or ()
            if shape and len(shape) == len(actual):
                dims = zip(shape, planned, actual, strict=True)
                actual = tuple(size if isinstance(dim, int) else free for dim, free, size in dims)
            shapes[name] = actual
        key = tuple(shapes.values())
        return self._variants.get(key) or self._variant(key, shapes)

    def _variant(self, key: Hashable, shapes: Shapes) -> Program:
        # Built outside the lock, which runs at other shapes need. Steps are prepared later, once.
        context, plan = refit(self.plan, self.graph, self.context.at_shapes(shapes).unconstrained())
        variant = Program(context, plan, self.settings, ask_devices=True)
        with self._lock:
            if raced := self._variants.get(key):
                return raced
            make_room_for_variant(self.settings.runtime, self._variants, variant.size_bytes)
            return self._variants.put(key, variant, variant.size_bytes)


def program_for(compiled: CompiledModel, inputs: Inputs) -> Program:
    """The plan and the graph that these inputs, which have been checked, would run on."""
    return compiled._program_for(inputs)
