"""List scheduling: one quick greedy pass, which copes with any width and number of devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from partitioner.planning.pricing import Priced, Step, step_cost
from partitioner.planning.problem import Problem
from partitioner.planning.search.orders import longest_tail_first
from partitioner.planning.search.overlap.tables import Tables

# How many of a device's latest steps are looked behind for idle time.
_LOOK_BACK = 24


class _Room:
    """What is left of each device's limits."""

    def __init__(self, tables: Tables) -> None:
        self._problem = tables.problem
        self._bytes: list[float] = tables.memory.tolist()
        self._held: list[set[int]] = [set() for _ in self._bytes]
        self.steps: list[float] = tables.max_steps.tolist()

    def fits(self, unit: int, device: int) -> bool:
        return self._bytes[device] == math.inf or self._new(unit, device) <= self._bytes[device]

    def take(self, unit: int, device: int, new_step: bool) -> None:
        self.steps[device] -= new_step
        if self._bytes[device] < math.inf:
            self._bytes[device] -= self._new(unit, device)
            self._held[device].update(self._problem.weights[unit])

    def _new(self, unit: int, device: int) -> int:
        size, held = self._problem.weight_bytes, self._held[device]
        return sum(size[weight] for weight in self._problem.weights[unit] if weight not in held)


def mean_times(tables: Tables) -> list[float]:
    """By unit: the mean time of a step of its own, over the devices that take it."""
    problem = tables.problem
    moved = np.array([_moved_bytes(problem, unit) for unit in range(problem.unit_count)], float)
    times = tables.time + tables.launch + moved[:, None] * tables.per_byte
    means: list[float] = times.mean(axis=1, where=np.isfinite(times)).tolist()
    return means


def _moved_bytes(problem: Problem, unit: int) -> int:
    leaving = [t for t in problem.writes[unit] if problem.is_output[t] or problem.consumers[t]]
    return sum(problem.tensor_bytes[tensor] for tensor in (*problem.reads[unit], *leaving))


def heft_steps(tables: Tables) -> list[Step] | None:
    """HEFT: each unit is a step, put where it ends first. Strong where steps cost little."""
    problem, room = tables.problem, _Room(tables)
    busy: list[list[tuple[float, float]]] = [[] for _ in problem.devices]
    ends = [0.0] * problem.unit_count
    placed = []
    for unit in longest_tail_first(tables.longest_tails(mean_times(tables))):
        ready = max([ends[other] for other in problem.predecessors[unit]], default=0.0)
        moved = _moved_bytes(problem, unit)
        choices = []
        for device in range(len(problem.devices)):
            time = step_cost(problem, device, [unit], moved).time
            if time < math.inf and room.steps[device] > 0 and room.fits(unit, device):
                start, index = _first_gap(busy[device], ready, time)
                choices.append((start + time, device, start, index))
        if not choices:
            return None
        ends[unit], device, start, index = min(choices)
        room.take(unit, device, new_step=True)
        busy[device].insert(index, (start, ends[unit]))
        placed.append((start, ends[unit], Step(device, [unit])))
    return [step for *_, step in sorted(placed, key=lambda each: each[:2])]


def _first_gap(busy: list[tuple[float, float]], ready: float, time: float) -> tuple[float, int]:
    found = (max(ready, busy[-1][1]) if busy else ready, len(busy))
    for index in range(len(busy) - 1, max(-1, len(busy) - _LOOK_BACK), -1):
        if busy[index][0] < ready + time:
            break
        start = max(ready, busy[index - 1][1]) if index else ready
        if start + time <= busy[index][0]:
            found = (start, index)
    return found


@dataclass(slots=True, eq=False)
class GrowingStep:
    device: int
    start: float = 0.0
    end: float = 0.0
    units: list[int] = field(default_factory=list)
    tensors: set[int] = field(default_factory=set)


