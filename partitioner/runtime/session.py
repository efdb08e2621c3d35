"""Runs of one compiled model that carry state from each to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self, Unpack

import numpy as np

from partitioner.driver import Value, on_host
from partitioner.errors import BadState, InvalidInput, describe
from partitioner.graph.dtypes import Array
from partitioner.runtime.arguments import Request, RunKeywords, shaped_input
from partitioner.runtime.carried import Carried, initial_value
from partitioner.runtime.execution import Execution
from partitioner.runtime.frame import Frame
from partitioner.runtime.program import Program
from partitioner.runtime.report import Fallback, RunResult
from partitioner.runtime.state_room import StateRoom
from partitioner.runtime.variables import Variables

if TYPE_CHECKING:
    from partitioner.runtime.compiled import CompiledModel

_MAX_FALLBACKS_KEPT = 1000


class _Repeat(NamedTuple):
    inputs: Mapping[str, Array]
    # With the state.
    values: Mapping[str, Value]
    program: Program
    frame: Frame


class Session:
    """Owns its state, and shares all else with its compiled model's other sessions.

    Get one from `CompiledModel.session`. Its runs take turns.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled, links = compiled, compiled.graph.state
        self._carried = {link.input: Carried(link) for link in links}
        self._by_output = {each.output: each for each in self._carried.values()}
        model = compiled.model
        given = tuple(name for name in model.inputs if name not in self._carried)
        self._model = replace(model, inputs=given)
        self._results = [n for n in model.outputs if n not in self._by_output] or model.outputs
        self._variables = self._new_variables()
        self._lock = threading.Lock()
        self._ended: str | None = None
        self._repeat: _Repeat | None = None
        self._runs = 0
        self._fallbacks = dict.fromkeys(compiled.fallbacks)
        others = any(room.close.alive for room in compiled._rooms)
        self._room = StateRoom(compiled._planned_program(), copies_steps=others)
        compiled._rooms.add(self._room)

    @property
    def runs(self) -> int:
        """How many have succeeded since it was opened or reset."""
        return self._runs

    @property
    def fallbacks(self) -> list[Fallback]:
        """Each that its runs have taken, once."""
        return list(self._fallbacks)

    @property
    def state(self) -> dict[str, Array]:
        """A copy, by input. It is empty before the first run, and leaves out TFLite's variables."""
        with self._lock:
            self._check_usable()
            held = (each for each in self._carried.values() if each.value is not None)
            return {each.input: np.array(on_host(each.value)) for each in held}

    def run(self, inputs: Mapping[str, Value], **keywords: Unpack[RunKeywords]) -> dict[str, Value]:
        """The outputs, less the state unless `outputs` asks. State in `inputs` replaces its own."""
        with self._lock:
            return self._run(inputs, keywords)[0]

    def execute(self, inputs: Mapping[str, Value], **keywords: Unpack[RunKeywords]) -> RunResult:
        """Like `run`, with a report."""
        with self._lock:
            outputs, execution = self._run(inputs, keywords)
            return RunResult(outputs, execution.report(outputs))

    def reset(self) -> None:
        """Back to the initial state, also after a failure has ended the session."""
        with self._lock:
            if not self._room.close.alive:
                raise BadState("the session is closed")
            self._forget()
            self._room.shrink()
            self._variables, self._ended, self._runs = self._new_variables(), None, 0

    def close(self) -> None:
        with self._lock:
            self._forget()
            self._room.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self, inputs: Mapping[str, Value], keywords: RunKeywords
    ) -> tuple[dict[str, Value], Execution]:
        self._check_usable()
        compiled, carried = self._compiled, self._carried.values()
        request, replaced = self._request(inputs, keywords)
        for link in compiled.graph.state:
            if link.input not in replaced and self._carried[link.input].value is None:
                replaced[link.input] = initial_value(compiled.graph, link, request.inputs)
        values = {**request.inputs, **{each.input: each.value for each in carried}, **replaced}
        # Whatever refuses the inputs does so before the state is touched.
        program = compiled._program_for(values)
        self._room.fit(values)
        self._repeat = None
        for name, value in replaced.items():
            self._carried[name].set(value)
        direct = request.direct_buffers(program.graph).items()
        buffers = {name: buffer for name, buffer in direct if name not in self._by_output}
        for each in carried:
            if (destination := each.destination(program)) is not None:
                buffers[each.output] = destination
            values[each.input] = each.value
        in_place = {each.output for each in carried if each.in_place}
        execution = compiled._begin_on(program, values, buffers, self._variables, in_place)
        new: dict[str, Value] = {}

        def deliver() -> dict[str, Value]:
            new.update({name: execution.output(name) for name in self._by_output})
            return request.deliver(
                lambda name: np.array(on_host(new[name])) if name in new else execution.output(name)
            )

        outputs = self._complete(execution, deliver, bool(in_place))
        self._commit(execution, new)
        return outputs, execution

    def _complete(
        self, execution: Execution, deliver: Callable[[], dict[str, Value]], in_place: bool
    ) -> dict[str, Value]:
        steps = range(len(execution.program.stages))
        try:
            outputs = self._compiled._complete(execution, steps, deliver)
        except BaseException as error:
            if in_place:
                self._ended = describe(error)
            raise
        self._runs += 1
        return outputs

    def _commit(self, execution: Execution, new: Mapping[str, Value]) -> None:
        # Until every tensor has moved on, an interrupt would leave some a run behind the others.
        self._ended, self._repeat = "it was interrupted", None
        for each in self._carried.values():
            each.commit(new[each.output])
        self._ended = None
        for event in execution.fallbacks:
            if len(self._fallbacks) < _MAX_FALLBACKS_KEPT:
                self._fallbacks[event] = None

    def _rerun(self, inputs: Mapping[str, Array], output: str) -> Value:
        """For a caller that writes into the same `inputs` each time, and keeps no result.

        A token's weights flush the processor's caches, after which checking and binding sixty
        tensors takes a tenth of its time. So where nothing moves, all of it is bound once.
        """
        with self._lock:
            repeat = self._repeat
            if repeat is None or repeat.inputs is not inputs:
                outputs, execution = self._run(inputs, {"outputs": [output]})
                self._repeat = self._repeatable(execution, inputs, output)
                return outputs[output]
            self._check_usable()
            self._compiled._planned_program()
            execution = Execution(
                repeat.program, repeat.values, in_place=self._by_output, frame=repeat.frame
            )
            values = self._complete(execution, lambda: execution.values, in_place=True)
            if execution.fallbacks:  # the host gives new arrays
                self._commit(execution, values)
            return values[output]

    def _repeatable(
        self, execution: Execution, inputs: Mapping[str, Array], output: str
    ) -> _Repeat | None:
        program, carried = execution.program, self._carried.values()
        array_type = program.graph.operands[output].array_type
        if (
            array_type is None
            or self._variables
            or program.settings.step_timeout_s
            or program.settings.observers
            or len(execution.fallbacks) > len(self._compiled.fallbacks)
            or any(stage.state_read_later for stage in program.stages)
            or not all(each.in_place and isinstance(each.value, np.ndarray) for each in carried)
        ):
            return None
        values = {**inputs, **{each.input: each.value for each in carried}}
        written = {each.output: each.value for each in carried} | {output: np.empty(*array_type)}
        return _Repeat(inputs, values, program, program.new_frame(values | written))

    def _request(
        self, inputs: Mapping[str, Value], keywords: RunKeywords
    ) -> tuple[Request, dict[str, Array]]:
        """With copies of the state that the caller gave."""
        if keywords.get("fresh_state"):
            raise InvalidInput("fresh_state is for runs outside a session; call reset() instead")
        if isinstance(inputs, Mapping) and not self._carried.keys().isdisjoint(inputs):
            state = {
                name: np.array(shaped_input(self._model.operands[name], value))
                for name, value in inputs.items()
                if name in self._carried
            }
            inputs = {name: value for name, value in inputs.items() if name not in state}
        else:
            state = {}
        if keywords.get("outputs") is None:
            keywords = {**keywords, "outputs": self._results}
        request = Request(self._model, inputs, **keywords)
        return request, state

    def _new_variables(self) -> Variables | None:
        return Variables("reset()") if self._compiled._planned_program().has_variables else None

    def _forget(self) -> None:
        self._variables = self._repeat = None
        for each in self._carried.values():
            each.set(None)

    def _check_usable(self) -> None:
        if not self._room.close.alive:
            raise BadState("the session is closed")
        if self._ended:
            raise BadState(
                f"an earlier run failed, and may have left the state half changed ({self._ended}); "
                "call reset() to start again"
            )
