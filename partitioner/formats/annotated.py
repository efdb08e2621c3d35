"""Writes a model with notes on its nodes, which viewers such as Netron show as metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import onnx

from partitioner.formats.onnx_files import WeightStore, declare_types
from partitioner.formats.onnx_types import to_bytes
from partitioner.formats.onnx_writer import model_proto
from partitioner.graph import Graph

# Nodes have had metadata since this version.
_MIN_IR_VERSION = 10
# Protobuf holds 2 GiB at most, and the nodes need room too.
_MAX_INLINE_BYTES = 1536 << 20


def needs_external_data(model: Graph) -> bool:
    return sum(o.estimated_bytes for o in model.operands.values() if o.data) > _MAX_INLINE_BYTES


def annotated_model(
    model: Graph,
    notes: Mapping[str, Mapping[str, str]],
    about: Mapping[str, str],
    store: WeightStore | None = None,
) -> bytes:
    """`notes` go by operation name, and `about` on the model. Weights go to `store`, if given.

    A constant of which only the size is known becomes an input.
    """
    sized = {n: replace(o, constant=False) for n, o in model.operands.items() if o.constant}
    sized = {name: operand for name, operand in sized.items() if operand.data is None}
    graph = replace(model, operands={**model.operands, **sized}, inputs=(*model.inputs, *sized))
    proto, external = model_proto(graph)
    proto.ir_version = max(proto.ir_version, _MIN_IR_VERSION)
    declare_types(proto.graph, graph)
    for value in [*proto.graph.input, *proto.graph.output]:
        shape = graph.operands[value.name].shape or ()
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if isinstance(size, str):
                dim.dim_param = size
    for key, text in about.items():
        proto.metadata_props.add(key=key, value=text)
    _annotate(proto.graph, notes)
    if store is not None:
        store.take(proto, external)
    for tensor in proto.graph.initializer if store is None else ():
        if tensor.name in external:
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            tensor.raw_data = to_bytes(external[tensor.name].array())
    return proto.SerializeToString(deterministic=True)


def _annotate(proto: onnx.GraphProto, notes: Mapping[str, Mapping[str, str]]) -> None:
    for node in proto.node:
        for key, text in notes.get(node.name, {}).items():
            node.metadata_props.add(key=key, value=text)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _annotate(attribute.g, notes)