class OpenSteps:
    """A step may grow until another reads from it, or its device opens another."""

    def __init__(self, problem: Problem) -> None:
        self._predecessors = problem.predecessors
        self._closed: list[GrowingStep] = []
        self.by_device: dict[int, GrowingStep] = {}
        self.by_unit: dict[int, GrowingStep] = {}

    def place(self, unit: int, device: int, joins: bool) -> GrowingStep:
        growing = self.by_device
        step = growing[device] if joins else GrowingStep(device)
        for other in (*(self.by_unit[u] for u in self._predecessors[unit]), growing.get(device)):
            if other is not None and other is not step and growing.get(other.device) is other:
                self._closed.append(growing.pop(other.device))
        growing[device] = self.by_unit[unit] = step
        step.units.append(unit)
        return step

    def schedule(self) -> list[Step]:
        """In the order in which they close, which is runnable."""
        return [Step(step.device, step.units) for step in (*self._closed, *self.by_device.values())]


def clustered_steps(tables: Tables, order: Sequence[int], makespan: bool) -> list[Step] | None:
    """Each unit goes where it ends first, in a new step or an open one."""
    problem, room, steps = tables.problem, _Room(tables), OpenSteps(tables.problem)
    unread = [len(readers) for readers in problem.consumers]
    free = [0.0] * len(problem.devices)
    for unit in order:
        waits = [steps.by_unit[other] for other in problem.predecessors[unit]] if makespan else []
        ready = max([source.end for source in waits], default=0.0)
        moved = _moved_bytes(problem, unit)
        choices = []
        for device, terms in enumerate(problem.devices):
            time = problem.time[unit][device]
            if time == math.inf or not room.fits(unit, device):
                continue
            if (step := steps.by_device.get(device)) is not None:
                start = max([step.start, *(each.end for each in waits if each is not step)])
                crossing = moved - _bytes_saved(problem, unit, step, steps, unread)
                end = step.end + start - step.start + time + terms.us_per_byte * crossing
                choices.append((end, False, device, start))
            if room.steps[device] > 0:
                start = max(ready, free[device])
                end = start + terms.launch_us + time + terms.us_per_byte * moved
                choices.append((end, True, device, start))
        if not choices:
            return None
        end, is_new, device, start = min(choices)
        room.take(unit, device, is_new)
        step = steps.place(unit, device, joins=not is_new)
        step.start, step.end, free[device] = start, end, end
        step.tensors.update(problem.reads[unit], problem.writes[unit])
        for tensor in problem.reads[unit]:
            unread[tensor] -= 1
    return steps.schedule()


def _bytes_saved(
    problem: Problem, unit: int, step: GrowingStep, steps: OpenSteps, unread: list[int]
) -> int:
    """By joining the step: what it holds is not fetched, and what dies in it is not written."""
    saved = 0
    for tensor in problem.reads[unit]:
        if tensor in step.tensors:
            dies = unread[tensor] == 1 and not problem.is_output[tensor]
            own = steps.by_unit.get(problem.producer[tensor]) is step
            saved += problem.tensor_bytes[tensor] * (1 + (dies and own))
    return saved


@dataclass(slots=True)
class _Merged:
    index: int
    device: int
    units: list[int]
    start: float
    end: float
    # When another device first needs it.
    due: float


def merged_steps(priced: Priced, makespan: bool) -> list[Step]:
    """Join each step to the one before it on its device, where that delays nothing."""
    steps = priced.steps
    due = [math.inf] * len(steps)
    for step in steps:
        for writer in step.depends_on:
            if steps[writer].device != step.device:
                due[writer] = min(due[writer], step.start_us)
    groups: list[_Merged] = []
    home: dict[int, _Merged] = {}
    latest: dict[int, _Merged] = {}
    for index in sorted(range(len(steps)), key=lambda index: steps[index].start_us):
        step = steps[index]
        sources = [home[w] for w in step.depends_on if steps[w].device != step.device]
        group = latest.get(step.device)
        if group is not None and all(source.index < group.index for source in sources):
            end = group.end + step.time_us - step.launch_us
            if not makespan or (end <= group.due and all(s.end <= group.start for s in sources)):
                group.units += step.units
                group.end, group.due, home[index] = end, min(group.due, due[index]), group
                for source in sources:
                    source.due = min(source.due, group.start)
                continue
        end = step.start_us + step.time_us
        groups.append(
            _Merged(len(groups), step.device, list(step.units), step.start_us, end, due[index])
        )
        home[index] = latest[step.device] = groups[-1]
    return [Step(group.device, group.units) for group in groups]
