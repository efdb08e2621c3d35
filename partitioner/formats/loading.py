"""Opens a model, telling the formats apart by content."""

from __future__ import annotations

import mmap
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from partitioner.collector import collecting_rarely
from partitioner.errors import InvalidModel
from partitioner.formats.folders import (
    context_limit,
    is_model_folder,
    model_file_in,
    settings_folder,
)
from partitioner.formats.hub import is_hub_address, local_path
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.lookup import sniff
from partitioner.formats.protocol import ModelFile
from partitioner.formats.state import CACHE_PREFIX
from partitioner.formats.weights import WeightFile
from partitioner.graph import Graph
from partitioner.graph.rewriting import with_signature


@runtime_checkable
class ProtobufMessage(Protocol):
    """Such as `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


ModelSource = str | os.PathLike[str] | bytes | Mapping[str, Any] | ProtobufMessage

# A smaller file is read whole, after which its owner may overwrite it.
_STAYS_IN_FILE_FROM_BYTES = 4 << 20


def load_model(
    source: ModelSource,
    *,
    name: str | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
    signature: str | None = None,
) -> Graph:
    """Read an ONNX or TFLite model or a JSON description, from a path, bytes or a parsed document.

    A path may also be a folder as onnxruntime-genai's builder or Optimum writes it, or
    `hf://owner/name[/file]`, which is fetched from the Hugging Face Hub.

    Only a model read from a path may have external data, and only within its own folder. `name`
    stands in for the file's name, which a model goes by unless it is a description with its own.
    `signature` chooses among a TFLite model's entry points.
    """
    return with_signature(_load(source, name, limits), signature)


@collecting_rarely()
def _load(source: ModelSource, name: str | None, limits: ModelLimits) -> Graph:
    if isinstance(source, ProtobufMessage):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(ModelFile(bytes(source), name), limits)
    if not isinstance(source, str | os.PathLike):
        from partitioner.formats.description.converter import read_description

        return read_description(source, name or "model", limits)
    path = local_path(source)
    if not os.path.isdir(path):
        return _load_file(path, name, limits)
    if not (is_model_folder(path) or is_hub_address(source)):
        raise InvalidModel(
            f"{path} is a folder, not a model file, and has no model.onnx. A bundle is planned "
            "already: it goes to `run`, `bench` or `verify`"
        )
    model = _load_file(model_file_in(path), name or Path(source).absolute().name or None, limits)
    is_decoder = any(each.startswith(CACHE_PREFIX) for each in model.inputs)
    return (
        replace(model, context_limit=context_limit(settings_folder(path))) if is_decoder else model
    )


def _load_file(path: Path, name: str | None, limits: ModelLimits) -> Graph:
    try:
        file = WeightFile(path.open("rb", buffering=0), os.fspath(path))
        if file.size < _STAYS_IN_FILE_FROM_BYTES:
            return _read(ModelFile(file.file.read(), name or path.stem, path), limits)
        with mmap.mmap(file.file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _read(ModelFile(content, name or path.stem, path, file), limits)
    except OSError as cause:
        raise InvalidModel(f"cannot read {path}: {cause.strerror}") from cause
    except InvalidModel as cause:
        raise InvalidModel(f"{name or path}: {cause}", **cause.details) from cause


def _read(source: ModelFile, limits: ModelLimits) -> Graph:
    if not source.content:
        raise InvalidModel("the file is empty")
    return sniff(source.content).read(source, limits)
