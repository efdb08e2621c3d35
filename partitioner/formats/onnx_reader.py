"""From an ONNX model to a Graph.

Reading normalises: every operation and operand gets a name that is unique across all bodies, and
every constant, wherever it was written, becomes a constant operand.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx_tensors import TensorReader
from partitioner.formats.onnx_types import operand_from_type, text
from partitioner.formats.operators import join_type, known_types, plain_value
from partitioner.graph import Graph, Operand, Operation, in_runnable_order
from partitioner.rewriting import Names, as_body, body_constants, with_bodies

# Older versions make every initializer an input too.
_MIN_IR_VERSION = 4
_CONSTANT_DTYPES = {
    **dict.fromkeys((onnx.AttributeProto.INT, onnx.AttributeProto.INTS), "int64"),
    **dict.fromkeys((onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS), "float32"),
    **dict.fromkeys((onnx.AttributeProto.STRING, onnx.AttributeProto.STRINGS), "object"),
}


@dataclass(frozen=True)
class OnnxContext:
    """What a sub-model must copy from its model."""

    ir_version: int
    functions: tuple[onnx.FunctionProto, ...] = ()


def read_onnx(
    model: onnx.ModelProto,
    name: str,
    tensors: TensorReader,
    limits: ModelLimits,
    initializers: Mapping[int, Operand] | None = None,
) -> Graph:
    """`initializers` holds those of the main graph that are read already, by position."""
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModel("it has no graph or no opset: it is truncated, or not an ONNX model")
    functions = []
    for source in model.functions:
        # A copy, because a part of a message keeps the whole of it in memory.
        function = onnx.FunctionProto()
        function.CopyFrom(source)
        tensors.embed(function.attribute_proto)
        for node in function.node:
            tensors.embed(node.attribute)
        functions.append(function)
    opsets = {
        "" if entry.domain == "ai.onnx" else text(entry.domain): entry.version
        for entry in model.opset_import
    }
    context = OnnxContext(max(model.ir_version, _MIN_IR_VERSION), tuple(functions))
    reader = _Reader(Graph(name, {}, (), (), (), opsets, native=context), tensors, limits)
    return reader.graph(model.graph, ChainMap(), 0, initializers or {})


class _Reader:
    def __init__(self, template: Graph, tensors: TensorReader, limits: ModelLimits) -> None:
        self._template, self._tensors, self._limits = template, tensors, limits
        self._functions = {
            join_type(text(f.domain), text(f.name)) for f in template.native.functions
        }
        self._operand_names, self._operation_names = Names(), Names()
        self._operation_count = 0

    def graph(
        self,
        proto: onnx.GraphProto,
        outer: ChainMap[str, Operand],
        depth: int,
        initializers: Mapping[int, Operand],
    ) -> Graph:
        """`outer` holds the enclosing graphs' operands, under the names that the file uses."""
        self._operation_count += len(proto.node)
        self._limits.check_operations(self._operation_count)
        self._limits.check_nesting(depth)
        node_names = self._operation_names.claim_all(
            [text(node.name) for node in proto.node],
            (f"{text(node.op_type)}_{index}" for index, node in enumerate(proto.node)),
        )
        local, inputs = self._operands(proto, node_names, initializers)
        scope = outer.new_child(local)
        operations = [
            self._operation(node, name, scope, depth)
            for node, name in zip(proto.node, node_names, strict=True)
            if not _is_constant(node)
        ]
        outputs = _resolve((value.name for value in proto.output), scope)
        operands = {operand.name: operand for operand in local.values()}
        mentioned = [*(name for op in operations for name in op.reads), *outputs]
        enclosing = {operand.name: operand for scope in outer.maps for operand in scope.values()}
        borrowed = {name: enclosing[name] for name in mentioned if name in enclosing}
        operands |= borrowed | body_constants(operations)
        given = {*inputs, *borrowed, *(name for name, o in operands.items() if o.constant)}
        graph = replace(
            self._template,
            operands=operands,
            operations=in_runnable_order(operations, given, outputs),
            inputs=inputs,
            outputs=outputs,
            folded=tuple(
                n for n, node in zip(node_names, proto.node, strict=True) if _is_constant(node)
            ),
        )
        return as_body(graph) if depth else graph

    def _operands(
        self, proto: onnx.GraphProto, node_names: list[str], initializers: Mapping[int, Operand]
    ) -> tuple[dict[str, Operand], tuple[str, ...]]:
        constants = [
            initializers.get(position) or self._tensors.constant(text(tensor.name), tensor)
            for position, tensor in enumerate(proto.initializer)
        ]
        constants += [
            self._tensors.sparse_constant(text(sparse.values.name), sparse)
            for sparse in proto.sparse_initializer
        ]
        found = {operand.name: operand for operand in constants}
        inputs = [text(value.name) for value in proto.input if text(value.name) not in found]
        if len(set(inputs)) < len(inputs) or "" in inputs:
            raise InvalidModel(f"an input is unnamed or listed twice: {inputs}")
        declared = {text(v.name): v.type for v in [*proto.value_info, *proto.output, *proto.input]}
        for node, node_name in zip(proto.node, node_names, strict=True):
            if _is_constant(node):
                operand = self._constant(node, node_name)
                if operand.name in found or operand.name in inputs:
                    raise InvalidModel(
                        f"operand {operand.name!r} is written twice, once by {node_name!r}"
                    )
                found[operand.name] = operand
        for name in [*inputs, *(text(name) for node in proto.node for name in node.output)]:
            if name and name not in found:
                found[name] = operand_from_type(name, declared.get(name, onnx.TypeProto()))
        unique_names = self._operand_names.claim_all(list(found), ("unnamed" for _ in found))
        local = {
            name: operand if unique == name else replace(operand, name=unique)
            for (name, operand), unique in zip(found.items(), unique_names, strict=True)
        }
        return local, _resolve(inputs, local)

    def _constant(self, node: onnx.NodeProto, node_name: str) -> Operand:
        if len(node.attribute) == 1 and len(node.output) == 1:
            attribute, name = node.attribute[0], text(node.output[0])
            if attribute.name == "value":
                return self._tensors.constant(name, attribute.t)
            if attribute.name == "sparse_value":
                return self._tensors.sparse_constant(name, attribute.sparse_tensor)
            if attribute.type in _CONSTANT_DTYPES:
                values = np.array(plain_value(attribute), _CONSTANT_DTYPES[attribute.type])
                return self._tensors.from_array(name, values)
        raise InvalidModel(f"operation {node_name!r} (Constant) needs one value and one output")

    def _operation(
        self, node: onnx.NodeProto, name: str, scope: ChainMap[str, Operand], depth: int
    ) -> Operation:
        op_type = join_type(text(node.domain), text(node.op_type))
        native, bodies = onnx.NodeProto(), {}
        if node.overload:
            native.overload = text(node.overload)
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                try:
                    bodies[text(attribute.name)] = self.graph(attribute.g, scope, depth + 1, {})
                except InvalidModel as cause:
                    raise InvalidModel(f"in {text(attribute.name)} of {name!r}: {cause}") from cause
            else:
                native.attribute.append(attribute)
        self._tensors.embed(native.attribute)
        values = {text(attribute.name): plain_value(attribute) for attribute in native.attribute}
        operation = Operation(
            name=name,
            type=op_type,
            inputs=_resolve(node.input, scope),
            outputs=_resolve(node.output, scope),
            attributes={key: value for key, value in values.items() if value is not None},
            vendor=op_type not in known_types() and op_type not in self._functions,
            native=native,
        )
        return with_bodies(operation, bodies) if bodies else operation


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def _resolve(names: Iterable[str], scope: Mapping[str, Operand]) -> tuple[str, ...]:
    """An undefined name stays as it is, for the wiring check to report."""
    return tuple(scope[name].name if name in scope else name for name in map(text, names))
