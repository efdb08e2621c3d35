"""The pool that holds the temporaries that cross steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.memory import Buffer, allocate
from partitioner.memory.allocator import allocate_conflicting
from partitioner.memory.partial_order import Releases
from partitioner.memory.step_order import order_for_least_peak

ALIGNMENT = 64

# About half a second, and more for a long plan so that it gets several sweeps too.
_BASE_EFFORT, _EFFORT_PER_TEMPORARY = 0.04, 3e-6
_MOST_FOR_A_TABLE_OF_PAIRS = 3000


@dataclass(frozen=True, slots=True)
class Crossing:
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
        offsets, size = layout.offsets, layout.size
    else:
        layout = allocate(in_sequence, alignment=ALIGNMENT, effort=0)
        offsets, size = _under_overlap(crossings, waits, layout.lower_bound, effort)
    return PoolLayout(offsets, size, layout.lower_bound, layout.size_without_reuse)


def _under_overlap(
    crossings: Sequence[Crossing], waits: Sequence[Sequence[int]], lower_bound: int, effort: float
) -> tuple[tuple[int, ...], int]:
    """The best of two cautious layouts that scale and, for few temporaries, an exact one."""
    sizes = [each.size for each in crossings]
    writers, readers = [each.writer for each in crossings], [each.readers for each in crossings]
    releases = Releases.of(writers, readers, waits)
    best = allocate(releases.on_one_timeline(sizes), alignment=ALIGNMENT, effort=effort / 3)
    if best.size > lower_bound and len(sizes) <= _MOST_FOR_A_TABLE_OF_PAIRS:
        conflicts = releases.conflicts()
        exact = allocate_conflicting(
            sizes, conflicts, lower_bound=lower_bound, alignment=ALIGNMENT, effort=effort / 2
        )
        best = exact if exact.size < best.size else best
        lower_bound = exact.proven_minimum
    if best.size > lower_bound:
        offsets, size = _region_per_chain(releases.by_chain(sizes), len(sizes), effort / 3)
        if size < best.size:
            return offsets, size
    return best.offsets, best.size


def _region_per_chain(
    chains: list[dict[int, Buffer]], count: int, effort: float
) -> tuple[tuple[int, ...], int]:
    offsets, base = [0] * count, 0
    for buffers in chains:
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
        [-(-each.size // ALIGNMENT) * ALIGNMENT for each in crossings],
        [each.writer for each in crossings],
        [each.readers for each in crossings],
        must_follow,
    )
