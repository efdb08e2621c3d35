"""Where a constant's values wait: in memory if small, in a file if not."""

from __future__ import annotations

import hashlib
import math
import mmap
import os
import tempfile
import threading
import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from partitioner.errors import InvalidModel
from partitioner.formats.bit_packing import from_bytes, to_bytes
from partitioner.graph import Weights
from partitioner.graph.dtypes import BITS, Array, dtype_of, numpy_dtype

# Smaller constants stay in memory, and are written into a sub-model rather than beside it.
LARGE_BYTES = 16 * 1024
_CHUNK_BYTES = 1 << 20
_MAP_FROM_BYTES = 64 << 20
_SAMPLE_BYTES = 256
_PAGE_BYTES, _LINE_BYTES = 4096, 64


class MemoryWeights:
    def __init__(self, values: Array) -> None:
        self._values = np.asarray(values, order="C").view()
        self._values.flags.writeable = False

    @cached_property
    def digest(self) -> str:
        values = self._values
        content = repr(values.tolist()).encode() if values.dtype == object else to_bytes(values)
        return hashlib.sha256(content).hexdigest()

    def array(self) -> Array:
        return self._values


class WeightFile:
    """An open file, so that renaming or deleting it after loading does no harm."""

    def __init__(self, file: IO[bytes], label: str, *, private: bool = False) -> None:
        self.file, self.label = file, label
        self.lock = threading.Lock()
        self._stamp = None if private else self._current_stamp()
        weakref.finalize(self, file.close)

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read_into(self, target: Any, offset: int) -> None:
        view = memoryview(target)
        with self.lock:
            self.file.seek(offset)
            while view and (count := self.file.readinto(view)):  # type: ignore[attr-defined]
                view = view[count:]
        self.check_unchanged()

    def digest(self, offset: int, length: int) -> str:
        digest, chunk = hashlib.sha256(), memoryview(bytearray(min(length, _CHUNK_BYTES)))
        for start in range(0, length, _CHUNK_BYTES):
            self.read_into(chunk[: length - start], offset + start)
            digest.update(chunk[: length - start])
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        if self._stamp not in (None, self._current_stamp()):
            raise InvalidModel(f"{self.label} was overwritten after it was loaded; load it again")

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns


class FileWeights:
    """Read on demand. Everyone who holds the array at one time shares one copy."""

    def __init__(self, file: WeightFile, offset: int, dtype: str, shape: tuple[int, ...]) -> None:
        self._file, self._offset, self._dtype, self._shape = file, offset, dtype, shape
        self.length = -(-math.prod(shape) * BITS[dtype] // 8)
        self._loaded: weakref.ref[Array] | None = None

    @cached_property
    def digest(self) -> str:
        return self._file.digest(self._offset, self.length)

    def array(self) -> Array:
        values = self._loaded() if self._loaded else None
        if values is None:
            values = from_bytes(self.content(), self._dtype, self._shape)
            values.flags.writeable = False
            self._loaded = weakref.ref(values)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process or machine cannot be assumed to see the file.
        return MemoryWeights, (self.array(),)

    def sample(self) -> bytes:
        sample = bytearray(min(_SAMPLE_BYTES, self.length - self.length // 2))
        self._file.read_into(sample, self._offset + self.length // 2)
        return bytes(sample)

    def content(self) -> memoryview:
        if self.length >= _MAP_FROM_BYTES and self._offset % numpy_dtype(self._dtype).itemsize == 0:
            self._file.check_unchanged()
            lead = self._offset % mmap.ALLOCATIONGRANULARITY
            mapped = mmap.mmap(
                self._file.file.fileno(),
                lead + self.length,
                access=mmap.ACCESS_READ,
                offset=self._offset - lead,
            )
            return memoryview(mapped)[lead:]
        # Unlike the heap, a mapping goes back to the system as soon as it is dropped.
        content = memoryview(mmap.mmap(-1, max(self.length, 1)))[: self.length]
        self._file.read_into(content, self._offset)
        return content


def stored_content(weights: Weights) -> memoryview:
    """As a file holds them, without a copy where that is how they are held."""
    return weights.content() if isinstance(weights, FileWeights) else to_bytes(weights.array())


def sample_of(weights: Weights) -> bytes:
    """Equal for equal weights, and far cheaper than their digest."""
    if isinstance(weights, FileWeights):
        return weights.sample()
    if weights.array().dtype == object:
        return b""
    content = stored_content(weights)
    return bytes(content[len(content) // 2 :][:_SAMPLE_BYTES])


class ScratchWeights:
    """Moves large arrays to one unnamed temporary file, since each device keeps its own copy."""

    def __init__(self) -> None:
        self._file: WeightFile | None = None

    def keep(self, values: Array) -> Weights:
        if values.nbytes < LARGE_BYTES or values.dtype == object:
            return MemoryWeights(values)
        try:
            if self._file is None:
                file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (WeightFile closes it)
                self._file = WeightFile(file, "a temporary file", private=True)
            content = to_bytes(values)
            with self._file.lock:
                offset = self._file.file.seek(0, os.SEEK_END)
                while content:
                    content = content[self._file.file.write(content) :]
        except OSError:  # a full or read-only disk costs memory, and nothing else
            return MemoryWeights(values)
        return FileWeights(self._file, offset, dtype_of(values), values.shape)


class WeightStore:
    """Appends constants to one file, each content once, aligned so that it can be mapped."""

    def __init__(self, file: IO[bytes], location: str) -> None:
        self._file, self.location = file, location
        self._spans: dict[str, tuple[int, int]] = {}
        self._size = 0

    def add(self, weights: Weights) -> tuple[int, int]:
        """Their offset and length in the file."""
        if weights.digest not in self._spans:
            content = stored_content(weights)
            alignment = _PAGE_BYTES if len(content) >= 16 * _PAGE_BYTES else _LINE_BYTES
            padding = -self._size % alignment
            self._file.write(bytes(padding))
            self._file.write(content)
            self._file.flush()
            self._spans[weights.digest] = (self._size + padding, len(content))
            self._size += padding + len(content)
        return self._spans[weights.digest]


@dataclass(frozen=True)
class Zeros:
    """The start of a variable, or a stand-in for weights whose values do not matter."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def digest(self) -> str:
        return f"zeros {self.dtype} {self.shape}"

    def array(self) -> Array:
        if self.dtype == "string":
            return np.full(self.shape, "", object)
        return np.zeros(self.shape, numpy_dtype(self.dtype))


class Ones(Zeros):
    """A stand-in that may be divided by."""

    @property
    def digest(self) -> str:
        return f"ones {self.dtype} {self.shape}"

    def array(self) -> Array:
        return np.ones(self.shape, numpy_dtype(self.dtype))
