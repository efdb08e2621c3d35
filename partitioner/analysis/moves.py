"""The ways to move one unit to another device, each priced without pricing the plan again."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate

from partitioner.planning.pricing import Priced, Step, schedule_of
from partitioner.planning.problem import MODEL_INPUT, Problem


@dataclass(frozen=True, slots=True)
class Move:
    unit: int
    device: int
    # The steps that it joins. With none it gets its own; two, on either side, become one.
    joins: tuple[int, ...]
    # What is left of its old step runs before it up to this position, and after it from there on.
    cut: int
    # Changes in launch and transfer time, and in the number of steps, where it was and is.
    source_us: float
    target_us: float
    source_steps: int
    target_steps: int


class Moves:
    def __init__(self, problem: Problem, priced: Priced, nested: Collection[int]) -> None:
        self._problem, self._priced, self._nested = problem, priced, nested
        self.step_of, self._position = [0] * problem.unit_count, [0] * problem.unit_count
        # By tensor, then step: the positions of its readers there.
        self._readers: list[dict[int, list[int]]] = [{} for _ in problem.tensor_bytes]
        self._joinable: list[list[int]] = [[] for _ in problem.devices]
        for index, step in enumerate(priced.steps):
            if step.units[0] not in nested:
                self._joinable[step.device].append(index)
            for position, unit in enumerate(step.units):
                self.step_of[unit], self._position[unit] = index, position
                for tensor in problem.reads[unit]:
                    self._readers[tensor].setdefault(index, []).append(position)
        self._passing = [self._bytes_passing(index) for index in range(len(priced.steps))]

    def of(self, unit: int, device: int) -> Iterator[Move]:
        problem, steps = self._problem, self._priced.steps
        home, terms = self.step_of[unit], problem.devices[device]
        size = len(steps[home].units)
        after = max((self.step_of[u] for u in problem.predecessors[unit]), default=-1)
        before = min((self.step_of[u] for u in problem.successors[unit]), default=len(steps))
        mine = self._joinable[device]
        nearest = mine[max(bisect_left(mine, home) - 1, 0) : bisect_right(mine, home) + 1]
        neighbours = [i for i in dict.fromkeys([after, before, *nearest]) if self._joins(i, device)]
        own_us = terms.overhead_us(self._bytes_added(unit, None))
        cuts = [0] * (after < home) + [size] * (before > home) or [self._position[unit]]
        for cut in cuts:
            source_us, source_steps = self._leaving(unit, cut)
            yield Move(unit, device, (), cut, source_us, own_us, source_steps, 1)
            for step in neighbours:
                if (cut == 0 and after <= step < home) or (cut == size and home < step <= before):
                    added = terms.us_per_byte * self._bytes_added(unit, step)
                    yield Move(unit, device, (step,), cut, source_us, added, source_steps, 0)
        if size == 1 and self._joins(home - 1, device) and self._joins(home + 1, device):
            saved = self._saved_by_bridging(home, device)
            yield Move(unit, device, (home - 1, home + 1), 0, source_us, -saved, -1, -1)

    def schedule(self, move: Move) -> list[Step]:
        steps, home = schedule_of(self._priced), self.step_of[move.unit]
        device, units = steps[home]
        parts = [
            [u for u in part if u != move.unit] for part in (units[: move.cut], units[move.cut :])
        ]
        earlier = [u for index in move.joins if index < home for u in steps[index].units]
        later = [u for index in move.joins if index > home for u in steps[index].units]
        moved, gone = Step(move.device, [*earlier, move.unit, *later]), Step(device, [])
        for index in move.joins:
            steps[index] = moved if index == move.joins[0] else gone
        middle = gone if move.joins else moved
        steps[home : home + 1] = [Step(device, parts[0]), middle, Step(device, parts[1])]
        return [step for step in steps if step.units]

    def _joins(self, index: int, device: int) -> bool:
        steps = self._priced.steps
        return (
            0 <= index < len(steps)
            and steps[index].device == device
            and steps[index].units[0] not in self._nested
        )

    def _written_in(self, tensor: int, step: int) -> bool:
        producer = self._problem.producer[tensor]
        return producer != MODEL_INPUT and self.step_of[producer] == step

    def _leaves(self, tensor: int, step: int) -> bool:
        readers = self._readers[tensor]
        return self._problem.is_output[tensor] or len(readers) > (step in readers)

    def _span(self, tensor: int, step: int) -> tuple[int, int, int]:
        """Its first and last use in the step, and the bytes that a cut between them would add."""
        readers, size = self._readers[tensor][step], self._problem.tensor_bytes[tensor]
        if not self._written_in(tensor, step):
            return readers[0], readers[-1], size
        written = self._position[self._problem.producer[tensor]]
        return written, readers[-1], size if self._leaves(tensor, step) else 2 * size

    def _bytes_passing(self, index: int) -> list[int]:
        """By position: what cutting the step there adds for tensors used on both sides of it."""
        units = self._priced.steps[index].units
        changes = [0] * (len(units) + 1)
        for tensor in {tensor for unit in units for tensor in self._problem.reads[unit]}:
            first, last, added = self._span(tensor, index)
            if first < last:
                changes[first + 1] += added
                changes[last] -= added
        return list(accumulate(changes))

    def _leaving(self, unit: int, cut: int) -> tuple[float, int]:
        """The change in overhead, and in steps, on the device that the unit leaves."""
        problem, home, position = self._problem, self.step_of[unit], self._position[unit]
        step = self._priced.steps[home]
        if len(step.units) == 1:
            return -step.launch_us - step.transfer_us, -1
        splits = 0 < cut < len(step.units)
        change = self._passing[home][position] if splits else 0
        for tensor in problem.reads[unit]:
            readers, size = self._readers[tensor][home], problem.tensor_bytes[tensor]
            early, late = readers[0] < position, readers[-1] > position
            if not splits:
                early, late = (False, early or late) if cut == 0 else (early or late, False)
            if self._written_in(tensor, home):
                change += size * (1 + late - self._leaves(tensor, home))
            else:
                change += size * (early + late - 1)
            first, last, added = self._span(tensor, home)
            change -= added if splits and first < position < last else 0
        for tensor in problem.writes[unit]:
            is_read_here = home in self._readers[tensor]
            change += problem.tensor_bytes[tensor] * (is_read_here - self._leaves(tensor, home))
        terms = problem.devices[step.device]
        return splits * terms.launch_us + change * terms.us_per_byte, int(splits)

    def _bytes_added(self, unit: int, step: int | None) -> int:
        """To the boundary of the step that the unit joins."""
        problem, home = self._problem, self.step_of[unit]
        size, added = problem.tensor_bytes, 0
        for tensor in problem.reads[unit]:
            readers = self._readers[tensor]
            if step is None or not self._written_in(tensor, step):
                added += size[tensor] * (step not in readers)
            elif len(readers) - (step in readers) == len(readers[home]) == 1:
                added -= size[tensor] * (not problem.is_output[tensor])
        for tensor in problem.writes[unit]:
            was_input = step in self._readers[tensor]
            leaves = problem.is_output[tensor] or len(self._readers[tensor]) > was_input
            added += size[tensor] * (leaves - was_input)
        return added

    def _saved_by_bridging(self, home: int, device: int) -> float:
        problem, terms = self._problem, self._problem.devices[device]
        indices = (home - 1, home, home + 1)
        first, _, last = steps = [self._priced.steps[index] for index in indices]
        written = {tensor for step in steps for tensor in step.outputs}
        crossing = {tensor for step in steps for tensor in step.inputs} - written
        for tensor in written:
            if problem.is_output[tensor] or any(i not in indices for i in self._readers[tensor]):
                crossing.add(tensor)
        transfer = terms.us_per_byte * sum(problem.tensor_bytes[tensor] for tensor in crossing)
        return terms.launch_us + first.transfer_us + last.transfer_us - transfer
