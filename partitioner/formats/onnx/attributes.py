"""Turns JSON values into ONNX attributes and arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from partitioner.errors import InvalidModel, suggest
from partitioner.formats.onnx.operators import find_schema
from partitioner.formats.onnx.type_protos import ELEMENT_TYPES
from partitioner.graph.dtypes import Array, parse_dtype, to_array

_LITERAL_DTYPES = {"b": "bool", "i": "int64", "U": "string"}
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def make_attribute(
    op_name: str, op_type: str, opsets: Mapping[str, int], name: str, value: Any
) -> AttributeProto:
    place = f"operation {op_name!r} ({op_type})"
    schema, kind = find_schema(op_type, opsets), None
    if schema is not None:
        if name not in schema.attributes:
            raise InvalidModel(
                f"{place} has no attribute {name!r} in opset {opsets[schema.domain]}"
                f"{suggest(name, schema.attributes)}"
            )
        kind = int(schema.attributes[name].type)  # type: ignore[call-overload]
    try:
        return helper.make_attribute(name, _converted(name, value, kind), attr_type=kind)
    except (ValueError, TypeError, KeyError, OverflowError) as cause:
        wanted = f" as {AttributeProto.AttributeType.Name(kind)}" if kind else ""
        raise InvalidModel(f"{place}: cannot read attribute {name!r}{wanted}: {cause}") from cause


def _converted(name: str, value: Any, kind: int | None) -> Any:
    """JSON does not tell 1 from 1.0, nor a list from a tensor; the operator's schema does."""
    if kind == AttributeProto.INT and name in _DTYPE_ATTRIBUTES and isinstance(value, str):
        return ELEMENT_TYPES[parse_dtype(value)]
    if kind in (AttributeProto.INT, AttributeProto.INTS):
        return to_array(value, "int64").tolist()
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        return to_array(value, "float64").tolist()
    if isinstance(value, dict):
        if not {"dtype", "data"} <= value.keys() <= {"dtype", "data", "shape", "name"}:
            raise ValueError("a tensor is an object with dtype, data and, optionally, shape")
        dtype = parse_dtype(str(value["dtype"]))
        return numpy_helper.from_array(shaped_array(value["data"], dtype, value.get("shape")))
    if kind == AttributeProto.TENSOR:
        dtype = _LITERAL_DTYPES.get(np.array(value).dtype.kind, "float32")
        return numpy_helper.from_array(to_array(value, dtype))
    return value


def shaped_array(data: Any, dtype: str, shape: Any) -> Array:
    """`data` is nested as `shape` says, or flat. Raises ValueError."""
    values = to_array(data, dtype)
    if shape is None or list(values.shape) == list(shape):
        return values
    if not all(isinstance(dim, int) for dim in shape):
        raise ValueError(f"a constant's shape must be all numbers, not {list(shape)}")
    if values.ndim > 1 or values.size != math.prod(shape):
        raise ValueError(f"the data has shape {list(values.shape)}, not {list(shape)}")
    return values.reshape(shape)
