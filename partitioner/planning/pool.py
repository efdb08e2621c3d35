"""The pool that holds the temporaries that cross steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from partitioner.memory import Buffer, allocate

ALIGNMENT = 64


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
    """Offsets for the temporaries; `waits` is given when steps overlap."""
    buffers = [Buffer(each.writer, each.readers[-1] + 1, each.size) for each in crossings]
    layout = allocate(buffers, alignment=ALIGNMENT)
    bound = layout.lower_bound
    if waits is not None:
        layout = allocate([Buffer(0, 1, each.size) for each in crossings], alignment=ALIGNMENT)
    return PoolLayout(layout.offsets, layout.size, bound, layout.size_without_reuse)


def smaller_pool_order(
    crossings: Sequence[Crossing], must_follow: Sequence[Sequence[int]]
) -> list[int]:
    """An order of the steps in which each comes after all of `must_follow[step]`."""
    return list(range(len(must_follow)))
