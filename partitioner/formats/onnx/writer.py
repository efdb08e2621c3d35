"""Writes a graph, such as a step's sub-model, as an ONNX model."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import onnx
from onnx import helper, numpy_helper

from partitioner.errors import NotRunnable, TooLarge
from partitioner.formats.onnx.attributes import make_attribute
from partitioner.formats.onnx.operators import find_schema, split_type
from partitioner.formats.onnx.type_protos import ELEMENT_TYPES, type_of
from partitioner.formats.weights import LARGE_BYTES, stored_content
from partitioner.graph import Graph, Operand, Operation, Weights

# Protobuf's limit, less room for the graph itself.
_MAX_WEIGHT_BYTES = 2**31 - 2**25


@dataclass(frozen=True)
class OnnxModel:
    """Large constants are left out of `content`, as external data for the reader to supply.

    Each has a location of its own, which is its position in `external`.
    """

    content: bytes
    external: Mapping[str, Weights]

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.content)
        for weights in self.external.values():
            digest.update(weights.digest.encode())
        return digest.hexdigest()


def write_onnx(graph: Graph, *, with_shapes: bool = True) -> OnnxModel:
    model, external = model_proto(graph, with_shapes=with_shapes)
    return OnnxModel(model.SerializeToString(), external)


def write_whole_onnx(graph: Graph) -> bytes:
    """As one message, for a runtime that cannot be handed weights apart."""
    model, external = model_proto(graph)
    size = sum(graph.operands[name].estimated_bytes for name in external)
    if size > _MAX_WEIGHT_BYTES:
        raise TooLarge(f"one ONNX message holds at most 2 GiB, and the weights are {size:,} bytes")
    embed(model, external)
    content: bytes = model.SerializeToString()
    return content


def model_proto(
    graph: Graph, *, with_shapes: bool = True
) -> tuple[onnx.ModelProto, dict[str, Weights]]:
    """The model, and by name the weights of those initializers that it leaves external."""

    def declare(name: str) -> onnx.ValueInfoProto:
        operand = graph.operands[name]
        return _value_info(operand if with_shapes else replace(operand, shape=None))

    model = onnx.ModelProto(
        ir_version=graph.native.ir_version,
        producer_name="hetplan",
        opset_import=[helper.make_opsetid(*entry) for entry in graph.opsets.items()],
        functions=graph.native.functions,
    )
    proto = model.graph
    proto.name = "main"
    proto.node.extend(node_proto(op, graph.opsets, with_shapes) for op in graph.operations)
    proto.input.extend(map(declare, graph.inputs))
    proto.output.extend(map(declare, graph.outputs))
    proto.value_info.extend(_beyond_inference(graph, with_shapes))
    external: dict[str, Weights] = {}
    for name, operand in graph.operands.items():
        if not operand.constant:
            continue
        if operand.data is None:
            raise NotRunnable(f"the constant {name!r} has a size but no data")
        if operand.estimated_bytes >= LARGE_BYTES and operand.dtype != "string":
            tensor = proto.initializer.add(
                name=name,
                data_type=ELEMENT_TYPES[str(operand.dtype)],
                dims=operand.estimated_shape,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value=memory_location(len(external)))
            external[name] = operand.data
        else:
            proto.initializer.append(numpy_helper.from_array(operand.data.array(), name))
    return model, external


def memory_location(position: int) -> str:
    return f"supplied-in-memory-{position}"


def embed(model: onnx.ModelProto, external: Mapping[str, Weights]) -> None:
    """Move the weights into the message, which holds 2 GiB at most."""
    for tensor in model.graph.initializer:
        if tensor.name in external:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = bytes(stored_content(external[tensor.name]))


def node_proto(
    op: Operation, opsets: Mapping[str, int], with_shapes: bool = True
) -> onnx.NodeProto:
    domain, bare_type = split_type(op.type)
    node = onnx.NodeProto(
        name=op.name, op_type=bare_type, domain=domain, input=op.inputs, output=op.outputs
    )
    if op.native is not None:
        node.MergeFrom(op.native)
    else:
        node.attribute.extend(
            make_attribute(op.name, op.type, opsets, *entry) for entry in op.attributes.items()
        )
    for attribute, body in op.bodies.items():
        proto = _body_proto(body, op, attribute, with_shapes)
        node.attribute.append(helper.make_attribute(attribute, proto))
    return node


def _body_proto(body: Graph, op: Operation, attribute: str, with_shapes: bool) -> onnx.GraphProto:
    parameters = [body.operands[name] for name in body.parameters]
    if not with_shapes:
        # Loop tells a scalar counter from a vector by its rank.
        parameters = [replace(o, shape=o.shape and (None,) * len(o.shape)) for o in parameters]
    proto = onnx.GraphProto(
        name=attribute,
        node=[node_proto(inner, body.opsets, with_shapes) for inner in body.operations],
        input=map(_value_info, parameters),
        value_info=_beyond_inference(body, with_shapes),
    )
    for position, name in enumerate(body.outputs):
        operand = body.operands[name]
        # ONNX Runtime wants each output of a body written by a node of its own.
        if name not in body.producers or name in body.outputs[:position]:
            operand = replace(operand, name=f"{op.name}#{attribute}#{position}")
            proto.node.add(op_type="Identity", input=[name], output=[operand.name])
        proto.output.append(_value_info(operand))
    if body.native.interface is not None:
        _restore_interface(proto, body.native.interface)
        # ONNX Runtime 1.24 does not pass the outer scope's types on to such a body.
        outer = [body.operands[name] for name in op.captures if name in body.consumers]
        proto.value_info.extend(_value_info(replace(each, shape=None)) for each in outer)
    return proto


def _restore_interface(proto: onnx.GraphProto, interface: onnx.GraphProto) -> None:
    """Names are unique in the graph, and need not be in the file."""
    pairs = [
        *zip(proto.input, interface.input, strict=True),
        *zip(proto.output, interface.output, strict=True),
    ]
    _rename(proto, {written.name: declared.name for written, declared in pairs})
    for written, declared in pairs:
        if declared.HasField("type"):
            written.CopyFrom(declared)


def _rename(proto: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in [*proto.input, *proto.output, *proto.value_info]:
        value.name = names.get(value.name, value.name)
    for node in proto.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _beyond_inference(graph: Graph, with_shapes: bool) -> Iterator[onnx.ValueInfoProto]:
    """The inner tensors whose types a runtime may have only from the file."""
    for op in graph.operations:
        if op.vendor or find_schema(op.type, graph.opsets) is None:
            for operand in map(graph.operands.__getitem__, op.writes):
                if operand.name not in graph.outputs and operand.dtype is not None:
                    sized = op.vendor and with_shapes
                    yield _value_info(operand if sized else replace(operand, shape=None))


def _value_info(operand: Operand) -> onnx.ValueInfoProto:
    if operand.dtype is None:
        return onnx.ValueInfoProto(name=operand.name)
    return onnx.ValueInfoProto(name=operand.name, type=type_of(operand))
