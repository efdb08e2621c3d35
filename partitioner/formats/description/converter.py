"""From a JSON description to a Graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from partitioner.documents import digest_of, validate
from partitioner.errors import InvalidModel, suggest
from partitioner.formats.description.specs import BodySpec, Description, OperandSpec, OperationSpec
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.attributes import make_attribute, shaped_array
from partitioner.formats.onnx.initializers import TensorReader
from partitioner.formats.onnx.operators import (
    default_opsets,
    join_type,
    known_types,
    leading_input,
    split_type,
)
from partitioner.formats.onnx.reader import OnnxContext, read_onnx
from partitioner.formats.onnx.type_protos import ELEMENT_TYPES
from partitioner.formats.weights import MemoryWeights
from partitioner.graph import Graph, Operand, Operation, in_runnable_order
from partitioner.graph.rewriting import Names

_IR_VERSION = 10


def read_description(document: Any, default_name: str, limits: ModelLimits) -> Graph:
    if isinstance(document, Mapping) and isinstance(document.get("operations"), list):
        limits.check_operations(len(document["operations"]))
    spec = validate(Description, document, InvalidModel)
    # First, since it also refuses the broken text that JSON can spell and protobuf cannot hold.
    digest = digest_of(spec, InvalidModel)
    operands = _operands(spec, limits)
    for name in spec.inputs:
        if name not in operands:
            raise InvalidModel(
                f"input {name!r} is not declared among the operands{suggest(name, operands)}"
            )
    opsets = default_opsets(set(_types(spec, limits, 0))) | ({"": spec.opset} if spec.opset else {})
    names = _operation_names(spec)
    if _is_priced(spec, operands):
        graph = _as_written(spec, names, operands, opsets)
    else:
        graph = _through_onnx(spec, names, operands, opsets, limits)
    return replace(graph, name=spec.name or default_name, sha256=digest)


def _is_priced(spec: Description, operands: Mapping[str, Operand]) -> bool:
    declared = {"", *operands}
    return bool(spec.operations) and all(
        op.cost_us is not None
        and declared.issuperset(op.inputs + op.outputs)
        and not (op.attributes and _bodies(op))
        for op in spec.operations
    )


def _as_written(
    spec: Description, names: list[str], operands: dict[str, Operand], opsets: dict[str, int]
) -> Graph:
    known = known_types()
    operations = [
        Operation(
            name=name,
            type=(op_type := _type(op)),
            inputs=tuple(op.inputs),
            outputs=tuple(op.outputs),
            attributes=op.attributes or {},
            pin=op.device or spec.device,
            cost_us=op.cost_us,
            vendor=op_type not in known,
            leading_input=leading_input(op_type),
        )
        for op, name in zip(spec.operations, names, strict=True)
    ]
    inputs = tuple(name for name in dict.fromkeys(spec.inputs) if not operands[name].constant)
    given = {*inputs, *(name for name, operand in operands.items() if operand.constant)}
    return Graph(
        name=spec.name,
        operands=operands,
        operations=in_runnable_order(operations, given, spec.outputs),
        inputs=inputs,
        outputs=tuple(spec.outputs),
        opsets=opsets,
        priced=True,
        native=OnnxContext(_IR_VERSION),
    )


def _through_onnx(
    spec: Description,
    names: list[str],
    operands: dict[str, Operand],
    opsets: dict[str, int],
    limits: ModelLimits,
) -> Graph:
    """A description means what the same ONNX model would, so the ONNX reader does the rest."""
    sized = {n: operand for n, operand in operands.items() if operand.constant and not operand.data}
    proto = _graph_proto(spec, names, operands, opsets, limits)
    proto.input.extend(_value_info(name, operands) for name in sized if name not in spec.inputs)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = onnx.ModelProto(
        ir_version=_IR_VERSION, graph=proto, opset_import=imports, doc_string=spec.description
    )
    graph = read_onnx(model, spec.name, TensorReader(None, limits), limits)
    written = dict(zip(names, spec.operations, strict=True))
    return replace(
        graph,
        operands={**graph.operands, **sized},
        operations=tuple(
            replace(
                op, pin=written[op.name].device or spec.device, cost_us=written[op.name].cost_us
            )
            for op in graph.operations
        ),
        inputs=tuple(name for name in graph.inputs if name not in sized),
    )


def _graph_proto(
    spec: BodySpec,
    names: list[str],
    operands: Mapping[str, Operand],
    opsets: Mapping[str, int],
    limits: ModelLimits,
) -> onnx.GraphProto:
    graph = onnx.GraphProto(
        input=[_value_info(name, operands) for name in spec.inputs],
        output=[_value_info(name, operands) for name in spec.outputs],
        value_info=[_value_info(name, operands) for name in operands],
        initializer=[
            numpy_helper.from_array(operand.data.array(), name)
            for name, operand in operands.items()
            if operand.data
        ],
    )
    for op, name in zip(spec.operations, names, strict=True):
        domain, bare_type = split_type(_type(op))
        node = graph.node.add(
            name=name, op_type=bare_type, domain=domain, input=op.inputs, output=op.outputs
        )
        bodies = _bodies(op)
        for key, value in (op.attributes or {}).items():
            if key in bodies:
                body = bodies[key]
                if any(inner.device or inner.cost_us is not None for inner in body.operations):
                    raise InvalidModel(
                        f"{key} of {name!r}: `device` and `cost_us` belong on {name!r} itself"
                    )
                inner_operands = _operands(body, limits)
                value = _graph_proto(body, _operation_names(body), inner_operands, opsets, limits)
            node.attribute.append(make_attribute(name, _type(op), opsets, key, value))
    return graph


def _value_info(name: str, operands: Mapping[str, Operand]) -> onnx.ValueInfoProto:
    if name not in operands:
        return onnx.ValueInfoProto(name=name)
    operand = operands[name]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[str(operand.dtype)], operand.shape)


def _operands(spec: BodySpec, limits: ModelLimits) -> dict[str, Operand]:
    operands: dict[str, Operand] = {}
    for declared in spec.operands:
        if declared.name in operands:
            raise InvalidModel(f"operand {declared.name!r} is declared twice")
        operands[declared.name] = _operand(declared)
        limits.check_operand(operands[declared.name])
    return operands


def _operand(spec: OperandSpec) -> Operand:
    if spec.data is not None:
        try:
            values = shaped_array(spec.data, spec.dtype, spec.shape)
        except ValueError as cause:
            raise InvalidModel(f"data of operand {spec.name!r}: {cause}") from cause
        return Operand(spec.name, spec.dtype, values.shape, True, MemoryWeights(values))
    shape = None if spec.shape is None else tuple(spec.shape)
    operand = Operand(spec.name, spec.dtype, shape, spec.constant)
    if spec.constant and operand.static_shape is None:
        raise InvalidModel(f"constant {spec.name!r} needs data, or a shape that is all numbers")
    return operand


def _operation_names(spec: BodySpec) -> list[str]:
    seen: dict[str, int] = {}
    for index, op in enumerate(spec.operations):
        if op.name and seen.setdefault(op.name, index) != index:
            raise InvalidModel(
                f"operations[{seen[op.name]}] and [{index}] are both named {op.name!r}"
            )
    names = Names(seen)
    return [op.name or names.claim(f"{op.type}_{i}") for i, op in enumerate(spec.operations)]


def _type(op: OperationSpec) -> str:
    return join_type(*split_type(op.type)) if ":" in op.type else op.type


def _bodies(op: OperationSpec) -> dict[str, BodySpec]:
    def error(message: str) -> InvalidModel:
        return InvalidModel(f"in a body of {op.name or op.type!r}: {message}")

    return {
        key: validate(BodySpec, value, error)
        for key, value in (op.attributes or {}).items()
        if isinstance(value, dict) and "operations" in value
    }


def _types(spec: BodySpec, limits: ModelLimits, depth: int) -> Iterator[str]:
    limits.check_nesting(depth)
    for op in spec.operations:
        yield _type(op)
        for body in _bodies(op).values() if op.attributes else ():
            yield from _types(body, limits, depth + 1)
