"""Writes a model with notes on its nodes, which viewers such as Netron show as metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import onnx

from partitioner.formats.onnx.external_data import declare_types, store_weights
from partitioner.formats.onnx.metadata import set_properties
from partitioner.formats.onnx.type_protos import type_of
from partitioner.formats.onnx.writer import embed, model_proto
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph

# Nodes have had metadata since this version.
_MIN_IR_VERSION = 10
# Protobuf holds 2 GiB at most, and the nodes need room too.
_MAX_INLINE_BYTES = 1536 << 20


def needs_external_data(model: Graph, other_bytes: int = 0) -> bool:
    weights = sum(o.estimated_bytes for o in model.operands.values() if o.data)
    return weights > 0 and weights + other_bytes > _MAX_INLINE_BYTES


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
    for name, operand in model.overridable.items():
        if name not in sized:
            proto.graph.input.add(name=name, type=type_of(operand))
    for value in [*proto.graph.input, *proto.graph.output, *proto.graph.value_info]:
        shape = model.overridable.get(value.name, graph.operands[value.name]).shape or ()
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if isinstance(size, str):
                dim.dim_param = size
    model.native.metadata.restore(proto)
    set_properties(proto, about)
    _annotate(proto.graph, notes)
    if store is None:
        embed(proto, external)
    else:
        store_weights(proto, external, store)
    return proto.SerializeToString(deterministic=True)


def _annotate(proto: onnx.GraphProto, notes: Mapping[str, Mapping[str, str]]) -> None:
    for node in proto.node:
        set_properties(node, notes.get(node.name, {}))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _annotate(attribute.g, notes)
