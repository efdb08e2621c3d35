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


class PricedStep(NamedTuple):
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
    time = energy = 0.0
    for unit in units:
        time += problem.time[unit][device]
        energy += problem.energy[unit][device]
    energy += terms.overhead_us(crossing_bytes)
    return StepCost(terms.launch_us, crossing_bytes * terms.us_per_byte, time, energy)


def price(problem: Problem, schedule: Schedule, nested: Mapping[int, Cost] | None = None) -> Priced:
    """A unit in `nested` has plans of its own: it is a host step that costs what they do."""
    size, reads, writes = problem.tensor_bytes, problem.reads, problem.writes
    # By tensor: the step that writes it.
    written_in = [MODEL_INPUT] * len(size)
    for index, (_, units) in enumerate(schedule):
        for unit in units:
            for tensor in writes[unit]:
                written_in[tensor] = index

    entering: list[list[int]] = []
    # By tensor: the latest step that it enters.
    entered = [-1] * len(size)
    for index, (_, units) in enumerate(schedule):
        entering.append(inputs := [])
        for unit in units:
            for tensor in reads[unit]:
                if written_in[tensor] != index and entered[tensor] != index:
                    entered[tensor] = index
                    inputs.append(tensor)

    steps: list[PricedStep] = []
    ends: list[float] = []
    free_at = [0.0] * len(problem.devices)
    load = [0.0] * len(problem.devices)
    is_output = problem.is_output
    for (device, units), inputs in zip(schedule, entering, strict=True):
        outputs = [t for unit in units for t in writes[unit] if entered[t] >= 0 or is_output[t]]
        writers = sorted(set(map(written_in.__getitem__, inputs)) - {MODEL_INPUT})
        if nested and units[0] in nested:
            cost = StepCost(0.0, 0.0, *nested[units[0]])
        else:
            cost = step_cost(problem, device, units, sum(map(size.__getitem__, inputs + outputs)))
        start_us, time = max([free_at[device], *map(ends.__getitem__, writers)]), cost.time
        steps.append(PricedStep(device, units, inputs, outputs, writers, *cost, start_us))
        free_at[device] = start_us + time
        ends.append(free_at[device])
        load[device] += time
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
