"""Reads `NAME=VALUE` settings, as flags and form fields give them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .errors import InvalidInput


def parse_shapes(items: Iterable[str], label: str) -> dict[str, tuple[int, ...]]:
    """`x=1,3,224,224`; also `x=1x3x224x224`, `x=[1, 3]`, and `x=` for a scalar."""
    shapes = {}
    for name, value in _assignments(items, label, "x=1,3,224,224").items():
        bare = value.strip("[]() ").removesuffix(",")
        dims = [dim.strip() for dim in re.split("[,x×]", bare)] if bare else []
        if not all(re.fullmatch("[0-9]{1,18}", dim) for dim in dims):
            raise InvalidInput(
                f"{label} {name}: {value!r} is not a list of sizes, such as 1,3,224,224"
            )
        shapes[name] = tuple(map(int, dims))
    return shapes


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
