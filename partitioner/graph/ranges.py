"""Dimensions that vary from run to run, within bounds that the user has promised."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from partitioner.errors import InvalidInput

_SIZE = r"\s*[0-9]{1,18}\s*"


def _size(value: object) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**63:
        raise InvalidInput(f"a size is a whole number, 0 or more, and not {value!r:.40}")
    return operator.index(value)


@dataclass(frozen=True, slots=True)
class Range:
    """A dimension of any size from `low` to `high`, both included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", _size(self.low))
        object.__setattr__(self, "high", _size(self.high))
        if self.low > self.high:
            raise InvalidInput(f"the range {self} is empty; its smaller end comes first")

    @property
    def typical(self) -> int:
        """The middle, in multiples of what divides both ends: a model may take no others."""
        stride = math.gcd(self.low, self.high) if self.low else 1
        return self.low + (self.high - self.low + stride) // stride // 2 * stride

    def __contains__(self, size: int) -> bool:
        return self.low <= size <= self.high

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


@dataclass(frozen=True, slots=True)
class Listed:
    """A dimension that has one of these sizes, which ascend, and no other."""

    sizes: tuple[int, ...]

    @classmethod
    def of(cls, sizes: Iterable[object]) -> Listed:
        if not (distinct := sorted({_size(size) for size in sizes})):
            raise InvalidInput("a list of sizes cannot be empty")
        return cls(tuple(distinct))

    @property
    def low(self) -> int:
        return self.sizes[0]

    @property
    def high(self) -> int:
        return self.sizes[-1]

    @property
    def typical(self) -> int:
        return self.sizes[(len(self.sizes) - 1) // 2]

    def __contains__(self, size: int) -> bool:
        return size in self.sizes

    def __str__(self) -> str:
        return "/".join(map(str, self.sizes))


Varying = Range | Listed


def as_varying(dim: object) -> Varying | None:
    """From a Range, a list of sizes, or either as it is written: `160..640`, `160/320/640`."""
    if isinstance(dim, Range | Listed):
        return dim
    if isinstance(dim, list | tuple | set | frozenset):
        return Listed.of(dim)
    if isinstance(dim, str) and re.fullmatch(rf"{_SIZE}\.\.{_SIZE}", dim):
        return Range(*map(int, dim.split("..")))
    if isinstance(dim, str) and re.fullmatch(f"{_SIZE}(/{_SIZE})+", dim):
        return Listed.of(map(int, dim.split("/")))
    return None
