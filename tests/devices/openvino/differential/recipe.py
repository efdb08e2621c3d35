"""A recipe applies one operation, or one pattern of them, to a tensor in a form that it draws."""

from collections.abc import Callable
from typing import NamedTuple

FLOATS = ("float32",) * 5 + ("float16",)
# `small` stands for int64 or int32 values that are known to be small.
NUMBERS = (*FLOATS, "small", "small", "small", "int32", "uint8", "float64")
ANY = (*NUMBERS, "bool", "int8", "int16", "uint16", "int64")
BYTES = ("uint8", "int8")
RANKS = (0, 1, 2, 2, 3, 3, 4, 4, 5, 6)


class Recipe(NamedTuple):
    apply: Callable
    dtypes: tuple[str, ...]
    ranks: tuple[int, ...]


RECIPES: dict[str, Recipe] = {}


def recipe(names, dtypes=FLOATS, ranks=RANKS):
    """Registers `apply(builder, name, x)` under each name. `dtypes` and `ranks` are those of x."""

    def register(apply):
        RECIPES.update(dict.fromkeys(names.split(), Recipe(apply, dtypes, tuple(ranks))))
        return apply

    return register


def broadcastable(b, shape):
    if b.chance(0.4):
        return list(shape)
    if b.chance(0.15):
        return [b.pick(1, 2), *(b.pick(n, 3) if n == 1 else n for n in shape)]
    return [b.pick(n, 1) for n in shape[b.between(0, len(shape)) :]]
