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
    offsets: tuple[int, ...]
    size: int
    lower_bound: int
    size_without_reuse: int
