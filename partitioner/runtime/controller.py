"""Steps through a plan at the caller's pace."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from typing import Literal, Self

from partitioner.driver import Value
from partitioner.errors import BadState, InvalidInput, NotFound, NotRunnable, suggest
from partitioner.plan import Plan
from partitioner.runtime.arguments import Request
from partitioner.runtime.execution import Execution, NeedsWholeModel
from partitioner.runtime.report import RunReport, StepReport

State = Literal["ready", "running", "done", "failed", "closed"]


class Controller:
    """Owns one pool until it is closed. Get one from `CompiledModel.controller`."""

    def __init__(self, execution: Execution, request: Request) -> None:
        self._execution, self._request = execution, request
        self._lock = threading.Lock()
        self._last: int | None = None
        self._error: BaseException | None = None
        self._ran_whole_model = False
        self._state: State = "ready" if self.plan.steps else "done"

    @property
    def plan(self) -> Plan:
        """The plan being run: the compiled one, fitted to the inputs' shapes."""
        return self._execution.program.plan

    @property
    def state(self) -> State:
        return self._state

    @property
    def done(self) -> bool:
        return self._state == "done"

    @property
    def next_step(self) -> int | None:
        """The index of the step that `next` would run."""
        if self._state not in ("ready", "running"):
            return None
        return 0 if self._last is None else self._last + 1

    def next(self) -> StepReport:
        """Run one step. If its device fails, the host redoes it, unless fallback is off."""
        with self._lock:
            index = self.next_step
            if index is None:
                raise BadState(f"there is no next step: {self._why_stopped()}")
            if self._last is not None:
                for name in self._execution.program.stages[self._last].last_reads:
                    del self._execution.values[name]
            self._last = index
            return self._attempt(index, lambda: self._execution.run_step(index))

    @property
    def error(self) -> BaseException | None:
        """Why the last step failed."""
        return self._error

    @property
    def failed_step(self) -> int | None:
        return self._last if self._state == "failed" else None

    @property
    def why_no_fallback(self) -> str | None:
        """None if `fallback` has work to give to the host."""
        if refusal := self._refusal_to_fall_back():
            return str(refusal)
        return f"step {self._last} has run on the host already" if self._host_did_last() else None

    @property
    def can_fall_back(self) -> bool:
        return self.why_no_fallback is None

    def fallback(self) -> StepReport:
        """Redo the last step on the host, whether it failed or not.

        One that the host has done already stays as it is. A refusal changes nothing.
        """
        with self._lock:
            if refusal := self._refusal_to_fall_back():
                failure = f". Step {self._last} failed: {self._error}" if self._error else ""
                raise type(refusal)(f"{refusal}{failure}")
            index = self._last
            assert index is not None
            if self._host_did_last():
                return self._execution.step_report(index)
            cause = str(self._error) if self._error else "requested by the caller"
            return self._attempt(index, lambda: self._execution.redo_on_host(index, cause))

    @property
    def outputs(self) -> dict[str, Value]:
        """The model's outputs, once done. They are the caller's to keep."""
        with self._lock:
            if self._state != "done":
                raise BadState(f"there are no outputs: {self._why_stopped()}")
            return self._request.deliver(self._output)

    @property
    def report(self) -> RunReport:
        """The steps so far. Its `wall_us` includes the time between them."""
        with self._lock:
            return self._execution.report(self._computed_outputs())

    def live_temporaries(self) -> list[str]:
        """What the last step read or wrote, and what later steps will read."""
        if self._last is None or self._ran_whole_model or self._state == "closed":
            return []
        written = self._last + (self._state != "failed")
        wanted = {name for step in self.plan.steps[self._last :] for name in step.temps_as_inputs}
        return [
            n for step in self.plan.steps[:written] for n in step.temps_as_outputs if n in wanted
        ]

    def read(self, name: str) -> Value:
        """A copy of a live temporary."""
        with self._lock:
            live = self.live_temporaries()
            if name in live:
                return copy.deepcopy(self._execution.values[name])
            if any(name in step.temps_as_outputs for step in self.plan.steps):
                raise BadState(f"the temporary {name!r} is not live now")
            raise NotFound(f"no temporary {name!r} crosses steps{suggest(name, live)}")

    def close(self) -> None:
        with self._lock:
            if self._state != "closed":
                outputs = self._computed_outputs()
                self._state = "closed"
                self._execution.finish(outputs, self._error)

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attempt(self, index: int, work: Callable[[], None]) -> StepReport:
        try:
            try:
                work()
            except NeedsWholeModel as failure:
                self._ran_whole_model = True
                self._execution.run_whole_model(failure)
        except BaseException as error:
            self._state, self._error = "failed", error
            raise
        finished = self._ran_whole_model or index == len(self.plan.steps) - 1
        self._state, self._error = "done" if finished else "running", None
        return self._execution.step_report(index)

    def _refusal_to_fall_back(self) -> BadState | NotRunnable | None:
        if self._state == "closed":
            return BadState("cannot fall back: the controller is closed")
        if self._last is None:
            return BadState("there is no step to redo yet: call next first")
        if isinstance(self._error, InvalidInput):
            return BadState("the inputs are at fault, so the host would fail too")
        if self._ran_whole_model:
            return BadState("there is no step to redo: the whole model has gone to the host")
        if op := self._execution.program.stages[self._last].vendor_operation:
            return NotRunnable(
                f"step {self._last} has no fallback: {op.name!r} is a vendor operation"
            )
        return None

    def _host_did_last(self) -> bool:
        """With no help from another device in a nested plan."""
        if self._last is None or self._state == "failed":
            return False
        cause = self._execution.step_report(self._last).cause
        used = self._execution.drivers_of(self._last, cause)
        return used.keys() == {self._execution.program.system.host}

    def _output(self, name: str) -> Value:
        # A later `fallback` must not compute from what the caller has done to it since.
        last_reads = self.plan.steps[-1].outputs_as_inputs if self.plan.steps else ()
        value = self._execution.output(name)
        return copy.deepcopy(value) if name in last_reads else value

    def _computed_outputs(self) -> dict[str, Value]:
        names = self._request.outputs if self._state == "done" else ()
        return {name: self._execution.value(name) for name in names}

    def _why_stopped(self) -> str:
        if self._state == "failed":
            advice = (
                "; fallback redoes it on the host" if self.can_fall_back else f": {self._error}"
            )
            return f"step {self._last} failed{advice}"
        return {"done": "all steps have run", "closed": "the controller is closed"}.get(
            self._state, "steps remain; call next until done"
        )
