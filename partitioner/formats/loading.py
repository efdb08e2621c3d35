"""Opens a model, telling the formats apart by content."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from partitioner.documents import parse_json
from partitioner.errors import InvalidModel
from partitioner.formats.description.converter import read_description
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.onnx.initializers import TensorReader
from partitioner.formats.onnx.reader import read_onnx
from partitioner.formats.onnx.type_protos import text
from partitioner.formats.onnx.wire_format import Content, Malformed, without_large_initializers
from partitioner.formats.weights import WeightFile
from partitioner.graph import Graph

ModelSource = str | os.PathLike[str] | bytes | Mapping[str, Any] | onnx.ModelProto

# A smaller file is read whole, after which its owner may overwrite it.
_STAYS_IN_FILE_FROM_BYTES = 4 << 20
_OTHER_FILES = {
    (0, b"version https://git-lfs"): "a Git LFS pointer, not the model itself; run `git lfs pull`",
    (0, b"PK\x03\x04"): "a zip archive, perhaps a PyTorch checkpoint; export the model to ONNX",
    (0, b"\x1f\x8b"): "compressed with gzip; unpack it first",
    (0, b"\x89HDF"): "an HDF5 file, perhaps from Keras; export the model to ONNX",
    (0, b"<"): "a web page or XML, not a model; check the address that it came from",
    (4, b"TFL3"): "a TFLite model; convert it to ONNX",
    (4, b"ORTM"): "in ONNX Runtime's own format; use the ONNX file that it was made from",
}


def load_model(
    source: ModelSource, *, name: str | None = None, limits: ModelLimits = DEFAULT_LIMITS
) -> Graph:
    """Read an ONNX model or a JSON description from a path, from bytes, or from a parsed document.

    Only a model read from a path may have external data, and only within its own folder. `name`
    stands in for the file's name, which a model goes by unless it is a description with its own.
    """
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(bytes(source), name, None, None, limits)
    if not isinstance(source, str | os.PathLike):
        return read_description(source, name or "model", limits)
    path = Path(source)
    if os.path.isdir(path):
        raise InvalidModel(
            f"{path} is a folder, not a model file. A bundle is planned already: it goes to "
            "`run`, `bench` or `verify`"
        )
    try:
        file = WeightFile(path.open("rb", buffering=0), os.fspath(source))
        if file.size < _STAYS_IN_FILE_FROM_BYTES:
            return _read(file.file.read(), name or path.stem, path, None, limits)
        with mmap.mmap(file.file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _read(content, name or path.stem, path, file, limits)
    except OSError as cause:
        raise InvalidModel(f"cannot read {path}: {cause.strerror}") from cause
    except InvalidModel as cause:
        raise InvalidModel(f"{name or path}: {cause}") from cause


def _read(
    content: Content,
    name: str | None,
    path: Path | None,
    file: WeightFile | None,
    limits: ModelLimits,
) -> Graph:
    head = content[:4096]
    if not head:
        raise InvalidModel("the file is empty")
    for (offset, signature), what in _OTHER_FILES.items():
        if head.startswith(signature, offset):
            raise InvalidModel(f"the file is {what}")
    if head.decode(json.detect_encoding(head), "ignore").lstrip().startswith(("{", "[", "//")):
        return read_description(parse_json(content[:], InvalidModel), name or "model", limits)
    try:
        # Walked in any case, since it says where a file breaks off and protobuf does not.
        stripped, spans = without_large_initializers(content)
        model = onnx.ModelProto.FromString(stripped if file else content[:])
    except (Malformed, DecodeError) as cause:
        raise InvalidModel(
            f"the file is truncated, or is neither ONNX nor a JSON description ({cause})"
        ) from cause
    tensors, in_file = TensorReader(path, limits), {}
    if file:
        for position, (offset, length) in spans.items():
            tensor = model.graph.initializer[position]
            in_file[position] = tensors.in_file(text(tensor.name), tensor, file, offset, length)
    graph = read_onnx(model, name or text(model.graph.name) or "model", tensors, limits, in_file)
    for input_name in graph.inputs:
        if graph.operands[input_name].dtype is None:
            raise InvalidModel(f"input {input_name!r} has no dtype")
    digest = file.digest(0, len(content)) if file else hashlib.sha256(content).hexdigest()
    return replace(graph, sha256=tensors.model_digest(digest))
