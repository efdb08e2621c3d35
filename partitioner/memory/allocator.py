"""The allocator's entry points: check the input, pack it scaled down, and answer in bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.errors import InvalidInput, TooLarge
from partitioner.memory.budget import WORK_PER_EFFORT, WorkBudget
from partitioner.memory.buffers import Buffer, Layout
from partitioner.memory.conflicts import pack_conflicting
from partitioner.memory.packing import pack
from partitioner.memory.portfolio import BestLayout
from partitioner.memory.timeline import Ints, Timeline

# Offsets are 64-bit integers, and the search needs headroom above the sum of all sizes.
_MOST_BYTES = 1 << 56
_LATEST_TIME = (1 << 63) - 1


def allocate(
    buffers: Sequence[Buffer], *, alignment: int = 1, capacity: int | None = None, effort: float = 1
) -> Layout:
    """Place the buffers so that no two that are live together share a byte.

    Each starts at a multiple of `alignment` and takes its size rounded up to one. The layout is the
    smallest found, or with `capacity` the first that fits. It is valid even if it does not fit:
    compare its `size` and `proven_minimum` with the capacity.

    `effort` scales the work budget: 1 is ten to fifteen seconds at worst, and 0 is one greedy pass.
    The same arguments always give the same layout.
    """
    if capacity is not None and capacity < 0:
        raise InvalidInput(f"the capacity is {capacity}; it cannot be negative")
    scaled, timeline = _timeline(buffers, alignment)
    best = pack(timeline, None if capacity is None else capacity // scaled.divisor, _budget(effort))
    return scaled.layout(best, timeline.peak)


def most_live_bytes(buffers: Sequence[Buffer], alignment: int) -> int:
    """The `lower_bound` that `allocate` would report, without the work of a layout."""
    scaled, timeline = _timeline(buffers, alignment)
    return timeline.peak * scaled.divisor


def allocate_conflicting(
    sizes: Sequence[int], pairs: tuple[Ints, Ints], lower_bound: int, alignment: int, effort: float
) -> Layout:
    """Like `allocate`, given the pairs that must lie apart and a bound already proven."""
    scaled = _ScaledSizes.of(sizes, alignment)
    renumbered = np.full(len(sizes), -1)
    renumbered[scaled.nonempty] = np.arange(len(scaled.nonempty))
    first, second = renumbered[pairs[0]], renumbered[pairs[1]]
    kept, least = (first >= 0) & (second >= 0), -(-lower_bound // scaled.divisor)
    best = pack_conflicting(scaled.sizes, first[kept], second[kept], least, _budget(effort))
    return scaled.layout(best, least)


def fault_in(buffer: Buffer) -> str | None:
    """Why the buffer cannot be placed, if it cannot."""
    if buffer.size < 0:
        return f"size is {buffer.size}; it cannot be negative"
    if buffer.size > _MOST_BYTES:
        return f"size is {buffer.size}; the limit is 2^56"
    if buffer.upper <= buffer.lower:
        return (
            f"upper ({buffer.upper}) must be greater than lower ({buffer.lower}), "
            "as a buffer is live up to but not including upper"
        )
    if max(-buffer.lower, buffer.upper) > _LATEST_TIME:
        return "lower and upper must fit in 64-bit integers"
    return None


def _timeline(buffers: Sequence[Buffer], alignment: int) -> tuple[_ScaledSizes, Timeline]:
    for index, buffer in enumerate(buffers):
        if fault := fault_in(buffer):
            raise InvalidInput(f"buffer {index}: {fault}")
    scaled = _ScaledSizes.of([buffer.size for buffer in buffers], alignment)
    lower = np.array([buffer.lower for buffer in buffers], np.int64)[scaled.nonempty]
    upper = np.array([buffer.upper for buffer in buffers], np.int64)[scaled.nonempty]
    return scaled, Timeline.of(lower, upper, scaled.sizes)


def _budget(effort: float) -> WorkBudget:
    if not 0 <= effort < math.inf:
        raise InvalidInput(f"the effort is {effort}; it must be a finite number, 0 or more")
    return WorkBudget(effort * WORK_PER_EFFORT)


@dataclass(frozen=True, slots=True)
class _ScaledSizes:
    """Aligned sizes over their greatest common divisor, so that no capacity is tried twice."""

    divisor: int
    count: int
    nonempty: Ints
    sizes: Ints

    @classmethod
    def of(cls, sizes: Sequence[int], alignment: int) -> _ScaledSizes:
        if alignment < 1:
            raise InvalidInput(f"the alignment is {alignment}; it must be 1 or more")
        aligned = [-(-int(size) // alignment) * alignment for size in sizes]
        if sum(aligned) > _MOST_BYTES:
            raise TooLarge(f"the buffers add up to {sum(aligned):,} bytes; the limit is 2^56")
        divisor, array = math.gcd(*aligned) or 1, np.array(aligned, np.int64)
        return cls(divisor, len(aligned), np.flatnonzero(array), array[array > 0] // divisor)

    def layout(self, best: BestLayout, lower_bound: int) -> Layout:
        offsets = np.zeros(self.count, np.int64)
        offsets[self.nonempty] = best.offsets * self.divisor
        return Layout(
            offsets=tuple(offsets.tolist()),
            size=best.height * self.divisor,
            lower_bound=lower_bound * self.divisor,
            proven_minimum=best.lower_bound * self.divisor,
            size_without_reuse=int(self.sizes.sum()) * self.divisor,
        )
