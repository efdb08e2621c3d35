"""A relaxation that looks at one critical path through the graph.

No path leaves a step and comes back to it, so every schedule cuts the path into intervals: one a
step, each with all that lies between its ends. The cheapest such cut is a shortest path.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from partitioner.planning.search.overlap.dual import MEMORY, STEPS, TIME, Subproblem
from partitioner.planning.search.overlap.spans import Spans
from partitioner.planning.search.overlap.tables import Floats, Tables

# A long path is bounded in sections.
_SECTION_ENTRIES = 600_000
_SECTION_PLACES = 400
_LONG_SECTION_PLACES = 150


def cheapest_use(
    sections: Iterable[PathSection], cap: float, penalties: Floats
) -> Subproblem | None:
    """Among relaxed schedules with no step longer than `cap`; None if there are none."""
    total = np.zeros_like(penalties)
    for section in sections:
        used = section.cheapest(penalties, cap)
        if used is None:
            return None
        total += used
    return Subproblem(total, float((total * penalties).sum()))


class PathSection:
    """Some units and their part of the path. Units that no interval holds run where cheapest."""

    def __init__(
        self,
        tables: Tables,
        spans: Spans | None,
        makespan: bool,
        open_ends: tuple[bool, bool] = (False, False),
    ) -> None:
        devices = [kind[0] for kind in tables.kinds]
        units = np.arange(len(tables.time)) if spans is None else spans.units
        time = tables.time[units][:, devices]
        self.unit_count = len(units)
        self._spans, self._open_start = spans, open_ends[0]
        self._barred = np.where(np.isinf(time), math.inf, 0.0)
        # Off the path's steps, a unit adds to its device's load but not to the path's length.
        self._time = np.where(np.isinf(time) | makespan, 0.0, time)
        self._bytes = tables.weight_share[units]
        if spans is not None:
            self._step_times = np.array(spans.step_times(devices, open_ends))
            self._step_bytes = spans.total(self._bytes) if np.isfinite(tables.memory).any() else 0

    def cheapest(self, penalties: Floats, cap: float) -> Floats | None:
        """What the cheapest relaxed schedule uses, by resource and kind; None if there is none."""
        alone = (
            self._time * penalties[TIME] + self._bytes[:, None] * penalties[MEMORY] + self._barred
        )
        used = np.zeros_like(penalties)
        loose = np.ones(self.unit_count, dtype=bool)
        if (spans := self._spans) is not None:
            intervals = self._cheapest_intervals(spans, alone.min(axis=1), penalties, cap)
            if intervals is None:
                return None
            for begin, end, kind in intervals:
                held = (spans.begins >= begin) & (spans.ends <= end)
                loose &= ~held
                used[TIME, kind] += self._step_times[kind, begin, end]
                used[MEMORY, kind] += self._bytes[held].sum()
                used[STEPS, kind] += begin > 0 or not self._open_start
        units = np.flatnonzero(loose)
        kinds = alone[units].argmin(axis=1)
        used[TIME] += np.bincount(kinds, self._time[units, kinds], penalties.shape[1])
        used[MEMORY] += np.bincount(kinds, self._bytes[units], penalties.shape[1])
        return used

    def _cheapest_intervals(
        self, spans: Spans, alone: Floats, penalties: Floats, cap: float
    ) -> list[tuple[int, int, int]] | None:
        """to_go[i] = min over j > i and kinds of cost[kind, i, j] − alone[i, j] + to_go[j]."""
        # A penalty of zero must leave a refusal infinite.
        costs = self._step_times * np.maximum(penalties[TIME], 1e-200)[:, None, None]
        if cap < math.inf:
            costs[self._step_times > cap] = math.inf
        for kind, (_, per_byte, per_step) in enumerate(penalties.T):
            if per_byte:
                costs[kind] += per_byte * self._step_bytes
            if per_step:
                costs[kind, int(self._open_start) :] += per_step
        extra = costs.min(axis=0) - spans.total(alone)
        to_go = np.zeros(spans.cuts)
        ends = [0] * spans.cuts
        for begin in reversed(range(spans.cuts - 1)):
            totals = extra[begin] + to_go
            ends[begin] = end = int(totals.argmin())
            to_go[begin] = totals[end]
        if to_go[0] == math.inf:
            return None
        intervals, begin = [], 0
        while begin < spans.cuts - 1:
            intervals.append((begin, ends[begin], int(costs[:, begin, ends[begin]].argmin())))
            begin = ends[begin]
        return intervals


class PathRelaxation:
    def __init__(self, tables: Tables, lengths: list[float], makespan: bool) -> None:
        self._tables, self._makespan = tables, makespan
        problem = tables.problem
        tails = tables.longest_tails(lengths)
        path = [max(range(len(tails)), key=tails.__getitem__)]
        while after := problem.successors[path[-1]]:
            path.append(max(after, key=tails.__getitem__))
        self._length = len(path)
        self._first, self._last = first, last = [-1] * len(tails), [len(path)] * len(tails)
        for place, unit in enumerate(path):
            first[unit] = last[unit] = place
        for unit in range(len(tails)):
            if first[unit] < 0:
                first[unit] = max([first[u] for u in problem.predecessors[unit]], default=-1)
        for unit in reversed(range(len(tails))):
            if last[unit] == len(path):
                last[unit] = min([last[u] for u in problem.successors[unit]], default=len(path))
        size = min(_SECTION_PLACES, math.isqrt(_SECTION_ENTRIES // len(tables.kinds)))
        self._size = size if len(path) <= size else min(size, _LONG_SECTION_PLACES)
        self.section_count = -(-len(path) // self._size)
        self._units: list[list[int]] = [[] for _ in range(self.section_count)]
        for unit, place in enumerate(last):
            self._units[min(place, len(path) - 1) // self._size].append(unit)

    def sections(self, indices: Iterable[int]) -> Iterator[PathSection]:
        for index in indices:
            places = range(index * self._size, min((index + 1) * self._size, self._length))
            spans = Spans(self._tables, self._units[index], self._first, self._last, places)
            open_ends = (index > 0, index + 1 < self.section_count)
            yield PathSection(self._tables, spans, self._makespan, open_ends)
