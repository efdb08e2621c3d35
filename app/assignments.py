"""Reads `NAME=VALUE` settings, as flags and form fields give them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from partitioner.graph.ranges import as_varying

from .errors import InvalidInput


def parse_ranges(items: Iterable[str], label: str) -> dict[str, tuple[int | str, ...]]:
    """`x=1,3,224,224`; also `x=1x3x224x224`, `x=[1, 3]`, and `x=` for a scalar.

    A range, `16..64`, or a list of sizes, `16/32`, stays text, as in a plan.
    """
    shapes = {}
    for name, value in _assignments(items, label, "x=1,3,224,224").items():
        bare = value.strip("[]() ").removesuffix(",")
        dims: list[int | str] = []
        for dim in map(str.strip, re.split("[,x×]", bare) if bare else ()):
            try:
                varying = as_varying(dim)
            except InvalidInput as cause:
                raise InvalidInput(f"{label} {name}: {cause}") from cause
            if not (varying or re.fullmatch("[0-9]{1,18}", dim)):
                raise InvalidInput(
                    f"{label} {name}: {value!r} is not a list of sizes, such as 1,3,224,224"
                    + "; a range is written 16..64" * bool(re.search(r"\d *[-–:.…]", dim))
                )
            dims.append(dim if varying else int(dim))
        shapes[name] = tuple(dims)
    return shapes


def parse_shapes(items: Iterable[str], label: str) -> dict[str, tuple[int, ...]]:
    return fixed_shapes(parse_ranges(items, label), label)


def fixed_shapes(
    shapes: Mapping[str, Sequence[int | str | None]], label: str
) -> dict[str, tuple[int, ...]]:
    for name, dims in shapes.items():
        for dim in filter(as_varying, dims):
            raise InvalidInput(f"{label} {name}: this takes one size, and not {dim}")
    return {name: cast(tuple[int, ...], tuple(dims)) for name, dims in shapes.items()}


def parse_state(items: Iterable[str], label: str) -> dict[str, str]:
    """`none` asks for no state, not even a decoder's cache."""
    items = list(items)
    return {} if items == ["none"] else _assignments(items, label, "past=present")


def parse_pins(items: Iterable[str], label: str) -> dict[str, str]:
    return _assignments(items, label, "conv1=npu")


def _assignments(items: Iterable[str], label: str, example: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for item in items:
        # From the right, since a name in a model may hold any character.
        name, _, value = item.rpartition("=")
        if not name:
            raise InvalidInput(f"{label} {item!r} needs a name and a value, such as {example}")
        if values.setdefault(name, value) != value:
            raise InvalidInput(f"{label} gives {name!r} two values: {values[name]} and {value}")
    return values
