"""Writes graphs as a TFLite file."""

from __future__ import annotations

import copy
import hashlib
import io
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.formats.tflite.flatbuffer import DATA_FIELD
from partitioner.formats.tflite.native import (
    TENSOR_TYPES,
    FileRecord,
    record_of,
    subgraph_fields,
)
from partitioner.formats.tflite.wide_variables import with_wide_variables
from partitioner.formats.weights import MemoryWeights, stored_content
from partitioner.graph import Graph, Operand, Operation, Weights

NameOf = Callable[[Operand], bytes | None]
# TFLite Micro and Ethos-U read buffers in place, and need this.
_ALIGNMENT = 16
# A flatbuffer's offsets have 31 bits. A larger file keeps its buffers past the flatbuffer's end.
MAX_INLINE_BYTES = 2**31 - (64 << 20)


def nameless(operand: Operand) -> None:
    """For a file that is only run, so that equal steps are equal files."""


def operand_name(operand: Operand) -> bytes:
    return operand.name.encode()


@dataclass(frozen=True)
class TfliteFile:
    """The tables, and after them the buffers, which are not read until the file is put together."""

    tables: bytes
    # Each with its offset in the file and its length.
    buffers: list[tuple[Weights, int, int]]

    @property
    def digest(self) -> str:
        contents = "".join(weights.digest for weights, _, _ in self.buffers)
        return hashlib.sha256(self.tables + contents.encode()).hexdigest()

    def pieces(self) -> Iterator[bytes | memoryview]:
        yield self.tables
        end = len(self.tables)
        for weights, offset, length in self.buffers:
            # As a vector, a buffer has its length before it.
            yield struct.pack("<I", length % 2**32).rjust(offset - end, b"\0")
            yield stored_content(weights)
            end = offset + length
        # XNNPACK reads a little past the end of a buffer.
        yield bytes(_ALIGNMENT)

    def content(self, attachments: Mapping[str, bytes] | None = None) -> bytes:
        content = b"".join(self.pieces())
        if not attachments:
            return content
        file = io.BytesIO(content)
        # Stored rather than compressed, since the task libraries read them in place.
        with zipfile.ZipFile(file, "a") as archive:
            for name, attached in attachments.items():
                archive.writestr(zipfile.ZipInfo(name), attached)
        return file.getvalue()


