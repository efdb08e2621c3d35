"""Parses an ONNX file, leaving its large initializers where they are."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.initializers import TensorReader
from partitioner.formats.onnx.reader import read_onnx
from partitioner.formats.onnx.type_protos import text
from partitioner.formats.onnx.wire_format import Malformed, without_large_initializers
from partitioner.formats.protocol import ModelFile
from partitioner.graph import Graph

_OTHER_FILES = {
    (0, b"version https://git-lfs"): "a Git LFS pointer, not the model itself; run `git lfs pull`",
    (0, b"PK\x03\x04"): "a zip archive, perhaps a PyTorch checkpoint; export the model to ONNX",
    (0, b"\x1f\x8b"): "compressed with gzip; unpack it first",
    (0, b"\x89HDF"): "an HDF5 file, perhaps from Keras; export the model to ONNX",
    (0, b"<"): "a web page or XML, not a model; check the address that it came from",
    (4, b"ORTM"): "in ONNX Runtime's own format; use the ONNX file that it was made from",
}
# Hashing a mapped file in one call brings all of it into memory, and cannot be interrupted.
_MOST_HASHED_AT_ONCE = 64 << 20


def read_model_file(source: ModelFile, limits: ModelLimits) -> Graph:
    content, file = source.content, source.file
    if file and len(content) <= _MOST_HASHED_AT_ONCE:
        # That one call releases the interpreter's lock, so it runs beside the parsing.
        with ThreadPoolExecutor(1) as beside:
            hashed = beside.submit(hashlib.sha256, content)
            graph, tensors = _parsed(source, limits)
        file.check_unchanged()
        digest = hashed.result().hexdigest()
    else:
        graph, tensors = _parsed(source, limits)
        digest = file.digest(0, len(content)) if file else hashlib.sha256(content).hexdigest()
    return replace(graph, sha256=tensors.model_digest(digest), data_files=tensors.data_files)


def _parsed(source: ModelFile, limits: ModelLimits) -> tuple[Graph, TensorReader]:
    content, file = source.content, source.file
    for (offset, signature), what in _OTHER_FILES.items():
        if content[offset : offset + len(signature)] == signature:
            raise InvalidModel(f"the file is {what}")
    try:
        # Walked in any case, since it says where a file breaks off and protobuf does not.
        stripped, spans = without_large_initializers(content)
        model = onnx.ModelProto.FromString(stripped if file else content[:])
    except (Malformed, DecodeError) as cause:
        raise InvalidModel(
            f"the file is truncated, or is not ONNX, TFLite or a JSON description ({cause})"
        ) from cause
    tensors, in_file = TensorReader(source.path, limits), {}
    if file:
        for position, (offset, length) in spans.items():
            tensor = model.graph.initializer[position]
            in_file[position] = tensors.in_file(text(tensor.name), tensor, file, offset, length)
    name = source.name or text(model.graph.name) or "model"
    graph = read_onnx(model, name, tensors, limits, in_file)
    for input_name in graph.inputs:
        if graph.operands[input_name].dtype is None:
            raise InvalidModel(f"input {input_name!r} has no dtype")
    return graph, tensors
