"""Reads and writes .npz archives, never with pickle."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from partitioner.graph.dtypes import Array, dtype_of

from ..errors import HetplanError, InvalidInput, TooLarge
from ..types import Value


def read_npz(file: IO[bytes], label: str, max_bytes: int | None = None) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename[-1:] != "/"]
            if max_bytes is not None and sum(member.file_size for member in members) > max_bytes:
                raise TooLarge(f"{label} unpacks to more than {max_bytes:,} bytes, the limit")
            arrays = {}
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as content:
                    arrays[name] = read_npy(content, member.file_size, f"{name!r} in {label}")
            return arrays
    except (HetplanError, MemoryError):
        raise
    except Exception as cause:  # each of a zip's compression methods has errors of its own
        raise InvalidInput(f"{label} is not a readable .npz archive: {cause}") from cause


def read_npy(file: IO[bytes], size: int, label: str) -> Array:
    """`size` is the file's length, against which the header is checked before any allocation."""
    npy = np.lib.format
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InvalidInput(f"{label} holds pickled objects; save text as a string dtype")
        if math.prod(shape) * max(dtype.itemsize, 1) > size:
            raise InvalidInput(f"{label} is truncated: it is too short for the shape {shape}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except InvalidInput:
        raise
    except Exception as cause:  # the header is parsed as Python, which can fail in many ways
        raise InvalidInput(f"{label} is not a readable .npy array: {cause}") from cause


def write_npz(file: IO[bytes], values: Mapping[str, Value]) -> None:
    """A sequence's or a map's items are stored as `name/0`, `name/1`…; an empty optional is not."""
    # Not np.savez, which takes some names as its own keywords.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in flattened(values).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def flattened(values: Mapping[str, Value]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            arrays |= flattened({f"{name}/{key}": item for key, item in items})
        elif value is not None:
            arrays[name] = _storable(np.asarray(value))
    return arrays


def _storable(array: Array) -> Array:
    """The format knows neither Python's strings nor the narrow types, so widen those."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if "float" in dtype_of(array) else np.int8)
    return array