class TfliteWriter:
    def __init__(self, name_of: NameOf = nameless) -> None:
        self._name_of = name_of
        self._model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], metadata=[])
        self._codes: dict[object, int] = {}
        self._buffers: dict[Weights, tuple[int, int]] = {}
        # For each subgraph: the index of each operand's tensor, and each operator's operation,
        # which is "" for one that a constant or a resource brought along.
        self.tensors: list[dict[str, int]] = []
        self.operations: list[list[str]] = []

    def add_graph(self, graph: Graph) -> int:
        """Gives the index of its subgraph."""
        index = len(self._model.subgraphs)
        name = graph.native.subgraph_name if graph.native else None
        subgraph = schema.SubGraphT(tensors=[], operators=[], name=name)
        self._model.subgraphs.append(subgraph)
        self.tensors.append({})
        self.operations.append([])
        subgraph.inputs = [self._tensor(index, graph.operands[name]) for name in graph.parameters]
        first = {op.name: op for each in graph.operations for op in each.native.initialisers}
        first |= {op.name: op for op in graph.operations if op.type == "CALL_ONCE"}
        for op in [*first.values(), *(op for op in graph.operations if op.name not in first)]:
            self._operator(index, op, graph.operands, op.name if op.name in graph.by_name else "")
        subgraph.outputs = [self._tensor(index, graph.operands[name]) for name in graph.outputs]
        return index

    def add_entry_point(self, graph: Graph) -> None:
        index, record = self.add_graph(graph), graph.native
        if graph.signature is None:
            return
        inputs, outputs = (
            [schema.TensorMapT(alias, self.tensors[index][name]) for alias, name in each.items()]
            for each in (record.signature_inputs, record.signature_outputs)
        )
        definition = schema.SignatureDefT(inputs, outputs, graph.signature.encode(), index)
        self._model.signatureDefs = [*(self._model.signatureDefs or ()), definition]

    def add_metadata(self, name: bytes, content: bytes) -> None:
        self._model.metadata.append(schema.MetadataT(name, self._bytes(content)))

    def describe(self, record: FileRecord) -> None:
        self._model.description = record.description
        for name, content in record.metadata.items():
            self.add_metadata(name, content)

    def finish(self) -> TfliteFile:
        """Each buffer is packed as a stub, whose offset is then turned to where its bytes go."""
        lengths = [length for _, length in self._buffers.values()]
        inline = sum(lengths) + 2 * _ALIGNMENT * len(lengths) <= MAX_INLINE_BYTES
        stub = {"data": np.zeros(0, "u1")} if inline else {"offset": 1, "size": 1}
        self._model.buffers = [schema.BufferT(), *(schema.BufferT(**stub) for _ in lengths)]
        builder = flatbuffers.Builder(1024)
        builder.Finish(self._model.Pack(builder), b"TFL3")
        tables = bytearray(builder.Output())
        root, end, placed = schema.Model.GetRootAs(tables), len(tables), []
        for weights, (index, length) in self._buffers.items():
            offset = end + 4 + -(end + 4) % _ALIGNMENT
            table = root.Buffers(index)._tab
            if inline:
                field = table.Pos + table.Offset(DATA_FIELD)
                struct.pack_into("<I", tables, field, offset - 4 - field)
            else:
                for slot, value in ((DATA_FIELD + 2, offset), (DATA_FIELD + 4, length)):
                    struct.pack_into("<Q", tables, table.Pos + table.Offset(slot), value)
            placed.append((weights, offset, length))
            end = offset + length
        return TfliteFile(bytes(tables), placed)

    def _operator(
        self, subgraph: int, op: Operation, operands: Mapping[str, Operand], name: str
    ) -> None:
        def indices(names: tuple[str, ...]) -> list[int]:
            # An initialiser from another step has only a token, which is not among the operands.
            real = (n for n in names if not n or (n in operands and not _is_token(operands[n])))
            return [self._tensor(subgraph, operands[n]) if n else -1 for n in real]

        operator = copy.copy(op.native.operator)
        operator.opcodeIndex, operator.debugMetadataIndex = self._code(op.native.code), -1
        operator.inputs, operator.outputs = indices(op.inputs), indices(op.outputs)
        operator.intermediates = [
            self._tensor(subgraph, o) for o in op.native.intermediates
        ] or None
        if op.bodies:
            field = "builtinOptions" if operator.builtinOptions else "builtinOptions2"
            setattr(operator, field, self._with_bodies(op))
        self._model.subgraphs[subgraph].operators.append(operator)
        self.operations[subgraph].append(name)

    def _with_bodies(self, op: Operation) -> Any:
        options = copy.copy(op.native.options)
        added = {key: self.add_graph(body) for key, body in op.bodies.items()}
        for field, key in subgraph_fields(options).items():
            setattr(options, field, added.get(key, list(added.values())))
        return options

    def _code(self, code: Any) -> int:
        key = (code.builtinCode, code.customCode, code.version)
        if key not in self._codes:
            self._codes[key] = len(self._codes)
            # Old runtimes know only the field of one byte.
            narrow = min(key[0], schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            self._model.operatorCodes.append(schema.OperatorCodeT(narrow, key[1], key[2], key[0]))
        return self._codes[key]

    def _tensor(self, subgraph: int, operand: Operand) -> int:
        known, record = self.tensors[subgraph], record_of(operand)
        if operand.name in known:
            return known[operand.name]
        tensor = copy.copy(record.tensor)
        known[operand.name] = len(known)
        self._model.subgraphs[subgraph].tensors.append(tensor)
        tensor.name, tensor.buffer = self._name_of(operand), 0
        tensor.type = TENSOR_TYPES.get(str(operand.dtype), tensor.type)
        _write_shape(tensor, operand)
        if record.quantisation:
            tensor.quantization = copy.deepcopy(tensor.quantization)
            for field, held in record.quantisation.items():
                setattr(tensor.quantization.details, field, self._tensor(subgraph, held))
        if record.recipe:
            op, source = record.recipe
            named = replace(op, inputs=(source.name,), outputs=(operand.name,))
            self._operator(subgraph, named, {source.name: source, operand.name: operand}, "")
        elif record.encoded is not None:
            tensor.buffer = self._bytes(record.encoded)
        elif operand.data and operand.estimated_bytes:
            tensor.buffer = self._buffer(operand.data, operand.estimated_bytes)
        return known[operand.name]

    def _bytes(self, content: bytes) -> int:
        weights = MemoryWeights(np.frombuffer(content, "u1"))
        return self._buffer(weights, len(content)) if content else 0

    def _buffer(self, weights: Weights, length: int) -> int:
        return self._buffers.setdefault(weights, (len(self._buffers) + 1, length))[0]


def _is_token(operand: Operand) -> bool:
    return record_of(operand).is_token


def _write_shape(tensor: Any, operand: Operand) -> None:
    """LiteRT starts from the shape, and the signature says which dimensions may differ."""
    dims, likely = operand.shape, operand.estimated_shape
    if dims is not None and len(dims) != len(likely):
        likely = tuple(dim if isinstance(dim, int) else 1 for dim in dims)
    tensor.shape, tensor.shapeSignature = np.array(likely, "<i4"), None
    if dims is not None and operand.static_shape is None:
        tensor.shapeSignature = np.array(
            [dim if isinstance(dim, int) else -1 for dim in dims], "<i4"
        )
    tensor.hasRank = dims is not None


def runnable_file(sub_model: Graph) -> tuple[TfliteFile, TfliteWriter]:
    writer = TfliteWriter()
    writer.add_graph(with_wide_variables(sub_model))
    # LiteRT reads this one, and then may compute in float16.
    hint = sub_model.native.metadata.get(_REDUCED_PRECISION) if sub_model.native else None
    if hint:
        writer.add_metadata(_REDUCED_PRECISION, hint)
    return writer.finish(), writer


_REDUCED_PRECISION = b"reduced_precision_support"
