"""Writes a graph as one ONNX message, for a runtime that cannot be handed weights apart."""

from __future__ import annotations

from partitioner.errors import TooLarge
from partitioner.formats.onnx.writer import embed, model_proto
from partitioner.graph import Graph

# Protobuf's limit, less room for the graph itself.
_MAX_WEIGHT_BYTES = 2**31 - 2**25


def write_whole_onnx(graph: Graph) -> bytes:
    model, external = model_proto(graph)
    size = sum(graph.operands[name].estimated_bytes for name in external)
    if size > _MAX_WEIGHT_BYTES:
        raise TooLarge(f"one ONNX message holds at most 2 GiB, and the weights are {size:,} bytes")
    embed(model, external)
    content: bytes = model.SerializeToString()
    return content
