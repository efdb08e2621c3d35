"""Greedy placement: one pass over the buffers, in an order of preference."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.timeline import Ints, Timeline, ranked

_FIRST_WINDOW = 512
# Up to so many buffers, a plain loop is faster than numpy.
_FEW = 32
# Above every height.
_NONE = 1 << 63


def orderings(timeline: Timeline) -> Iterator[Ints]:
    """Ranks for `best_fit`. Each wins on some real traces, and the likeliest come first."""
    area = timeline.spans * timeline.sizes.astype(float)
    yield ranked(timeline.sizes, timeline.spans, -timeline.lower)
    yield ranked(area, -timeline.lower)
    yield ranked(-timeline.lower, timeline.upper, timeline.sizes)
    yield ranked(timeline.pressure, area, -timeline.lower)
    yield ranked(timeline.spans, timeline.sizes, -timeline.lower)
    yield ranked(timeline.upper, -timeline.lower, timeline.sizes)
    yield ranked(timeline.pressure, timeline.spans, timeline.sizes, -timeline.lower)


class _Skyline:
    """The top edge of all that is placed, as level stretches of sections."""

    def __init__(self, sections: int) -> None:
        # By section: the stretch that starts there, if its height is not _NONE, and where the one
        # that ends there starts. Lists and plain integers are twice as fast as tuples in dicts.
        self._width = sections + 1
        self._height, self._end = [_NONE] * self._width, [0] * self._width
        self._start = [sections] * self._width
        self._queue: list[int] = []
        self.put(0, sections, 0)

    def put(self, start: int, end: int, height: int) -> None:
        heights = self._height
        if heights[end] == height:
            heights[end], end = _NONE, self._end[end]
        if heights[self._start[start]] == height:
            start = self._start[start]
        else:
            heights[start] = height
            heapq.heappush(self._queue, height * self._width + start)
        self._end[start], self._start[end] = end, start

    def take_lowest(self) -> tuple[int, int, int]:
        """The stretch must be put back whole, from left to right."""
        while True:
            height, start = divmod(heapq.heappop(self._queue), self._width)
            if self._height[start] == height:
                self._height[start] = _NONE
                return start, self._end[start], height

    def raise_gap(self, start: int, end: int) -> None:
        """Put back a stretch in which nothing fits, level with its lower neighbour."""
        self.put(start, end, min(self._height[self._start[start]], self._height[end]))


def best_fit(timeline: Timeline, ranks: Ints, budget: WorkBudget) -> Ints:
    """Skyline best fit: its lowest stretch takes the best-ranked buffer that lies within it."""
    order = np.argsort(timeline.lower, kind="stable")
    first_from = timeline.lower[order].searchsorted(np.arange(timeline.sections + 1)).tolist()
    waiting, ends = ranks[order].astype(np.int32), timeline.upper[order].astype(np.int32)
    lower, upper, sizes, rank = (
        each[order].tolist() for each in (timeline.lower, timeline.upper, timeline.sizes, ranks)
    )
    offsets = [0] * len(timeline)
    skyline = _Skyline(timeline.sections)
    unplaced, looks, scanned = len(timeline), 0, 0
    while unplaced:
        start, end, height = skyline.take_lowest()
        first, last, window = first_from[start], first_from[end], _FIRST_WINDOW
        best = None
        if 0 < last - first <= _FEW:
            looks, scanned, highest = looks + 1, scanned + last - first, 0
            for at in range(first, last):
                if rank[at] > highest and upper[at] <= end:
                    best, highest = at, rank[at]
            first = last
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
            skyline.raise_gap(start, end)
            continue
        waiting[best], rank[best], offsets[best] = 0, 0, height
        unplaced -= 1
        if start < lower[best]:
            skyline.put(start, lower[best], height)
        skyline.put(lower[best], upper[best], height + sizes[best])
        if upper[best] < end:
            skyline.put(upper[best], end, height)
    budget.spend(100 + 5 * len(timeline) + 5.5 * looks + scanned / 3000)
    result = np.empty_like(timeline.sizes)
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


def first_fit_cost(timeline: Timeline) -> float:
    conflicts = np.sort(timeline.lower).searchsorted(timeline.upper).sum() - len(timeline) ** 2 / 2
    return float(100 + 12 * len(timeline) + len(timeline) ** 2 / 3000 + conflicts / 60)


def first_fit(
    timeline: Timeline, order: Ints, budget: WorkBudget, settled: Ints | None = None
) -> Ints:
    """Give each buffer in turn the lowest gap that holds it.

    `settled` holds the offsets of the first buffers of `order`, which stay where they are.
    """
    budget.spend(first_fit_cost(timeline))
    lower, upper = timeline.lower[order].astype(np.int32), timeline.upper[order].astype(np.int32)
    sizes = timeline.sizes[order]
    bottoms = np.zeros_like(sizes)
    done = 0
    if settled is not None:
        done = len(settled)
        bottoms[:done] = settled
    tops = bottoms + sizes
    for turn in range(done, len(timeline)):
        neighbours = ((lower[:turn] < upper[turn]) & (upper[:turn] > lower[turn])).nonzero()[0]
        bottoms[turn] = lowest_gap(bottoms[neighbours], tops[neighbours], sizes[turn])
        tops[turn] += bottoms[turn]
    result = np.empty_like(sizes)
    result[order] = bottoms
    return result
