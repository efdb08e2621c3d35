"""What a model's variables hold between runs. It lies in prepared steps that nobody else has."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from partitioner.driver import Run
from partitioner.errors import BadState, DeviceFailed
from partitioner.runtime.program import Program, Stage
from partitioner.runtime.target import Target


@dataclass
class _StepWithState:
    target: Target
    # How many runs its state has come through. None from the start of one until its end.
    runs: int | None = 0
    last_turn: Turn | None = None
    # Why it moved to the host, where it then stays.
    moved_because: str | None = None


class Variables:
    """Every step must see every run, once and in order. If not, that is an error until a reset."""

    def __init__(self, reset: str = "reset_state()") -> None:
        self._start_again = f"call {reset} to start again"
        # Held throughout a run, unless a controller steps through it.
        self.lock = threading.RLock()
        self._steps: dict[int, _StepWithState] = {}
        self._shapes: object = None

    def next_turn(self, program: Program) -> Turn:
        with self.lock:
            if self._shapes is None:
                self._shapes = program.plan.model.shapes
                stages = (stage for stage in program.stages if stage.has_variables)
                self._steps = {
                    stage.step.index: _StepWithState(stage.take_target()) for stage in stages
                }
            if self._shapes != program.plan.model.shapes:
                raise BadState(
                    f"the model's state belongs to inputs of other shapes; {self._start_again}"
                )
            counts = {held.runs for held in self._steps.values()}
            if len(counts) > 1 or None in counts:
                raise BadState(
                    f"an earlier run stopped part of the way, and left the model's state half "
                    f"changed; {self._start_again}"
                )
            return Turn(self._steps, next(iter(counts), 0) or 0, self._start_again)


class Turn:
    """One run's use of the state. Each `bind` must be followed by `done`, if the step succeeds."""

    def __init__(self, steps: dict[int, _StepWithState], number: int, start_again: str) -> None:
        self._steps, self._number, self._start_again = steps, number, start_again

    def has_moved(self, stage: Stage) -> bool:
        return stage.has_variables and self._steps[stage.step.index].moved_because is not None

    def bind(self, stage: Stage) -> tuple[Target, Run]:
        held = self._due(stage)
        if held.moved_because:
            raise DeviceFailed(held.moved_because)
        return held.target, self._enter(held)

    def bind_on_host(self, stage: Stage, cause: str) -> Run:
        """State cannot be read out of a device, so the host takes over only before there is any."""
        held = self._steps[stage.step.index]
        if held.last_turn is self:
            if self._number:
                raise DeviceFailed(
                    f"step {stage.step.index} cannot be redone on the host ({cause}): its state "
                    f"from earlier runs is on {held.target.driver.name}; {self._start_again}"
                )
            held.target, held.moved_because = stage.on_host.twin(), cause
            return self._enter(held)
        return self._enter(self._due(stage))

    def done(self, stage: Stage) -> None:
        self._steps[stage.step.index].runs = self._number + 1

    def _due(self, stage: Stage) -> _StepWithState:
        held = self._steps[stage.step.index]
        if held.runs != self._number:
            raise BadState("another run has changed the model's state since this one began")
        return held

    def _enter(self, held: _StepWithState) -> Run:
        held.runs, held.last_turn = None, self
        return held.target.bind()
