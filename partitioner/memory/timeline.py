"""Lifetimes reduced to what matters for packing, and cut into independent parts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Each round is a pass over all buffers, and nests deeper than this are left to the packing.
_MOST_DECOMPOSITION_ROUNDS = 12


def distinct(values: Ints) -> Ints:
    """Ascending. Asked for the values alone, numpy takes 10 ms to import its masked arrays."""
    return np.unique(values, return_counts=True)[0]


@dataclass(frozen=True)
class Timeline:
    """Buffers over *sections*: the moments at which a maximal set of them is live.

    Two buffers conflict exactly when their ranges of sections, `[lower, upper)`, meet.
    """

    lower: Ints
    upper: Ints
    sizes: Ints
    sections: int

    @classmethod
    def of(cls, lower: Ints, upper: Ints, sizes: Ints) -> Timeline:
        starts = np.sort(lower)
        moments = distinct(starts[np.searchsorted(starts, upper) - 1])
        return cls(moments.searchsorted(lower), moments.searchsorted(upper), sizes, len(moments))

    def __len__(self) -> int:
        return len(self.sizes)

    def select(self, chosen: Ints) -> Timeline:
        return Timeline.of(self.lower[chosen], self.upper[chosen], self.sizes[chosen])

    def mirrored(self) -> Timeline:
        end = self.sections
        return Timeline(end - self.upper, end - self.lower, self.sizes, end)

    @cached_property
    def spans(self) -> Ints:
        return self.upper - self.lower

    @cached_property
    def load(self) -> Ints:
        """The bytes live in each section."""
        return _range_sums(self.lower, self.upper, self.sizes, self.sections)

    @cached_property
    def peak(self) -> int:
        return int(self.load.max(initial=0))

    @cached_property
    def pressure(self) -> Ints:
        """For each buffer, the highest load in its lifetime."""
        result = np.zeros_like(self.sizes)
        highest, width = self.load, 1
        while width <= self.sections:
            # `highest[s]` covers `width` sections from s, so two entries cover these lifetimes.
            these = (self.spans >= width) & (self.spans < 2 * width)
            ends = highest[self.lower[these]], highest[self.upper[these] - width]
            result[these] = np.maximum(*ends)
            highest = np.maximum(highest[:-width], highest[width:])
            width *= 2
        return result

    def decompose(self) -> tuple[Ints, list[Ints]]:
        """Cut time wherever no buffer crosses, and settle the buffers that span a whole part.

        Those lose nothing by lying at the bottom, and without them the part may fall apart again.
        Returns each buffer's base and the parts that remain. A base is the offset of a buffer that
        is in no part, and otherwise the height on which its whole part stands.
        """
        bases = np.zeros_like(self.sizes)
        left = np.argsort(self.lower, kind="stable")
        for rounds_left in reversed(range(_MOST_DECOMPOSITION_ROUNDS)):
            if not len(left):
                break
            lower, upper = self.lower[left], self.upper[left]
            reach = np.maximum.accumulate(upper)
            opens = np.append(True, lower[1:] >= reach[:-1])
            firsts, part = np.flatnonzero(opens), opens.cumsum() - 1
            lasts = np.append(firsts[1:], len(left)) - 1
            spanning = (lower == lower[firsts][part]) & (upper == reach[lasts][part])
            if not rounds_left or not spanning.any():
                return bases, np.split(left, firsts[1:])
            stacked = np.append(0, (self.sizes[left] * spanning).cumsum())
            below = np.where(spanning, stacked[:-1], stacked[lasts + 1][part])
            bases[left] += below - stacked[firsts][part]
            left = left[~spanning]
        return bases, []


def _range_sums(lower: Ints, upper: Ints, values: Ints, length: int) -> Ints:
    changes = np.zeros(length + 1, np.int64)
    np.add.at(changes, lower, values)
    np.subtract.at(changes, upper, values)
    return changes[:-1].cumsum()


def range_pairs(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every pair (i, j) with j in `range(starts[i], ends[i])`, as two arrays."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) - (lengths.cumsum() - ends)[owners]


def ranked(*keys: NDArray[np.number] | Mask) -> Ints:
    """Distinct ranks from 1, highest for the largest keys. Of equals, the first ranks higher."""
    count = len(keys[0])
    ranks = np.empty(count, np.int64)
    ranks[np.lexsort((-np.arange(count), *reversed(keys)))] = np.arange(1, count + 1)
    return ranks
