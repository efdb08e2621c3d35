"""Tensors as JSON, without loss: integers stay exact, and NaN and the infinities go as text."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from pydantic import Field

from partitioner.graph.dtypes import Array, dtype_of, is_float, to_array
from partitioner.plan import Record

from ...errors import InvalidInput
from ...files.npz import flattened
from ...types import Operand, Value
from .previews import Preview, preview_of

_NOT_FINITE = re.compile("[+-]?(nan|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile("-?[0-9]{1,20}")
_MAX_ITEMS = 32


class TensorSummary(Record):
    name: str
    dtype: str | None = Field(default=None, description="Null for a sequence or a map.")
    shape: list[int] | None = None
    min: int | float | None = Field(default=None, description="Of the finite values, if any.")
    max: int | float | None = None
    not_finite: int = Field(default=0, description="How many are NaN or infinite.")
    preview: Preview | None = Field(default=None, description="With `detail`.")
    items: list[TensorSummary] | None = Field(
        default=None,
        description="With `detail`: the first tensors of a sequence or a map, named as in an .npz.",
    )
    item_count: int | None = None


def summary(name: str, value: Value, detail: bool = False) -> TensorSummary:
    if not isinstance(value, np.ndarray):
        if not detail:
            return TensorSummary(name=name)
        held = list(flattened({name: value}).items())
        items = [summary(*item, detail) for item in held[:_MAX_ITEMS]]
        return TensorSummary(name=name, items=items, item_count=len(held))
    dtype, numbers, finite = dtype_of(value), _widened(value), None
    figures: dict[str, Any] = {}
    if dtype != "string" and value.dtype.kind != "c":
        finite = numbers[np.isfinite(numbers)]
        figures["not_finite"] = value.size - finite.size
        if finite.size:
            figures |= {"min": finite.min().item() + 0, "max": finite.max().item() + 0}
    if detail:
        figures["preview"] = preview_of(numbers, finite)
    return TensorSummary(name=name, dtype=dtype, shape=list(value.shape), **figures)


def to_json(value: Value) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    array = _widened(np.asarray(value))
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        spelt = array.astype(object)
        spelt[np.isnan(array)] = "NaN"
        spelt[array == math.inf], spelt[array == -math.inf] = "Infinity", "-Infinity"
        return spelt.tolist()
    return array.tolist()


def from_json(operand: Operand, value: Any) -> Value:
    """What this cannot convert goes on as it is, for the run's own checks to name."""
    if operand.kind == "map" or (value is None and operand.kind.startswith("optional")):
        return value
    if operand.kind.endswith("sequence"):
        return [_tensor(operand, item) for item in value] if isinstance(value, list) else value
    return _tensor(operand, value)


def shaped(name: str, dtype: str, data: Any, shape: Any) -> Array:
    if not isinstance(shape, list) or not all(type(dim) is int and dim >= 0 for dim in shape):
        raise InvalidInput(f"input {name!r}: a shape is a list of sizes, not {shape!r:.60}")
    array = _array(name, dtype, data)
    try:
        return array.reshape(shape)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"input {name!r} has {array.size} values, which do not fit the shape {shape!r:.100}"
        ) from None


def _tensor(operand: Operand, value: Any) -> Array:
    name, dtype = operand.name, str(operand.dtype)
    if not isinstance(value, dict):
        return _array(name, dtype, value)
    if value.keys() != {"shape", "data"}:
        raise InvalidInput(f"input {name!r} is a nested list, or an object of `shape` and `data`")
    return shaped(name, dtype, value["data"], value["shape"])


def _array(name: str, dtype: str, data: Any) -> Array:
    try:
        try:
            return to_array(data, dtype)
        except ValueError:
            if dtype == "string":
                raise
            return to_array(_with_numbers_for_text(data), dtype)
    except (ValueError, RuntimeError) as cause:
        raise InvalidInput(f"input {name!r}: {cause}") from cause


def _with_numbers_for_text(data: Any) -> Any:
    """Integers may come as text too, since JavaScript cannot write the large ones otherwise."""
    if isinstance(data, list):
        return [_with_numbers_for_text(item) for item in data]
    if isinstance(data, str) and _NOT_FINITE.fullmatch(data):
        return float(data)
    return int(data) if isinstance(data, str) and _INTEGER.fullmatch(data) else data


def _widened(array: Array) -> Array:
    """numpy's own functions do not all know the narrow types."""
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if is_float(dtype_of(array)) else np.int8)
    return array
