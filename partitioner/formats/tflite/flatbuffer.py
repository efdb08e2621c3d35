"""Unpacks a TFLite file into the schema's objects, leaving its buffers where they are."""

from __future__ import annotations

import copy
import io
import mmap
import struct
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.errors import InvalidModel, TooLarge
from partitioner.formats.limits import ModelLimits
from partitioner.formats.protocol import ModelFile

_SCHEMA_VERSION = 3
# The position of `data` in a Buffer's table of fields.
DATA_FIELD = 4
_MAX_ATTACHED_BYTES = 256 << 20
# What the generated readers raise when an offset leads astray.
_UNREADABLE = (struct.error, TypeError, ValueError, IndexError, OverflowError)


class Span(NamedTuple):
    offset: int
    length: int


class Flatbuffer:
    """Every offset is followed once here, so that nothing later can run off the file's end."""

    def __init__(self, source: ModelFile, limits: ModelLimits) -> None:
        self.file, self.content = source.file, source.content
        if self.file:
            # The arrays that are unpacked point into it, so it cannot be closed on a schedule.
            self.content = mmap.mmap(self.file.file.fileno(), 0, access=mmap.ACCESS_READ)
        self._place = "its header"
        try:
            self._unpack(schema.Model.GetRootAs(self.content), limits)
        except _UNREADABLE as cause:
            raise self._truncated() from cause

    def read(self, span: Span) -> bytes:
        return self.content[span.offset : span.offset + span.length]

    def span(self, buffer: int, owner: str) -> Span:
        if buffer and buffer >= len(self._spans):
            raise InvalidModel(f"{owner} has buffer {buffer}, and the file has {len(self._spans)}")
        return self._spans[buffer] if buffer else Span(0, 0)

    def _unpack(self, model: Any, limits: ModelLimits) -> None:
        self.description = model.Description()
        self._spans = []
        for index in range(model.BuffersLength()):
            self._place = f"buffer {index}"
            self._spans.append(self._span_of(model.Buffers(index)))
        self._place = "its list of subgraphs"
        self._check_counts([model.Subgraphs(i) for i in range(model.SubgraphsLength())], limits)
        self.codes = self._table(model, "OperatorCodes", schema.OperatorCodeT)
        self.subgraphs = self._table(model, "Subgraphs", schema.SubGraphT)
        self.signatures = self._table(model, "SignatureDefs", schema.SignatureDefT)
        self.metadata = {
            entry.name: self.read(self.span(entry.buffer, f"the metadata {entry.name!r:.100}"))
            for entry in self._table(model, "Metadata", schema.MetadataT)
            if entry.name
        }
        if model.Version() != _SCHEMA_VERSION:
            raise InvalidModel(f"its schema has version {model.Version()}, and TFLite's is 3")
        for code in self.codes:
            code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        self._place = "an operator's options"
        for operator in (op for subgraph in self.subgraphs for op in subgraph.operators or ()):
            if operator.largeCustomOptionsOffset > 1:
                span = Span(operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize)
                operator.customOptions = np.frombuffer(self.read(self._checked(span)), "u1")
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0

    def _table(self, model: Any, name: str, kind: Any) -> list[Any]:
        entries = []
        for index in range(getattr(model, f"{name}Length")()):
            self._place = f"entry {index} of its {name}"
            entry = kind.InitFromObj(getattr(model, name)(index))
            # The file's owner may overwrite it.
            entries.append(copy.deepcopy(entry) if self.file else entry)
        return entries

    def _check_counts(self, subgraphs: list[Any], limits: ModelLimits) -> None:
        """Tables may be shared, by which a small file could stand for a huge model."""
        operators = sum(subgraph.OperatorsLength() for subgraph in subgraphs)
        tensors = sum(subgraph.TensorsLength() for subgraph in subgraphs)
        if 8 * (operators + tensors) > len(self.content):
            raise self._truncated()
        limits.check_operations(operators)

    def _span_of(self, buffer: Any) -> Span:
        if buffer.Offset() > 1:  # past the flatbuffer's end
            return self._checked(Span(buffer.Offset(), buffer.Size()))
        if buffer.DataIsNone():
            return Span(0, 0)
        table = buffer._tab
        return self._checked(Span(table.Vector(table.Offset(DATA_FIELD)), buffer.DataLength()))

    def _checked(self, span: Span) -> Span:
        if sum(span) > len(self.content):
            raise self._truncated()
        return span

    def _truncated(self) -> InvalidModel:
        return InvalidModel(
            f"the TFLite file is truncated or damaged: {self._place} does not lie within its "
            f"{len(self.content):,} bytes"
        )


def attachments_of(source: ModelFile) -> dict[str, bytes]:
    """TFLite's metadata tools append labels and vocabularies as a zip archive."""
    file = source.file.file if source.file else io.BytesIO(source.content)
    if not zipfile.is_zipfile(file):
        return {}
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_ATTACHED_BYTES:
                raise TooLarge(f"its attached files have over {_MAX_ATTACHED_BYTES:,} bytes")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError, *_UNREADABLE) as cause:
        raise InvalidModel(f"the archive of files at its end is damaged: {cause}") from cause
