"""The pool that holds the temporaries that cross steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.memory import Buffer, allocate
from partitioner.memory.allocator import allocate_conflicting, most_live_bytes
from partitioner.memory.partial_order import Releases
from partitioner.memory.step_order import order_for_least_peak

ALIGNMENT = 64

# About half a second, and more for a long plan so that it gets several sweeps too.
_BASE_EFFORT, _EFFORT_PER_TEMPORARY = 0.04, 3e-6
_MOST_PAIRS_TESTED = 3_000_000


class Crossing(NamedTuple):
    """A temporary that crosses steps: unaligned bytes, its writer and its readers, ascending."""

    size: int
    writer: int
    readers: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PoolLayout:
    offsets: tuple[int, ...]
    size: int
    lower_bound: int
    size_without_reuse: int


def lay_out_pool(
    crossings: Sequence[Crossing], waits: Sequence[Sequence[int]] | None = None
) -> PoolLayout:
    """Offsets for the temporaries, in a pool as small as a short search can make it.

    `waits` is None when steps run one after another. When they overlap, it gives the steps that
    each directly waits for: those that it depends on, and the one before it on its device. Two
    temporaries then share bytes only if those waits put every use of one before the other's writer.
    """
    effort = _BASE_EFFORT + _EFFORT_PER_TEMPORARY * len(crossings)
    in_sequence = [Buffer(each.writer, each.readers[-1] + 1, each.size) for each in crossings]
    if waits is None or not crossings or all(n in each for n, each in enumerate(waits[1:])):
        layout = allocate(in_sequence, alignment=ALIGNMENT, effort=effort)
        return PoolLayout(
            layout.offsets, layout.size, layout.lower_bound, layout.size_without_reuse
        )
    bound = most_live_bytes(in_sequence, ALIGNMENT)
    offsets, size = _under_overlap(crossings, waits, bound, effort)
    return PoolLayout(offsets, size, bound, sum(aligned(each.size) for each in crossings))


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def _under_overlap(
    crossings: Sequence[Crossing], waits: Sequence[Sequence[int]], floor: int, effort: float
) -> tuple[tuple[int, ...], int]:
    """A layout for the exact conflicts if they can be listed, or a cautious one if that is less."""
    sizes = [each.size for each in crossings]
    writers, readers = [each.writer for each in crossings], [each.readers for each in crossings]
    releases = Releases.of(writers, readers, waits)
    found = []
    if pairs := releases.conflicts(_MOST_PAIRS_TESTED):
        exact = allocate_conflicting(sizes, pairs, floor, ALIGNMENT, effort / 2)
        found.append((exact.offsets, exact.size))
        if exact.size == exact.proven_minimum:
            return found[0]
    for regions in [dict(enumerate(releases.on_one_timeline(sizes)))], releases.by_chain(sizes):
        at_least = sum(most_live_bytes(list(each.values()), ALIGNMENT) for each in regions)
        if all(at_least < size for _, size in found):
            found.append(_side_by_side(regions, len(sizes), effort / 2))
    return min(found, key=lambda each: each[1])


def _side_by_side(
    regions: list[dict[int, Buffer]], count: int, effort: float
) -> tuple[tuple[int, ...], int]:
    offsets, base = [0] * count, 0
    for buffers in regions:
        share = effort * len(buffers) / count
        region = allocate(list(buffers.values()), alignment=ALIGNMENT, effort=share)
        for index, offset in zip(buffers, region.offsets, strict=True):
            offsets[index] = base + offset
        base += region.size
    return tuple(offsets), base


def smaller_pool_order(
    crossings: Sequence[Crossing], must_follow: Sequence[Sequence[int]]
) -> list[int]:
    """The steps in an order with fewer bytes live at the peak; if none is found, as they are.

    Each comes after the writers of what it reads and after all of `must_follow[step]`, which are
    earlier steps. For up to about 15 steps the peak is the least possible.
    """
    return order_for_least_peak(
        [aligned(each.size) for each in crossings],
        [each.writer for each in crossings],
        [each.readers for each in crossings],
        must_follow,
    )
