"""Every tensor that an ONNX message holds, at any depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import onnx

from partitioner.formats.onnx.type_protos import text

# Each with its own name, or else its owner's.
Tensors = Iterator[tuple[str, onnx.TensorProto]]


def tensors_of(model: onnx.ModelProto) -> Tensors:
    yield from _of_graph(model.graph)
    for function in model.functions:
        yield from tensors_in(function.attribute_proto)
        for node in function.node:
            yield from tensors_in(node.attribute)


def tensors_in(attributes: Iterable[onnx.AttributeProto]) -> Tensors:
    for each in attributes:
        dense = [each.t] if each.HasField("t") else []
        sparse = [each.sparse_tensor] if each.HasField("sparse_tensor") else []
        yield from _named([*dense, *each.tensors], [*sparse, *each.sparse_tensors], each.name)
        for graph in [*([each.g] if each.HasField("g") else []), *each.graphs]:
            yield from _of_graph(graph)


def _of_graph(graph: onnx.GraphProto) -> Tensors:
    yield from _named(graph.initializer, graph.sparse_initializer, graph.name)
    for node in graph.node:
        yield from tensors_in(node.attribute)


def _named(
    dense: Iterable[onnx.TensorProto], sparse: Iterable[onnx.SparseTensorProto], owner: str
) -> Tensors:
    for tensor in chain(dense, *((each.values, each.indices) for each in sparse)):
        yield text(tensor.name or owner), tensor
