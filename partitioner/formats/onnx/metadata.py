"""What an ONNX file says for people and for other tools, kept aside for the files that we write.

A runtime is never handed it: an exporter's stack traces can outweigh the graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx

from partitioner.formats.onnx.type_protos import text

MessageT = TypeVar("MessageT", bound=Any)

_NOTES = ("doc_string", "metadata_props")
_MODEL_FIELDS = (*_NOTES, "producer_name", "producer_version", "domain", "model_version")
_GRAPH_FIELDS = (*_NOTES, "name", "quantization_annotation")


@dataclass
class Metadata:
    """Messages that hold nothing else, under the names that the graph has for their subjects."""

    model: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    nodes: dict[str, onnx.NodeProto] = field(default_factory=dict)
    # By operation and attribute.
    bodies: dict[tuple[str, str], onnx.AttributeProto] = field(default_factory=dict)
    values: dict[str, onnx.ValueInfoProto] = field(default_factory=dict)
    constants: dict[str, onnx.TensorProto] = field(default_factory=dict)

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Metadata:
        header = _picked(model, (*_MODEL_FIELDS, "configuration"), onnx.ModelProto())
        _picked(model.graph, _GRAPH_FIELDS, header.graph)
        return cls(header)

    @property
    def properties(self) -> dict[str, str]:
        return {text(entry.key): text(entry.value) for entry in self.model.metadata_props}

    def keep_node(self, name: str, node: onnx.NodeProto) -> None:
        if _has_notes(node) or node.device_configurations:
            fields = (*_NOTES, "device_configurations", "input", "output")
            self.nodes[name] = _picked(node, fields, onnx.NodeProto())
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                header = _picked(attribute, ["doc_string"], onnx.AttributeProto())
                _picked(attribute.g, _GRAPH_FIELDS, header.g)
                self.bodies[name, text(attribute.name)] = header

    def keep_value(self, name: str, value: onnx.ValueInfoProto) -> None:
        dims = value.type.tensor_type.shape.dim
        if _has_notes(value) or value.type.denotation or any(dim.denotation for dim in dims):
            self.values[name] = _picked(value, (*_NOTES, "type"), onnx.ValueInfoProto())

    def keep_constant(self, name: str, source: onnx.TensorProto | onnx.NodeProto) -> None:
        """A Constant node is written back as an initializer, with its notes and its tensor's."""
        if _has_notes(source):
            kept = self.constants.setdefault(name, onnx.TensorProto())
            kept.doc_string = "\n".join(filter(None, [kept.doc_string, text(source.doc_string)]))
            keys = {entry.key for entry in kept.metadata_props}
            kept.metadata_props.extend(e for e in source.metadata_props if e.key not in keys)

    def restore(self, model: onnx.ModelProto) -> None:
        """Give each part of the model that is present what the file said of it."""
        model.MergeFrom(self.model)
        self._restore_graph(model.graph)

    def _restore_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            if tensor.name in self.constants:
                tensor.MergeFrom(self.constants[tensor.name])
        for value in [*graph.input, *graph.output, *graph.value_info]:
            if value.name in self.values:
                _restore_value(value, self.values[value.name])
        for node in graph.node:
            if node.name in self.nodes:
                _restore_node(node, self.nodes[node.name])
            for attribute in node.attribute:
                if (node.name, attribute.name) in self.bodies:
                    attribute.MergeFrom(self.bodies[node.name, attribute.name])
                    self._restore_graph(attribute.g)
        mentioned = {name for node in graph.node for name in (*node.input, *node.output)}
        _retain(graph.quantization_annotation, "tensor_name", mentioned)


def set_properties(subject: onnx.ModelProto | onnx.NodeProto, values: Mapping[str, str]) -> None:
    """They replace all of our own keys, which an earlier export may have left."""
    others = {e.key for e in subject.metadata_props if not text(e.key).startswith("hetplan.")}
    _retain(subject.metadata_props, "key", others - set(values))
    for key, value in values.items():
        subject.metadata_props.add(key=key, value=value)


def _has_notes(message: Any) -> bool:
    return bool(message.doc_string or message.metadata_props)


def _picked(source: Any, fields: Sequence[str], target: MessageT) -> MessageT:
    for name in fields:
        value = getattr(source, name)
        if hasattr(value, "extend") or hasattr(value, "CopyFrom"):
            getattr(target, name).MergeFrom(value)
        elif value:
            setattr(target, name, text(value) if isinstance(value, bytes) else value)
    return target


def _retain(entries: Any, key: str, wanted: Iterable[str]) -> None:
    for position in reversed(range(len(entries))):
        if getattr(entries[position], key) not in wanted:
            del entries[position]


def _restore_value(value: onnx.ValueInfoProto, kept: onnx.ValueInfoProto) -> None:
    _picked(kept, _NOTES, value)
    _picked(kept.type, ["denotation"], value.type)
    dims = zip(kept.type.tensor_type.shape.dim, value.type.tensor_type.shape.dim, strict=False)
    for source, target in dims:
        _picked(source, ["denotation"], target)


def _restore_node(node: onnx.NodeProto, kept: onnx.NodeProto) -> None:
    _picked(kept, (*_NOTES, "device_configurations"), node)
    # An operand may have another name by now, as when it was equal to another constant.
    renamed = dict(zip([*kept.input, *kept.output], [*node.input, *node.output], strict=False))
    for configuration in node.device_configurations:
        for spec in configuration.sharding_spec:
            spec.tensor_name = renamed.get(spec.tensor_name, spec.tensor_name)
