"""The JSON description: another way to write a graph of ONNX's operators."""

from __future__ import annotations

import json

from partitioner.documents import parse_json
from partitioner.errors import InvalidModel
from partitioner.formats.description.converter import read_description
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.onnx_format import OnnxFormat
from partitioner.formats.other_files import what_document_is
from partitioner.formats.protocol import ModelFile
from partitioner.graph import Graph


class DescriptionFormat(OnnxFormat):
    def sniff(self, head: bytes) -> bool:
        return (
            head.decode(json.detect_encoding(head), "ignore").lstrip().startswith(("{", "[", "//"))
        )

    def read(self, source: ModelFile, limits: ModelLimits) -> Graph:
        document = parse_json(source.content[:], InvalidModel)
        if what := what_document_is(document):
            raise InvalidModel(f"the file is {what}")
        return read_description(document, source.name or "model", limits)
