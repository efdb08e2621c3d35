"""From an ONNX model to a Graph.

Reading normalises: every operation and operand gets a name that is unique across all bodies, and
every constant, wherever it was written, becomes a constant operand.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.functions import check_expansion
from partitioner.formats.onnx.initializers import TensorReader
from partitioner.formats.onnx.metadata import Metadata
from partitioner.formats.onnx.operators import join_type, known_types, leading_input, plain_value
from partitioner.formats.onnx.type_protos import operand_from_type, text
from partitioner.graph import Graph, Operand, Operation, in_runnable_order
from partitioner.graph.rewriting import Names, as_body, body_constants, with_bodies

# Older versions make every initializer an input too.
_MIN_IR_VERSION = 4
# These bind a body's inputs and outputs by position, and ask nothing of their declarations.
_POSITIONAL = ("If", "Loop", "Scan", "SequenceMap")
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
    metadata: Metadata = field(default_factory=Metadata)
    # The size of the constants as the file holds them.
    stored_bytes: int = 0
    # Of a body whose inputs and outputs its kernel goes by: those, as the file declares them.
    interface: onnx.GraphProto | None = None
    is_body: bool = False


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
    opsets = _opsets(model.opset_import)
    check_expansion(model, limits)
    metadata = Metadata.of(model)
    context = OnnxContext(max(model.ir_version, _MIN_IR_VERSION), tuple(functions), metadata)
    reader = _Reader(Graph(name, {}, (), (), (), opsets, native=context), tensors, limits)
    graph = reader.graph(model.graph, ChainMap(), 0, initializers or {})
    return replace(
        graph,
        metadata=metadata.properties,
        overridable=_overridable(model.graph, graph),
        native=replace(context, stored_bytes=tensors.stored_bytes),
    )


def read_call(
    proto: onnx.GraphProto, function: onnx.FunctionProto, caller: Graph, limits: ModelLimits
) -> Graph:
    """The graph that a call to one of the model's functions stands for."""
    # The runtime inlines the call, and so goes by the model's versions where it has them.
    opsets = {**_opsets(function.opset_import), **caller.opsets}
    context = replace(caller.native, metadata=Metadata(), interface=None)
    template = Graph(caller.name, {}, (), (), (), opsets, native=context)
    return _Reader(template, TensorReader(None, limits), limits).graph(proto, ChainMap(), 0, {})


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else text(each.domain): each.version for each in imports}


def _overridable(proto: onnx.GraphProto, graph: Graph) -> dict[str, Operand]:
    declared = {}
    for value in proto.input:
        if (constant := graph.operands.get(text(value.name))) and constant.constant:
            shape = operand_from_type(constant.name, value.type).shape
            declared[constant.name] = Operand(constant.name, constant.dtype, shape)
    return declared


class _Reader:
    def __init__(self, template: Graph, tensors: TensorReader, limits: ModelLimits) -> None:
        self._template, self._tensors, self._limits = template, tensors, limits
        self._functions = {
            join_type(text(f.domain), text(f.name)) for f in template.native.functions
        }
        self._operand_names, self._operation_names = Names(), Names()
        self._operation_count = 0
        self._metadata: Metadata = template.native.metadata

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
        if not depth:
            # These are written back as they were, so no operand that leaves a body may have one.
            self._operand_names.reserve(_interface_names(proto))
        scope = outer.new_child(local)
        self._keep_metadata(proto, node_names, local)
        operations = [
            self._operation(node, name, scope, depth)
            for node, name in zip(proto.node, node_names, strict=True)
            if not _is_constant(node)
        ]
        outputs = _resolve((value.name for value in proto.output), scope)
        operands = {operand.name: operand for operand in local.values()}
        mentioned = [*(name for op in operations for name in op.reads), *outputs]
        enclosing = {operand.name: operand for scope in outer.maps for operand in scope.values()}
        captured = {name: enclosing[name] for name in mentioned if name in enclosing}
        operands |= captured | body_constants(operations)
        given = {*inputs, *captured, *(name for name, o in operands.items() if o.constant)}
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
        if not depth:
            return graph
        return as_body(replace(graph, native=replace(graph.native, is_body=True)))

    def _keep_metadata(
        self, proto: onnx.GraphProto, node_names: list[str], local: Mapping[str, Operand]
    ) -> None:
        for tensor in [*proto.initializer, *(each.values for each in proto.sparse_initializer)]:
            self._metadata.keep_constant(local[text(tensor.name)].name, tensor)
        for value in [*proto.value_info, *proto.output, *proto.input]:
            if operand := local.get(text(value.name)):
                self._metadata.keep_value(operand.name, value)
        for node, name in zip(proto.node, node_names, strict=True):
            if _is_constant(node):
                for source in (node, node.attribute[0].t):
                    self._metadata.keep_constant(local[text(node.output[0])].name, source)
            else:
                self._metadata.keep_node(name, node)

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
            if attribute.HasField("t"):
                return self._tensors.constant(name, attribute.t)
            if attribute.HasField("sparse_tensor"):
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
                    body = self.graph(attribute.g, scope, depth + 1, {})
                except InvalidModel as cause:
                    raise InvalidModel(f"in {text(attribute.name)} of {name!r}: {cause}") from cause
                positional = op_type in _POSITIONAL
                bodies[text(attribute.name)] = (
                    body if positional else _as_declared(body, attribute.g)
                )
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
            leading_input=leading_input(op_type),
        )
        return with_bodies(operation, bodies) if bodies else operation


def _as_declared(body: Graph, proto: onnx.GraphProto) -> Graph:
    """BeamSearch and its kin look for names, and read their sizes from the declarations."""
    constants = {tensor.name for tensor in proto.initializer}
    inputs = [value for value in proto.input if value.name not in constants]
    interface = onnx.GraphProto(input=inputs, output=proto.output)
    return replace(body, native=replace(body.native, interface=interface))


def _interface_names(proto: onnx.GraphProto) -> Iterator[str]:
    for node in proto.node:
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            if join_type(text(node.domain), text(node.op_type)) not in _POSITIONAL:
                yield from (text(value.name) for value in [*body.input, *body.output])
            yield from _interface_names(body)


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def _resolve(names: Iterable[str], scope: Mapping[str, Operand]) -> tuple[str, ...]:
    """An undefined name stays as it is, for the wiring check to report."""
    return tuple(scope[name].name if name in scope else name for name in map(text, names))
