"""Parses an ONNX file, leaving its large initializers where they are."""

from __future__ import annotations

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.initializers import TensorReader, lacking_files
from partitioner.formats.onnx.reader import read_onnx
from partitioner.formats.onnx.type_protos import text
from partitioner.formats.onnx.wire_format import (
    Malformed,
    Span,
    Truncated,
    without_large_initializers,
)
from partitioner.formats.other_files import what_file_is
from partitioner.formats.protocol import ModelFile
from partitioner.graph import Graph

# Hashing a mapped file in one call brings all of it into memory, and cannot be interrupted.
_MOST_HASHED_AT_ONCE = 64 << 20
_HEAD_BYTES = 4096
# Writers put the fields in order: the IR version, a small number, and then some text or the graph.
_ONNX_START = re.compile(rb"\x08([\x01-\x3f]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)|\Z)")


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
    file = source.file
    model, spans = _decoded(source)
    tensors, in_file = TensorReader(source.path, limits), {}
    if file:
        for position, (offset, length) in spans.items():
            tensor = model.graph.initializer[position]
            in_file[position] = tensors.in_file(text(tensor.name), tensor, file, offset, length)
    name = source.name or text(model.graph.name) or "model"
    try:
        graph = read_onnx(model, name, tensors, limits, in_file)
    except InvalidModel as cause:
        # All of them, so that nobody learns what is missing a file at a time.
        missing = tensors.missing_files(model) if "missing_files" in cause.details else {}
        if not missing:
            raise
        raise lacking_files(missing) from cause
    for input_name in graph.inputs:
        if graph.operands[input_name].dtype is None:
            raise InvalidModel(f"input {input_name!r} has no dtype")
    return graph, tensors


def _decoded(source: ModelFile) -> tuple[onnx.ModelProto, dict[int, Span]]:
    try:
        # Walked in any case, since it says where a file breaks off and protobuf does not.
        stripped, spans = without_large_initializers(source.content)
        model = onnx.ModelProto.FromString(stripped if source.file else source.content[:])
    except Truncated as cause:
        raise _unreadable(source, f"truncated: {cause}; copy or download it again") from cause
    except (Malformed, DecodeError) as cause:
        raise _unreadable(source, f"damaged: {cause}") from cause
    if not model.HasField("graph") or not model.opset_import:
        lacking = "opset" if model.HasField("graph") else "graph"
        raise _unreadable(source, f"truncated or incomplete: it has no {lacking}")
    return model, spans


def _unreadable(source: ModelFile, fault: str) -> InvalidModel:
    """`fault` is what to say if the file was ever an ONNX model."""
    head = source.content[:_HEAD_BYTES]
    return InvalidModel(f"the file is {fault if _ONNX_START.match(head) else what_file_is(head)}")
