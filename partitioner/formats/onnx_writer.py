"""Writes a graph, such as a step's sub-model, as an ONNX model."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx
from onnx import helper, numpy_helper

from partitioner.dtypes import fills_whole_bytes
from partitioner.errors import NotRunnable
from partitioner.formats.onnx_attributes import make_attribute
from partitioner.formats.onnx_types import ELEMENT_TYPES, type_of
from partitioner.formats.operators import split_type
from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Operand, Operation, Weights


@dataclass(frozen=True)
class OnnxModel:
    """Large constants are left out of `content`, as external data for the reader to supply."""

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
    proto.node.extend(node_proto(op, graph.opsets) for op in graph.operations)
    proto.input.extend(map(declare, graph.inputs))
    proto.output.extend(map(declare, graph.outputs))
    # Nothing could infer these.
    vendor_outputs = [name for op in graph.operations if op.vendor for name in op.writes]
    proto.value_info.extend(declare(name) for name in vendor_outputs if name not in graph.outputs)
    external = {}
    for name, operand in graph.operands.items():
        if not operand.constant:
            continue
        if operand.data is None:
            raise NotRunnable(f"the constant {name!r} has a size but no data")
        if operand.estimated_bytes >= LARGE_BYTES and fills_whole_bytes(operand.dtype):
            external[name] = operand.data
            tensor = proto.initializer.add(
                name=name,
                data_type=ELEMENT_TYPES[str(operand.dtype)],
                dims=operand.estimated_shape,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value="supplied-in-memory")
        else:
            proto.initializer.append(numpy_helper.from_array(operand.data.array(), name))
    return model, external


def node_proto(op: Operation, opsets: Mapping[str, int]) -> onnx.NodeProto:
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
        node.attribute.append(helper.make_attribute(attribute, _body_proto(body, op, attribute)))
    return node


def _body_proto(body: Graph, op: Operation, attribute: str) -> onnx.GraphProto:
    proto = onnx.GraphProto(
        name=attribute,
        node=[node_proto(inner, body.opsets) for inner in body.operations],
        input=[_value_info(body.operands[name]) for name in body.parameters],
    )
    for position, name in enumerate(body.outputs):
        operand = body.operands[name]
        # ONNX Runtime wants each output of a body written by a node of its own.
        if name not in body.producers or name in body.outputs[:position]:
            operand = replace(operand, name=f"{op.name}#{attribute}#{position}")
            proto.node.add(op_type="Identity", input=[name], output=[operand.name])
        proto.output.append(_value_info(operand))
    return proto


def _value_info(operand: Operand) -> onnx.ValueInfoProto:
    if operand.dtype is None:
        return onnx.ValueInfoProto(name=operand.name)
    return onnx.ValueInfoProto(name=operand.name, type=type_of(operand))
