"""What a step and a schedule cost. Every other sum of these terms is held to the two here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.plan import Estimate
from partitioner.plan.options import OBJECTIVES
from partitioner.planning.pool_layout import Crossing
from partitioner.planning.problem import MODEL_INPUT, Problem


class Step(NamedTuple):
    device: int
    # In a runnable order.
    units: Sequence[int]


Schedule = Sequence[Step]


class Cost(NamedTuple):
    time: float
    energy: float

    def under(self, objective: str) -> float:
        return self.energy if objective == "energy" else self.time


class StepCost(NamedTuple):
    launch_us: float
    transfer_us: float
    compute_us: float
    energy: float

    @property
    def time(self) -> float:
        return self.launch_us + self.transfer_us + self.compute_us


@dataclass(frozen=True, slots=True)
class PricedStep:
    device: int
    units: Sequence[int]
    # Tensors that enter and leave the step.
    inputs: Sequence[int]
    outputs: Sequence[int]
    depends_on: Sequence[int]
    launch_us: float
    transfer_us: float
    compute_us: float
    energy: float
    # When it starts if steps on different devices overlap.
    start_us: float

    @property
    def time_us(self) -> float:
        return self.launch_us + self.transfer_us + self.compute_us


@dataclass(frozen=True, slots=True)
class Priced:
    steps: Sequence[PricedStep]
    latency_us: float
    makespan_us: float
    period_us: float
    energy: float

    def cost(self, objective: str) -> float:
        figure: float = getattr(self, OBJECTIVES[objective])
        return figure

    @property
    def estimate(self) -> Estimate:
        return Estimate(**{figure: getattr(self, figure) for figure in OBJECTIVES.values()})


def step_cost(problem: Problem, device: int, units: Sequence[int], crossing_bytes: int) -> StepCost:
    """The step formula. `crossing_bytes` are those of all that enters and leaves the step."""
    terms = problem.devices[device]
    return StepCost(
        launch_us=terms.launch_us,
        transfer_us=crossing_bytes * terms.us_per_byte,
        compute_us=sum(problem.time[unit][device] for unit in units),
        energy=terms.overhead_us(crossing_bytes) + sum(problem.energy[u][device] for u in units),
    )


def price(problem: Problem, schedule: Schedule, nested: Mapping[int, Cost] | None = None) -> Priced:
    """A unit in `nested` has plans of its own: it is a host step that costs what they do."""
    producer, size = problem.producer, problem.tensor_bytes
    step_of = [0] * problem.unit_count
    for index, step in enumerate(schedule):
        for unit in step.units:
            step_of[unit] = index

    entering: list[dict[int, None]] = [{} for _ in schedule]
    crosses = list(problem.is_output)
    for index, step in enumerate(schedule):
        for unit in step.units:
            for tensor in problem.reads[unit]:
                if producer[tensor] == MODEL_INPUT or step_of[producer[tensor]] != index:
                    entering[index][tensor] = None
                    crosses[tensor] = True

    steps: list[PricedStep] = []
    ends: list[float] = []
    free_at = [0.0] * len(problem.devices)
    load = [0.0] * len(problem.devices)
    for (device, units), inputs in zip(schedule, entering, strict=True):
        outputs = [t for unit in units for t in problem.writes[unit] if crosses[t]]
        writers = sorted({step_of[producer[t]] for t in inputs if producer[t] != MODEL_INPUT})
        if nested and units[0] in nested:
            cost = StepCost(0.0, 0.0, *nested[units[0]])
        else:
            cost = step_cost(problem, device, units, sum(size[t] for t in (*inputs, *outputs)))
        start_us = max([free_at[device], *(ends[writer] for writer in writers)])
        steps.append(PricedStep(device, units, list(inputs), outputs, writers, *cost, start_us))
        free_at[device] = start_us + cost.time
        ends.append(free_at[device])
        load[device] += cost.time
    return Priced(
        steps=steps,
        latency_us=sum(step.time_us for step in steps),
        makespan_us=max(free_at),
        period_us=max(load),
        energy=sum(step.energy for step in steps),
    )


def schedule_of(priced: Priced) -> list[Step]:
    return [Step(step.device, step.units) for step in priced.steps]


def crossings(problem: Problem, priced: Priced) -> dict[int, Crossing]:
    """By tensor, the temporaries that go into the pool."""
    readers: dict[int, list[int]] = {}
    for index, step in enumerate(priced.steps):
        for tensor in step.inputs:
            readers.setdefault(tensor, []).append(index)
    return {
        tensor: Crossing(problem.largest_bytes(tensor), index, tuple(readers[tensor]))
        for index, step in enumerate(priced.steps)
        for tensor in step.outputs
        if problem.poolable[tensor] and not problem.is_output[tensor]
    }


def overlap_waits(priced: Priced) -> list[list[int]]:
    """What each step waits for when steps overlap: its inputs' writers, and its device."""
    latest: dict[int, int] = {}
    waits = []
    for index, step in enumerate(priced.steps):
        previous = [latest[step.device]] if step.device in latest else []
        waits.append(sorted({*step.depends_on, *previous}))
        latest[step.device] = index
    return waits
