"""Writes a graph as one ONNX message, for a runtime that cannot be handed weights apart."""

from __future__ import annotations

from partitioner.errors import TooLarge
from partitioner.formats.onnx_types import to_bytes
from partitioner.formats.onnx_writer import model_proto
from partitioner.graph import Graph

# Protobuf's limit, less room for the graph itself.
_MAX_WEIGHT_BYTES = 2**31 - 2**25


def write_whole_onnx(graph: Graph) -> bytes:
    model, external = model_proto(graph)
    size = sum(graph.operands[name].estimated_bytes for name in external)
    if size > _MAX_WEIGHT_BYTES:
        raise TooLarge(f"one ONNX message holds at most 2 GiB, and the weights are {size:,} bytes")
    for tensor in model.graph.initializer:
        if tensor.name in external:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = bytes(to_bytes(external[tensor.name].array()))
    content: bytes = model.SerializeToString()
    return content
