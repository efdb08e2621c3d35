"""What a step must cost if it covers an interval of places, for all intervals at once.

Steps cover the places in order. They are the pieces of a linear order, or the units of a path.
Each unit runs no earlier than place `first[unit]` and no later than `last[unit]`, so a step that
covers both must hold it. Entry [i, j] of a matrix is about places i to j - 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from partitioner.planning.problem import MODEL_INPUT
from partitioner.planning.search.overlap.tables import Floats, Tables

# Rows from, rows until, columns from, columns until, and the amount to add there.
_Rectangle = tuple[int, int, int, int, int]


class Spans:
    def __init__(
        self,
        tables: Tables,
        units: Sequence[int],
        first: Sequence[int],
        last: Sequence[int],
        places: range,
    ) -> None:
        """`units` includes all that lie within `places`."""
        self._tables, self._first, self._last, self._places = tables, first, last, places
        self.cuts = len(places) + 1
        self.units = np.array(units, dtype=np.int64)
        self.begins = np.array([first[unit] for unit in units], dtype=np.int64) - places.start
        self.ends = np.array([last[unit] for unit in units], dtype=np.int64) - places.start + 1
        self._within = (self.begins >= 0) & (self.ends < self.cuts)
        self._held: list[int] = self.units[self._within].tolist()
        self._cells = (self.begins * self.cuts + self.ends)[self._within]

    def total(self, values: Floats) -> Floats:
        """The sum of `values`, given for `self.units`, over the units that a step must hold."""
        sums = np.bincount(self._cells, values[self._within], self.cuts**2).astype(float)
        return sums.reshape(self.cuts, -1)[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)

    def step_times(self, devices: Sequence[int], open_ends: tuple[bool, bool]) -> list[Floats]:
        """By device: infinite where it refuses a unit, or the step alone breaks a limit.

        At an open end the step may go on beyond the places, and only its compute is counted.
        """
        tables = self._tables
        crossing = self._crossing_bytes(tables.problem.tensor_bytes)
        barred = np.tri(self.cuts, dtype=bool)
        if tables.pool_limit < math.inf:
            overflows = self._crossing_bytes(tables.pool_bytes) > tables.pool_limit
            rows, columns = slice(open_ends[0], None), slice(self.cuts - open_ends[1])
            barred[rows, columns] |= overflows[rows, columns]
        weights = self._weight_bytes() if np.isfinite(tables.memory).any() else None
        matrices = []
        for device in devices:
            time = tables.launch[device] + tables.per_byte[device] * crossing
            if open_ends[0]:
                time[0] = 0
            if open_ends[1]:
                time[:, -1] = 0
            time += self.total(tables.time[self.units, device])
            time[barred] = math.inf
            if weights is not None:
                time[weights > tables.memory[device]] = math.inf
            matrices.append(time)
        return matrices

    def live_pool_bytes(self) -> Floats:
        """What is live in the pool during the step. Only for the pieces of a linear order."""
        problem = self._tables.problem
        boxes = []
        for tensor, size in enumerate(self._tables.pool_bytes):
            if size and problem.consumers[tensor]:
                born = self._first[problem.producer[tensor]] + 1
                dead = max([self._first[reader] for reader in problem.consumers[tensor]]) + 1
                boxes += [(born, dead, 0, self.cuts, size), (0, born, born, dead, size)]
        return self._sum_of_boxes(boxes)

    def _crossing_bytes(self, sizes: Sequence[int]) -> Floats:
        problem, first, last = self._tables.problem, self._first, self._last
        start = self._places.start
        boxes = []
        for tensor, readers in self._readers(problem.reads).items():
            producer = problem.producer[tensor]
            outside = 0 if producer == MODEL_INPUT else max(0, last[producer] + 1 - start)
            boxes += self._holding_any(readers, outside, sizes[tensor])
        for unit in self._held:
            for tensor in problem.writes[unit]:
                needed = max([first[r] for r in problem.consumers[tensor]], default=0) + 1 - start
                until = self.cuts if problem.is_output[tensor] else min(needed, self.cuts)
                rows, column = first[unit] + 1 - start, last[unit] + 1 - start
                if column < until:
                    boxes.append((0, rows, column, until, sizes[tensor]))
        return self._sum_of_boxes(boxes)

    def _weight_bytes(self) -> Floats:
        problem = self._tables.problem
        boxes = []
        for weight, readers in self._readers(problem.weights).items():
            boxes += self._holding_any(readers, 0, problem.weight_bytes[weight])
        return self._sum_of_boxes(boxes)

    def _readers(self, read_by: Sequence[Sequence[int]]) -> dict[int, list[int]]:
        readers: dict[int, list[int]] = {}
        for unit in self._held:
            for operand in read_by[unit]:
                readers.setdefault(operand, []).append(unit)
        return readers

    def _holding_any(self, units: list[int], from_row: int, amount: int) -> list[_Rectangle]:
        """The steps that begin at `from_row` or later and hold one of the units, each once."""
        start = self._places.start
        boxes, until = [], self.cuts
        for unit in sorted(units, key=lambda each: -self._first[each]):
            rows, column = self._first[unit] + 1 - start, self._last[unit] + 1 - start
            if from_row < rows and column < until:
                boxes.append((from_row, rows, column, until, amount))
                until = column
        return boxes

    def _sum_of_boxes(self, boxes: list[_Rectangle]) -> Floats:
        # A two-dimensional difference array. Whole numbers, so that the differences cancel exactly.
        corners = np.zeros((self.cuts + 1, self.cuts + 1), dtype=float)
        if boxes:
            top, bottom, left, right = np.array([box[:4] for box in boxes]).T
            amounts = np.array([box[4] for box in boxes], dtype=float)
            for rows, columns, sign in (
                (top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1),
            ):  # fmt: skip
                np.add.at(corners, (rows, columns), sign * amounts)
        return corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
