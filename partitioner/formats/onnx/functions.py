"""A model's own functions: how much their calls stand for, and what one call does."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

import onnx

from partitioner.errors import InvalidModel, TooLarge
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.operators import join_type
from partitioner.formats.onnx.type_protos import text

# A type, and which of its overloads.
Key = tuple[str, str]

# Runtimes inline every call. A layer that is called a hundred times is well within these.
_INLINED_ANYWAY = 20_000
_INLINED_FOR_EACH_WRITTEN = 200
_MAX_CALL_DEPTH = 40
_ELEMENTS_FOR_AN_OPERATION = 1024


def by_key(functions: Iterable[onnx.FunctionProto]) -> dict[Key, onnx.FunctionProto]:
    return {(join_type(text(f.domain), text(f.name)), text(f.overload)): f for f in functions}


def key_of(node: onnx.NodeProto) -> Key:
    return join_type(text(node.domain), text(node.op_type)), text(node.overload)


def check_expansion(model: onnx.ModelProto, limits: ModelLimits) -> None:
    """Twenty functions that each call the one before twice are a million operations."""
    functions = by_key(model.functions)
    if not functions:
        return
    callers: list[Key] = []

    def inlined(nodes: Iterable[onnx.NodeProto]) -> tuple[int, int]:
        """How many operations they stand for, and how deep their calls go."""
        found = [
            called(key) if (key := key_of(node)) in functions else (_size(node), 0)
            for node in _within(nodes)
        ]
        return sum(size for size, _ in found), max((depth for _, depth in found), default=0)

    @cache
    def called(key: Key) -> tuple[int, int]:
        if key in callers:
            raise InvalidModel(f"the function {key[0]} calls itself")
        callers.append(key)
        size, depth = inlined(functions[key].node) if len(callers) <= _MAX_CALL_DEPTH else (0, 0)
        if len(callers) + depth > _MAX_CALL_DEPTH:
            raise TooLarge(f"functions call each other more than {_MAX_CALL_DEPTH} deep, the limit")
        callers.pop()
        return max(size, 1), depth + 1

    spelt_out = [model.graph.node, *(function.node for function in functions.values())]
    written = sum(len(list(_within(nodes))) for nodes in spelt_out)
    allowed = min(limits.max_operations, max(_INLINED_ANYWAY, _INLINED_FOR_EACH_WRITTEN * written))
    if (size := inlined(model.graph.node)[0]) > allowed:
        raise TooLarge(
            f"with its functions inlined, the model's {written:,} operations become {size:,}; "
            f"the limit is {allowed:,}"
        )


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's nodes, with the call's attributes, and the operands that the call has."""
    attributes = {each.name: each for each in [*function.attribute_proto, *call.attribute]}
    inputs = [name for name, given in zip(function.input, call.input, strict=False) if given]
    outputs = [name for name, given in zip(function.output, call.output, strict=False) if given]
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in inputs],
        output=[onnx.ValueInfoProto(name=name) for name in outputs],
        value_info=function.value_info,
    )
    _bind(graph.node, attributes, set(function.input) - set(inputs))
    return graph


def _bind(
    nodes: Iterable[onnx.NodeProto],
    attributes: Mapping[str, onnx.AttributeProto],
    omitted: Collection[str],
) -> None:
    for node in nodes:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
            elif attribute.HasField("g"):
                _bind(attribute.g.node, attributes, omitted)


def _size(node: onnx.NodeProto) -> int:
    """Each inlined copy of a sparse constant is made dense."""
    sparse = (each.sparse_tensor for each in node.attribute if each.HasField("sparse_tensor"))
    return 1 + sum(abs(math.prod(tensor.dims)) for tensor in sparse) // _ELEMENTS_FOR_AN_OPERATION


def _within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _within(attribute.g.node)
