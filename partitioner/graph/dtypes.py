"""Element types, under the names that numpy and ml_dtypes give them."""

from __future__ import annotations

import contextlib
from functools import cache, lru_cache
from typing import Any

import ml_dtypes
import numpy as np

from partitioner.errors import suggest

Array = np.ndarray[Any, Any]

# Strings have no fixed width; sizes of string tensors are estimates at this many bits each.
BITS: dict[str, int] = {
    "bool": 8,
    "string": 256,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    "bfloat16": 16,
    **{f"float8_{form}": 8 for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "complex64": 64,
    "complex128": 128,
}
_SPELLINGS = {
    **{name.replace("_", ""): name for name in BITS},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bf16": "bfloat16",
    "long": "int64",
    "boolean": "bool",
    "str": "string",
    "bytes": "string",
}


def parse_dtype(spelling: str) -> str:
    """Accept the spellings of ONNX, PyTorch and inference servers: `FP32`, `tensor(float)`..."""
    if spelling in BITS:
        return spelling
    bare = spelling.strip().lower().removeprefix("tensor(").removesuffix(")")
    bare = bare.rpartition(".")[2].replace("_", "")
    if bare not in _SPELLINGS:
        raise ValueError(f"unknown dtype {spelling!r}{suggest(spelling, BITS)}")
    return _SPELLINGS[bare]


def is_float(dtype: str | None) -> bool:
    return dtype is not None and "float" in dtype


def fills_whole_bytes(dtype: str | None) -> bool:
    """Whether an array of this type is laid out in memory as a runtime expects it."""
    return dtype is not None and dtype != "string" and BITS[dtype] >= 8


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(object if dtype == "string" else getattr(ml_dtypes, dtype, dtype))


def dtype_of(array: Array) -> str:
    return "string" if array.dtype.kind in "OUST" else _name_of(array.dtype)


@lru_cache(maxsize=256)  # numpy works a name out anew each time
def _name_of(dtype: np.dtype[Any]) -> str:
    return str(dtype.name)


def to_array(data: Any, dtype: str) -> Array:
    """Convert nested lists. Raises ValueError rather than truncate, wrap or parse a value."""
    if dtype == "string":
        strings = np.array(data, dtype=object)
        if not all(isinstance(item, str | bytes) for item in strings.flat):
            raise ValueError("expected text, in lists of equal length")
        for position, item in enumerate(strings.flat):
            if isinstance(item, bytes):
                strings.flat[position] = item.decode()
        return strings
    try:
        values = np.array(data)
    except ValueError as cause:
        raise ValueError("the nested lists are not all of one length") from cause
    target = numpy_dtype(dtype)
    if values.dtype.kind not in "biuf" and not np.can_cast(values.dtype, target):
        raise ValueError(f"expected numbers that fit {dtype}")
    with np.errstate(all="ignore"):
        converted = values.astype(target)
        if is_float(dtype) or target.kind == "c":
            lost = np.isfinite(values) & ~np.isfinite(converted)
        else:
            if values.dtype.kind == "f" and target.itemsize == 8:
                # Lists that mix signs, or integers and floats, pass through float64 otherwise.
                values = np.array(data, dtype=object)
                with contextlib.suppress(OverflowError, ValueError):
                    converted = values.astype(target)
            lost = converted != values
    if np.any(lost):
        raise ValueError(f"{values[np.asarray(lost, bool)].flat[0]} does not fit {dtype}")
    return converted
