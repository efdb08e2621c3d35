"""A constant's values, from the bytes that a TFLite buffer holds."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.formats.bit_packing import from_bytes
from partitioner.formats.tflite.native import as_list
from partitioner.graph import Weights
from partitioner.graph.dtypes import BITS, Array, numpy_dtype


@dataclass(frozen=True, eq=False)
class DecodedWeights:
    """Computed when they are asked for, which is seldom: a step holds them as the file did."""

    digest: str
    compute: Callable[[], Array]

    def array(self) -> Array:
        return self.compute()


def strings(content: bytes, shape: tuple[int, ...]) -> Weights:
    """A count, one offset more than that, and the text. Raises ValueError."""
    count = math.prod(shape)
    header = np.frombuffer(content[: len(content) // 4 * 4], "<i4")[: count + 2]
    if len(header) < count + 2 or header[0] != count:
        raise ValueError(f"its buffer does not hold {count:,} strings")
    offsets = header[1:].tolist()
    if offsets != sorted(offsets) or offsets[0] != header.nbytes or offsets[-1] > len(content):
        raise ValueError("the offsets of its strings lie outside its buffer")
    return DecodedWeights(
        hashlib.sha256(content).hexdigest(), partial(_texts, content, offsets, shape)
    )


def _texts(content: bytes, offsets: list[int], shape: tuple[int, ...]) -> Array:
    texts = [
        content[start:end].decode(errors="surrogateescape") for start, end in pairwise(offsets)
    ]
    return np.array(texts, object).reshape(shape)


def sparse(content: bytes, dtype: str, shape: tuple[int, ...], sparsity: Any) -> Weights:
    """Raises ValueError, since LiteRT writes wherever the indices say."""
    positions = _positions(shape, sparsity, len(content) * 8 // BITS[dtype])
    digest = hashlib.sha256(content + positions.tobytes()).hexdigest()
    return DecodedWeights(digest, partial(_densified, content, dtype, shape, sparsity))


def _densified(content: bytes, dtype: str, shape: tuple[int, ...], sparsity: Any) -> Array:
    count = len(content) * 8 // BITS[dtype]
    positions, dense = _positions(shape, sparsity, count), np.zeros(shape, numpy_dtype(dtype))
    dense.flat[positions] = from_bytes(content, dtype, (count,))[: len(positions)]
    return dense


def _positions(shape: tuple[int, ...], sparsity: Any, stored: int) -> Array:
    """Where each stored value lies in the dense tensor.

    The dimensions, followed by those of the blocks, are walked in the traversal order. Each level
    is dense, or lists the indices that it has under each entry of the level above (CSR).
    """
    order, blocked = as_list(sparsity.traversalOrder), as_list(sparsity.blockMap)
    levels, rank = sparsity.dimMetadata or [], len(shape)
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(levels) != len(order)
        or blocked != sorted({axis for axis in blocked if 0 <= axis < rank})
    ):
        raise ValueError("its sparsity does not describe its dimensions")
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)].denseSize
        if block <= 0 or shape[axis] % block:
            raise ValueError(f"its sparse blocks of {block} do not divide its dimension {axis}")
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        counts, indices = _entries(level, len(positions), sizes[axis], stored)
        positions = np.repeat(positions, counts) + indices * strides[axis]
    if len(positions) > stored:
        raise ValueError(f"its sparsity lists {len(positions):,} values, and it has {stored:,}")
    return positions


# A dense level above a sparse one has as many entries as that has segments, whatever is stored.
_MOST_EMPTY_ROWS = 1 << 24


def _entries(level: Any, above: int, size: int, stored: int) -> tuple[Array, Array]:
    """How many the level has under each entry above it, and their indices."""
    if level.format == schema.DimensionType.DENSE:
        if level.denseSize != size or above * size > stored + _MOST_EMPTY_ROWS:
            raise ValueError(f"a dense level of its sparsity has {level.denseSize} entries")
        return np.full(above, size), np.tile(np.arange(size), above)
    segments, indices = (
        np.array(as_list(vector and vector.values), np.int64)
        for vector in (level.arraySegments, level.arrayIndices)
    )
    counts = np.diff(segments)
    if len(counts) != above or segments[0] or segments[-1] != len(indices) or any(counts < 0):
        raise ValueError("the segments of its sparsity do not match its indices")
    if np.any((indices < 0) | (indices >= size)):
        raise ValueError("an index of its sparsity lies outside its shape")
    return counts, indices


@dataclass(frozen=True, eq=False)
class DequantisedWeights:
    source: Weights
    quantisation: Any

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.source.digest} {self._scales()}".encode()).hexdigest()

    def array(self) -> Array:
        values, (scales, zeros, axis) = self.source.array().astype(np.float32), self._scales()
        along = [-1 if each == axis and len(scales) > 1 else 1 for each in range(values.ndim)]
        if scales:
            values -= np.array(zeros or 0, np.float32).reshape(along)
            values *= np.array(scales, np.float32).reshape(along)
        return values

    def _scales(self) -> tuple[list[float], list[int], int]:
        if (given := self.quantisation) is None:
            return [], [], 0
        return as_list(given.scale), as_list(given.zeroPoint), given.quantizedDimension
