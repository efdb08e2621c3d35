"""Arrays as files hold them: types narrower than a byte are packed, lowest bits first."""

from __future__ import annotations

import math

import numpy as np

from partitioner.graph.dtypes import BITS, Array, dtype_of, fills_whole_bytes, numpy_dtype


def to_bytes(values: Array) -> memoryview:
    """Without a copy, if the array is laid out so already."""
    content = np.ascontiguousarray(values).reshape(-1).view("u1")
    if fills_whole_bytes(dtype := dtype_of(values)):
        return content.data
    return _regrouped(content, BITS[dtype], 8, -(-values.size * BITS[dtype] // 8)).data


def from_bytes(content: bytes | memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    values: Array = np.frombuffer(content, "u1")
    if not fills_whole_bytes(dtype):
        values = _regrouped(values, 8, BITS[dtype], math.prod(shape))
    return values.view(numpy_dtype(dtype)).reshape(shape)


def _regrouped(fields: Array, width: int, new_width: int, count: int) -> Array:
    """The same stream of bits, cut into `count` fields of another width. Each has a byte."""
    period = math.lcm(width, new_width)
    result = np.zeros(count, "u1")
    for start in range(0, period, width):
        source = fields[start // width :: period // width] & (2**width - 1)
        for new_start in range(start - start % new_width, start + width, new_width):
            target = result[new_start // new_width :: period // new_width]
            moved = source[: len(target)] << max(start - new_start, 0) >> max(new_start - start, 0)
            target[: len(moved)] |= moved & (2**new_width - 1)
    return result
