"""Greedy placement: one pass over the buffers, in an order of preference."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from partitioner.memory.budget import Budget
from partitioner.memory.timeline import Ints, Timeline, ranked

_FIRST_WINDOW = 512


def orderings(line: Timeline) -> Iterator[Ints]:
    """Ranks for `stack_up`. Each wins on some real traces, and the likeliest come first."""
    area = line.spans * line.sizes.astype(float)
    yield ranked(line.sizes, line.spans, -line.lower)
    yield ranked(area, -line.lower)
    yield ranked(-line.lower, line.upper, line.sizes)
    yield ranked(line.pressure, area, -line.lower)
    yield ranked(line.spans, line.sizes, -line.lower)
    yield ranked(line.upper, -line.lower, line.sizes)
    yield ranked(line.pressure, line.spans, line.sizes, -line.lower)


class _Skyline:
    """The top edge of all that is placed, as level stretches of sections."""

    def __init__(self, sections: int) -> None:
        self._by_start: dict[int, tuple[int, int]] = {}  # start: (end, height)
        self._by_end: dict[int, tuple[int, int]] = {}  # end: (start, height)
        self._queue: list[tuple[int, int]] = []
        self.put(0, sections, 0)

    def put(self, start: int, end: int, height: int) -> None:
        if start in self._by_end and self._by_end[start][1] == height:
            start = self._by_end.pop(start)[0]
        if end in self._by_start and self._by_start[end][1] == height:
            end = self._by_start.pop(end)[0]
        self._by_start[start] = end, height
        self._by_end[end] = start, height
        heapq.heappush(self._queue, (height, start))

    def take_lowest(self) -> tuple[int, int, int]:
        while True:
            height, start = heapq.heappop(self._queue)
            if start in self._by_start and self._by_start[start][1] == height:
                end = self._by_start.pop(start)[0]
                del self._by_end[end]
                return start, end, height

    def give_up(self, start: int, end: int) -> None:
        """Put back a stretch in which nothing fits, level with its lower neighbour."""
        neighbours = self._by_end.get(start), self._by_start.get(end)
        self.put(start, end, min(each[1] for each in neighbours if each))


def stack_up(line: Timeline, ranks: Ints, budget: Budget) -> Ints:
    """Fill the lowest stretch of the skyline with the best-ranked buffers that lie within it."""
    order = np.argsort(line.lower, kind="stable")
    first_from = line.lower[order].searchsorted(np.arange(line.sections + 1)).tolist()
    waiting, ends = ranks[order].astype(np.int32), line.upper[order].astype(np.int32)
    lower, upper, sizes = (each[order].tolist() for each in (line.lower, line.upper, line.sizes))
    offsets = [0] * len(line)
    skyline = _Skyline(line.sections)
    unplaced, looks, scanned = len(line), 0, 0
    while unplaced:
        start, end, height = skyline.take_lowest()
        first, last, window = first_from[start], first_from[end], _FIRST_WINDOW
        best = None
        while first < last:
            # The best of a window will do if all that it overlaps starts in that window too. This
            # keeps a long timeline from being read whole for each buffer.
            stop = min(last, first + window)
            scores = waiting[first:stop] * (ends[first:stop] <= end)
            looks, scanned = looks + 1, scanned + stop - first
            at = int(scores.argmax())
            if not scores[at]:
                first, window = stop, 4 * window
                continue
            best = first + at
            if first_from[upper[best]] <= stop:
                break
            window = 2 * (first_from[upper[best]] - first)
        if best is None:
            skyline.give_up(start, end)
            continue
        waiting[best], offsets[best] = 0, height
        unplaced -= 1
        skyline.put(lower[best], upper[best], height + sizes[best])
        if start < lower[best]:
            skyline.put(start, lower[best], height)
        if upper[best] < end:
            skyline.put(upper[best], end, height)
    budget.spend(100 + 5 * len(line) + 5.5 * looks + scanned / 3000)
    result = np.empty_like(line.sizes)
    result[order] = offsets
    return result


def lowest_gap(bottoms: Ints, tops: Ints, size: int) -> int:
    """The lowest offset at which `size` bytes avoid the given ranges, which may overlap."""
    if not len(bottoms):
        return 0
    bottoms, tops = np.sort(bottoms), np.sort(tops)
    if bottoms[0] >= size:
        return 0
    # Wherever the k-th top lies under the next bottom, every range that has begun has ended.
    gaps = (bottoms[1:] - tops[:-1] >= size).nonzero()[0]
    return int(tops[gaps[0] if len(gaps) else -1])


def first_fit_cost(line: Timeline) -> float:
    conflicts = np.sort(line.lower).searchsorted(line.upper).sum() - len(line) ** 2 / 2
    return float(100 + 12 * len(line) + len(line) ** 2 / 3000 + conflicts / 60)


def first_fit(line: Timeline, order: Ints, budget: Budget, settled: Ints | None = None) -> Ints:
    """Give each buffer in turn the lowest gap that holds it.

    `settled` holds the offsets of the first buffers of `order`, which stay where they are.
    """
    budget.spend(first_fit_cost(line))
    lower, upper = line.lower[order].astype(np.int32), line.upper[order].astype(np.int32)
    sizes = line.sizes[order]
    bottoms = np.zeros_like(sizes)
    done = 0
    if settled is not None:
        done = len(settled)
        bottoms[:done] = settled
    tops = bottoms + sizes
    for turn in range(done, len(line)):
        rivals = ((lower[:turn] < upper[turn]) & (upper[:turn] > lower[turn])).nonzero()[0]
        bottoms[turn] = lowest_gap(bottoms[rivals], tops[rivals], sizes[turn])
        tops[turn] += bottoms[turn]
    result = np.empty_like(sizes)
    result[order] = bottoms
    return result
