"""Reads a TFLite file: its entry points, its metadata, and the files attached to it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.protocol import ModelFile
from partitioner.formats.tflite.flatbuffer import Flatbuffer, attachments_of
from partitioner.formats.tflite.groups import with_initialisers
from partitioner.formats.tflite.native import INDEXED_METADATA, OPERATION_NAMES, FileRecord
from partitioner.formats.tflite.stored_weights import with_weights_unpacked
from partitioner.formats.tflite.subgraphs import SubgraphReader
from partitioner.formats.tflite.tensor_converter import TensorConverter
from partitioner.graph import Graph


def read_tflite(source: ModelFile, limits: ModelLimits) -> Graph:
    """The first subgraph, which is what a runtime invokes unless it is given a signature."""
    flatbuffer = Flatbuffer(source, limits)
    tensors, extras = TensorConverter(flatbuffer, limits), _extras(flatbuffer, source)
    file, size = source.file, len(source.content)
    sha256 = file.digest(0, size) if file else hashlib.sha256(source.content).hexdigest()
    metadata = _texts(extras)

    def entry_point(index: int, signature: Any = None) -> Graph:
        reader = SubgraphReader(flatbuffer, tensors, limits)
        graph = with_initialisers(reader.read(index))
        _check_interface(graph)
        native = replace(extras, subgraph_name=graph.native.subgraph_name)
        graph = replace(graph, name=source.name or "model", metadata=metadata, sha256=sha256)
        if signature is None:
            return replace(graph, native=native)
        key = (signature.signatureKey or b"").decode(errors="replace")
        native = replace(
            native,
            signature_inputs=_aliases(key, signature.inputs, reader.names, graph),
            signature_outputs=_aliases(key, signature.outputs, reader.names, graph),
        )
        # Plans and costs of one entry point must not pass for another's.
        own = hashlib.sha256(f"{sha256} {key}".encode()).hexdigest() if index else sha256
        return replace(graph, native=native, signature=key, sha256=own)

    graphs = [entry_point(each.subgraphIndex, each) for each in flatbuffer.signatures]
    first = next((graph for graph in graphs if graph.sha256 == sha256), None) or entry_point(0)
    return replace(first, signatures={str(graph.signature): graph for graph in graphs})


def read_step(content: bytes, name: str, limits: ModelLimits) -> Graph:
    """The sub-model that `write_step` was given, without the operators that its file adds."""
    source = ModelFile(content, name)
    flatbuffer = Flatbuffer(source, limits)
    try:
        names = [str(each) for each in json.loads(flatbuffer.metadata[OPERATION_NAMES])]
    except (KeyError, ValueError, TypeError) as cause:
        raise InvalidModel("it does not name its operations, and so is not a step") from cause
    reader = SubgraphReader(flatbuffer, TensorConverter(flatbuffer, limits), limits)
    # Those that the file adds get names that no operation of a plan has.
    graph = reader.read(0, [each or f"\0{position}" for position, each in enumerate(names)])
    graph = with_weights_unpacked(with_initialisers(graph), keep=set(names))
    own = tuple(op for op in graph.operations if op.name in names)
    used = {*graph.inputs, *graph.outputs, *(name for op in own for name in op.reads + op.writes)}
    return replace(
        graph,
        operands={name: operand for name, operand in graph.operands.items() if name in used},
        operations=own,
        folded=(),
        native=_extras(flatbuffer, source),
    )


def _extras(flatbuffer: Flatbuffer, source: ModelFile) -> FileRecord:
    metadata = {k: v for k, v in flatbuffer.metadata.items() if k not in INDEXED_METADATA}
    return FileRecord(
        description=flatbuffer.description, metadata=metadata, attachments=attachments_of(source)
    )


def _texts(extras: FileRecord) -> dict[str, str]:
    """The metadata and the attached files that are text. The others are only written back."""
    entries = {key.decode(errors="replace"): value for key, value in extras.metadata.items()}
    texts = {}
    for key, value in {**entries, **extras.attachments}.items():
        text = value.rstrip(b"\0").decode(errors="replace")
        if "\0" not in text and "\ufffd" not in text:
            texts[key] = text
    return texts


def _aliases(key: str, entries: Any, names: list[str], graph: Graph) -> Mapping[bytes, str]:
    aliases = {}
    for entry in entries or ():
        name = names[entry.tensorIndex] if entry.tensorIndex < len(names) else None
        if name not in (*graph.inputs, *graph.outputs):
            raise InvalidModel(
                f"signature {key!r:.100} names tensor {entry.tensorIndex}, which is not an input "
                "or an output of its subgraph"
            )
        aliases[entry.name or b""] = str(name)
    return aliases


def _check_interface(graph: Graph) -> None:
    for name in (*graph.inputs, *graph.outputs):
        if graph.operands[name].dtype is None:
            raise InvalidModel(f"{name!r} is a resource or a list, which a caller cannot hold")
