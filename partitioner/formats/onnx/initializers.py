"""Turns ONNX tensors into constants. The only place that follows a model's external data."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from onnx import numpy_helper

from partitioner.errors import InvalidModel, TooLarge
from partitioner.formats.bit_packing import to_bytes
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.passes.kernel_cost import STRING_OVERHEAD_BYTES
from partitioner.formats.onnx.tensor_walk import tensors_in, tensors_of
from partitioner.formats.onnx.type_protos import DTYPES, text
from partitioner.formats.weights import (
    LARGE_BYTES,
    FileWeights,
    MemoryWeights,
    ScratchWeights,
    WeightFile,
)
from partitioner.graph import Operand
from partitioner.graph.dtypes import Array, dtype_of

_EXPANDED_ANYWAY_BYTES = 256 << 20
_EXPANDED_FOR_EACH_STORED = 1000
_MAX_LISTED_FILES = 10_000
_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


class TensorReader:
    """Without the model's `path`, as for one given as bytes, all external data is refused."""

    def __init__(self, path: Path | None, limits: ModelLimits) -> None:
        self._path, self._limits = path, limits
        # The size of the constants read so far, as they are stored.
        self.stored_bytes = 0
        self._files: dict[str, WeightFile] = {}
        self._scratch = ScratchWeights()
        self._expanded_bytes = 0
        self._external_digests: list[str] = []

    @property
    def data_files(self) -> tuple[str, ...]:
        return tuple(str(each.file.name) for each in self._files.values())

    def model_digest(self, file_digest: str) -> str:
        """Covers the external data read so far, since other weights make another model."""
        if not self._external_digests:
            return file_digest
        return hashlib.sha256("".join([file_digest, *self._external_digests]).encode()).hexdigest()

    def missing_files(self, model: onnx.ModelProto) -> dict[str, str]:
        """The external files that are not beside it, each with a constant that it holds."""
        owners: dict[str, str] = {}
        for name, tensor in tensors_of(model):
            if _is_external(tensor):
                owners.setdefault(_entries(tensor).get("location", ""), name)
        return {
            at: name for at, name in owners.items() if not os.path.isfile(self._target(name, at))
        }

    def constant(self, name: str, tensor: onnx.TensorProto) -> Operand:
        if not _is_external(tensor):
            self._declared(name, tensor)
            try:
                values = numpy_helper.to_array(tensor)
            except (ValueError, TypeError, IndexError) as cause:
                raise InvalidModel(f"constant {name!r} holds the wrong data: {cause}") from cause
            self.stored_bytes += values.nbytes
            return self.from_array(name, values)
        entries = _entries(tensor)
        file = self._open(name, entries.get("location", ""))
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or None
        except ValueError as cause:
            raise InvalidModel(f"constant {name!r} has a bad external offset or length") from cause
        operand = self.in_file(name, tensor, file, offset, length)
        assert operand.data is not None
        self._external_digests.append(operand.data.digest)
        return operand

    def in_file(
        self, name: str, tensor: onnx.TensorProto, file: WeightFile, offset: int, length: int | None
    ) -> Operand:
        dtype, shape = self._declared(name, tensor)
        weights = FileWeights(file, offset, dtype, shape)
        if dtype == "string" or length not in (None, weights.length):
            raise InvalidModel(
                f"constant {name!r} has {length} bytes of data, which do not fit its type and shape"
            )
        if not 0 <= offset <= file.size - weights.length:
            raise InvalidModel(
                f"{file.label} is truncated: constant {name!r} lies at bytes {offset} to "
                f"{offset + weights.length}, and the file has {file.size}"
            )
        self.stored_bytes += weights.length
        small = weights.length < LARGE_BYTES
        data = MemoryWeights(weights.array().copy()) if small else weights
        return Operand(name, dtype, shape, constant=True, data=data)

    def from_array(self, name: str, values: Array) -> Operand:
        data = self._scratch.keep(values)
        return Operand(name, dtype_of(values), values.shape, constant=True, data=data)

    def sparse_constant(self, name: str, sparse: onnx.SparseTensorProto) -> Operand:
        values, indices = self._array(name, sparse.values), self._array(name, sparse.indices)
        item_bytes = STRING_OVERHEAD_BYTES if values.dtype == object else values.itemsize
        self._expanded_bytes += abs(math.prod(sparse.dims)) * item_bytes
        allowed = _EXPANDED_ANYWAY_BYTES + _EXPANDED_FOR_EACH_STORED * self.stored_bytes
        if self._expanded_bytes > (allowed := min(allowed, self._limits.max_folded_bytes)):
            raise TooLarge(f"sparse constant {name!r} expands past {allowed:,} bytes")
        try:
            dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (ValueError, IndexError) as cause:
            raise InvalidModel(f"sparse constant {name!r} is malformed: {cause}") from cause
        return self.from_array(name, dense)

    def embed(self, attributes: Iterable[onnx.AttributeProto]) -> None:
        """Move external data into these attributes, so that no runtime is ever handed a path."""
        for name, tensor in tensors_in(attributes):
            if _is_external(tensor):
                tensor.raw_data = bytes(to_bytes(self._array(name, tensor)))
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")

    def _array(self, name: str, tensor: onnx.TensorProto) -> Array:
        data = self.constant(name, tensor).data
        assert data is not None
        return data.array()

    def _declared(self, name: str, tensor: onnx.TensorProto) -> tuple[str, tuple[int, ...]]:
        if tensor.data_type not in DTYPES:
            raise InvalidModel(f"constant {name!r} has the unknown dtype {tensor.data_type}")
        if any(dim < 0 for dim in tensor.dims):
            raise InvalidModel(f"constant {name!r} has a negative dimension: {list(tensor.dims)}")
        dtype, shape = DTYPES[tensor.data_type], tuple(tensor.dims)
        self._limits.check_operand(Operand(name, dtype, shape))
        return dtype, shape

    def _open(self, name: str, location: str) -> WeightFile:
        if location not in self._files:
            target = self._target(name, location)
            try:
                if not target.is_file():
                    raise lacking_files({location: name})
                file = target.open("rb", buffering=0)
            except OSError as cause:
                raise InvalidModel(
                    f"cannot read {location!r}, the external data of {name!r}: {cause.strerror}"
                ) from cause
            self._files[location] = WeightFile(file, location)
        return self._files[location]

    def _target(self, name: str, location: str) -> Path:
        if self._path is None:
            raise InvalidModel(
                f"constant {name!r} keeps its data in the external file {location!r}, which did "
                "not come with the model; supply both, or save the model as one file"
            )
        # Read the Windows way, which also catches what is absolute or climbs on POSIX.
        path = PureWindowsPath(location)
        if not path.parts or path.anchor or ".." in path.parts:
            raise InvalidModel(
                f"constant {name!r} names the external file {location!r}, which is not inside the "
                "model's folder"
            )
        target = Path(os.path.realpath(self._path.parent.joinpath(*path.parts)))
        if not any(map(target.is_relative_to, _allowed_folders(self._path))):
            raise InvalidModel(
                f"constant {name!r} names the external file {location!r}, which a link leads "
                "out of the model's folder; put the file itself there"
            )
        return target


def lacking_files(owners: Mapping[str, str]) -> InvalidModel:
    first, *others = owners
    more = f" Also missing: {', '.join(f'{each!r:.200}' for each in others[:3])}" * bool(others)
    more += f" and {len(others) - 3:,} more" * (len(others) > 3)
    return InvalidModel(
        f"cannot read {first!r:.200}, the external data of {owners[first]!r:.200}: there is no "
        f"such file beside the model, whose weight files must come with it{'.' * bool(more)}{more}",
        missing_files=[each[:1000] for each in list(owners)[:_MAX_LISTED_FILES]],
    )


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _allowed_folders(model: Path) -> Iterator[Path]:
    """The folders in which a model's external data may lie, once links are followed."""
    yield Path(os.path.realpath(model.parent))
    # A hub's cache links the model and its data alike into one folder of blobs.
    real = Path(os.path.realpath(model))
    yield real.parent
    # Hugging Face's links large blobs on to CACHE/blobs/XX/, and keeps others in CACHE/REPO/blobs/.
    shared = real.parent.parent.parent / "blobs"
    if os.path.isfile(shared / _SHARED_BLOBS_MARKER):
        yield shared
