"""What the allocator takes and gives."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` bytes that are live from `lower` up to, but not including, `upper`."""

    lower: int
    upper: int
    size: int


@dataclass(frozen=True, slots=True)
class Layout:
    """Where each buffer goes. Every figure counts sizes rounded up to the alignment."""

    offsets: tuple[int, ...]
    size: int
    lower_bound: int
    """The most bytes live at one time."""
    proven_minimum: int
    """No layout is smaller: `lower_bound`, or more where the search ruled that size out."""
    size_without_reuse: int
