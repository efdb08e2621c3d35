"""A glance at a tensor of any size. Values are text, which a browser cannot round."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pydantic import Field

from partitioner.graph.dtypes import Array
from partitioner.plan import Record

_MAX_ROWS, _MAX_COLUMNS, _MAX_IN_A_LONE_ROW = 8, 8, 64
_MAX_LARGEST = 8
_MAX_CHARACTERS = 200


class PreviewRow(Record):
    index: list[int | None] = Field(description="Null on the axis along which the row runs.")
    values: list[str]


class PreviewEntry(Record):
    index: list[int]
    value: str


class Preview(Record):
    rows: list[PreviewRow] = Field(description="The start of its first rows.")
    largest: list[PreviewEntry] = Field(
        description="Of real numbers, without NaN: the largest first, and of equals the earliest."
    )
    range: list[str] | None = Field(description="`min` and `max`, as text.")


def preview_of(array: Array, finite: Array | None) -> Preview:
    """`finite` holds its finite values, if it is of real numbers or booleans."""
    ends = (finite.min(), finite.max()) if finite is not None and finite.size else ()
    return Preview(
        rows=_first_rows(array),
        largest=_largest(array) if array.dtype.kind in "fiu" and array.size > 1 else [],
        range=list(map(_text, ends)) or None,
    )


def _first_rows(array: Array) -> list[PreviewRow]:
    """A row runs along the last axis that is longer than 1."""
    if array.size <= 1:
        return [PreviewRow(index=[0] * array.ndim, values=[_text(one)]) for one in array.flat]
    axis = max(at for at, size in enumerate(array.shape) if size > 1)
    before, after = array.shape[:axis], [0] * (array.ndim - axis - 1)
    columns = _MAX_COLUMNS if math.prod(before) > 1 else _MAX_IN_A_LONE_ROW
    rows = array.reshape(-1, array.shape[axis])[:_MAX_ROWS, :columns]
    return [
        PreviewRow(index=[*_index(at, before), None, *after], values=list(map(_text, row)))
        for at, row in enumerate(rows)
    ]


def _largest(array: Array) -> list[PreviewEntry]:
    """In linear time, since a tensor may be far too large to sort."""
    flat = array.reshape(-1)
    numbers = flat[~np.isnan(flat)]
    count = min(numbers.size, _MAX_LARGEST)
    if not count:
        return []
    numbers.partition(-count)
    above, equal = np.flatnonzero(flat > numbers[-count]), np.flatnonzero(flat == numbers[-count])
    chosen = [*above, *equal[: count - len(above)]]
    return [
        PreviewEntry(index=_index(at, array.shape), value=_text(flat[at]))
        for at in sorted(chosen, key=flat.__getitem__, reverse=True)
    ]


def _index(position: int, shape: tuple[int, ...]) -> list[int]:
    return list(map(int, np.unravel_index(position, shape)))


def _text(value: Any) -> str:
    """A number has the fewest digits that tell it from the others of its dtype."""
    if isinstance(value, np.bool_):
        return "true" if value else "false"
    if isinstance(value, np.floating) and not np.isfinite(value):
        return "NaN" if np.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    text = str(value)
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
