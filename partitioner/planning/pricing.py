"""The cost model: what crosses each step's boundary, and what that costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.plan.options import OBJECTIVES
from partitioner.planning.pool_layout import Crossing
from partitioner.planning.problem import MODEL_INPUT, Problem


class Step(NamedTuple):
    device: int
    # In a runnable order.
    units: Sequence[int]


Schedule = Sequence[Step]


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


def price(problem: Problem, schedule: Schedule) -> Priced:
    producer, size, is_output = problem.producer, problem.tensor_bytes, problem.is_output
    step_of = [0] * problem.unit_count
    for index, step in enumerate(schedule):
        for unit in step.units:
            step_of[unit] = index
    entering: list[dict[int, None]] = [{} for _ in schedule]
    crosses = list(is_output)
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
        terms = problem.devices[device]
        outputs = [t for unit in units for t in problem.writes[unit] if crosses[t]]
        writers = sorted({step_of[producer[t]] for t in inputs if producer[t] != MODEL_INPUT})
        transfer = (
            sum(size[t] for t in inputs) + sum(size[t] for t in outputs)
        ) * terms.us_per_byte
        priced = PricedStep(
            device=device,
            units=units,
            inputs=list(inputs),
            outputs=outputs,
            depends_on=writers,
            launch_us=terms.launch_us,
            transfer_us=transfer,
            compute_us=sum(problem.time[unit][device] for unit in units),
            energy=terms.launch_us + transfer + sum(problem.energy[u][device] for u in units),
            start_us=max([free_at[device], *(ends[writer] for writer in writers)]),
        )
        steps.append(priced)
        free_at[device] = priced.start_us + priced.time_us
        ends.append(free_at[device])
        load[device] += priced.time_us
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
        tensor: Crossing(problem.tensor_bytes[tensor], index, tuple(readers[tensor]))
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
