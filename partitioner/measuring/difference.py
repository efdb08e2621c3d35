"""How far apart two values are, and how far apart their dtypes allow them to be."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from partitioner.driver import Value
from partitioner.formats import format_of
from partitioner.graph import Graph, format_shape
from partitioner.graph.dtypes import Array, dtype_of, is_float
from partitioner.graph.rewriting import nested_graphs

# As a share of the tensor's peak. Cuts break fusions, which reorders sums.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2}
# Where a model quantises, the least change upstream moves a value by a whole step.
_COARSE_TOLERANCE = 5e-2


class Mismatch(NamedTuple):
    """Why two values cannot be subtracted."""

    note: str
    in_shape: bool = False


def differences(actual: Value, expected: Value) -> Array | Mismatch:
    """Of each element, in one flat array, as a share of its expected tensor's peak."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return differences(np.array([actual[k] for k in expected]), np.array([*expected.values()]))
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        items = [np.zeros(0)]
        for item in map(differences, actual, expected):
            if isinstance(item, Mismatch):
                return item
            items.append(item)
        return np.concatenate(items)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return np.zeros(0) if actual is expected else Mismatch("it holds other items")
    if actual.size == expected.size == 0:
        return np.zeros(0)
    if actual.shape != expected.shape:
        shapes = f"{format_shape(actual.shape)}, not {format_shape(expected.shape)}"
        return Mismatch(f"its shape is {shapes}", in_shape=True)
    if expected.dtype == object:
        return np.zeros(0) if np.array_equal(actual, expected) else Mismatch("its text differs")
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return Mismatch("its NaNs or infinities differ")
    gaps = np.abs(got[finite] - wanted[finite])
    if expected.dtype.kind in "iu":  # float64 cannot tell large integers apart
        gaps = np.maximum(gaps, (actual != expected)[finite])
    return np.asarray(gaps / (np.abs(wanted[finite]).max(initial=0) or 1))


def largest_difference(actual: Value, expected: Value) -> tuple[float | None, str | None]:
    """As a share of the expected peak; or None, with how they differ."""
    found = differences(actual, expected)
    return (
        (None, found.note) if isinstance(found, Mismatch) else (float(found.max(initial=0)), None)
    )


class Precision(NamedTuple):
    """A tensor is no more precise than the coarsest part of the model that it may come from."""

    quantises: bool = False
    least_float_tolerance: float = 0.0

    @classmethod
    def of(cls, graph: Graph, relaxed: bool) -> Precision:
        quantises = format_of(graph).is_quantised(graph)
        if quantises or relaxed:
            return cls(quantises, _COARSE_TOLERANCE)
        dtypes = {o.dtype for inner in nested_graphs(graph) for o in inner.operands.values()}
        tolerances = [
            _TOLERANCES.get(str(dtype), _COARSE_TOLERANCE) for dtype in dtypes if is_float(dtype)
        ]
        return cls(False, max(tolerances, default=0.0))

    def tolerance(self, value: Value) -> float:
        while isinstance(value, list | dict) and value:
            value = next(iter(value.values() if isinstance(value, dict) else value))
        dtype = dtype_of(np.asarray(value))
        if not is_float(dtype):
            return _COARSE_TOLERANCE if self.quantises and dtype not in ("int64", "bool") else 0.0
        return max(self.least_float_tolerance, _TOLERANCES.get(dtype, _COARSE_TOLERANCE))
