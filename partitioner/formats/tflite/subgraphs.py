"""Makes a graph of a subgraph, and bodies of the subgraphs that its operators call."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.tflite.flatbuffer import Flatbuffer
from partitioner.formats.tflite.native import (
    OPERATOR_NAMES,
    FileRecord,
    OperatorRecord,
    TensorRecord,
    as_list,
    can_cross,
    is_variable,
    subgraph_fields,
)
from partitioner.formats.tflite.operator_types import (
    KEEP_TYPE,
    LEADING_INPUT,
    NEAREST_ONNX,
    RESOURCE_OPERANDS,
    STOCK_CUSTOM_TYPES,
)
from partitioner.formats.tflite.tensor_converter import TensorConverter, without_values
from partitioner.graph import Graph, Operand, Operation, in_runnable_order
from partitioner.graph.rewriting import Names, body_constants, with_bodies

_TAKEN_TYPES = frozenset({*OPERATOR_NAMES.values(), *NEAREST_ONNX.values()})


class SubgraphReader:
    """For one entry point. A subgraph that two operators call is read twice, under other names."""

    def __init__(
        self, flatbuffer: Flatbuffer, tensors: TensorConverter, limits: ModelLimits
    ) -> None:
        self._flatbuffer, self._tensors, self._limits = flatbuffer, tensors, limits
        self._operand_names = Names()
        self._calling: list[int] = []
        self._with_variables: set[int] = set()
        self._count = 0
        # Of the entry point, by tensor.
        self.names: list[str] = []

    def read(self, index: int, operation_names: Sequence[str] = (), prefix: str = "") -> Graph:
        """`prefix` goes before the names of a body's operations."""
        subgraph = self._enter(index)
        tensors, operators = subgraph.tensors or [], subgraph.operators or []
        names = self._operand_names.claim_all(
            [(tensor.name or b"").decode(errors="replace") for tensor in tensors],
            (f"{prefix}tensor_{position}" for position in range(len(tensors))),
        )
        self.names = self.names if prefix else names
        table = _TensorTable(self._tensors, subgraph, names)
        inputs = table.named(subgraph.inputs, f"subgraph {index}", required=True)
        outputs = table.named(subgraph.outputs, f"subgraph {index}", required=True)
        if len(set(inputs)) < len(inputs):
            raise InvalidModel(f"subgraph {index} lists an input twice")
        operations = []
        for position, operator in enumerate(operators):
            kind, record = self._type_of(operator, f"operator {position} of subgraph {index}")
            name = operation_names[position] if position < len(operation_names) else None
            name = name or f"{prefix}{kind}_{position}"
            operations.append(self._operation(name, kind, record, table))
        operands = table.operands | body_constants(operations)
        self._check_variables(index, table.operands, outputs)
        self._calling.pop()
        native = FileRecord(subgraph.name, is_body=bool(prefix))
        given = {*inputs, *(name for name, operand in operands.items() if operand.constant)}
        ordered = in_runnable_order(operations, given, outputs)
        return Graph("", operands, ordered, inputs, outputs, native=native, format="tflite")

    def _enter(self, index: int) -> Any:
        subgraphs = self._flatbuffer.subgraphs
        if not 0 <= index < len(subgraphs):
            raise InvalidModel(f"there is no subgraph {index}: the file has {len(subgraphs)}")
        if index in self._calling:
            raise InvalidModel(f"subgraph {index} calls itself")
        self._limits.check_nesting(len(self._calling))
        self._calling.append(index)
        self._count += len(subgraphs[index].operators or ())
        self._limits.check_operations(self._count)
        return subgraphs[index]

    def _check_variables(
        self, index: int, operands: Mapping[str, Operand], outputs: Sequence[str]
    ) -> None:
        for name in (name for name, operand in operands.items() if is_variable(operand)):
            if name in outputs:
                raise InvalidModel(f"the variable {name!r} is an output; have an operator copy it")
            if index in self._with_variables:
                raise InvalidModel(f"two operators call subgraph {index}, and share its {name!r}")
        self._with_variables.add(index)

    def _type_of(self, operator: Any, place: str) -> tuple[str, OperatorRecord]:
        codes = self._flatbuffer.codes
        if operator.opcodeIndex >= len(codes):
            raise InvalidModel(
                f"{place} has operator code {operator.opcodeIndex}, and the file has {len(codes)}"
            )
        record = OperatorRecord(code := codes[operator.opcodeIndex], operator)
        if record.is_custom:
            if not code.customCode:
                raise InvalidModel(f"{place} is a custom operator without a name")
            kind = code.customCode.decode(errors="replace")
            return (f"custom:{kind}" if kind in _TAKEN_TYPES else kind), record
        has_options = operator.builtinOptionsType or operator.builtinOptions2Type
        if code.builtinCode not in OPERATOR_NAMES or (
            has_options and not _has_known_kind(operator)
        ):
            raise InvalidModel(
                f"{place} (code {code.builtinCode}) is not known to the installed LiteRT; the file "
                "is damaged, or needs a newer ai-edge-litert"
            )
        return OPERATOR_NAMES[code.builtinCode], record

    def _operation(
        self, name: str, kind: str, record: OperatorRecord, table: _TensorTable
    ) -> Operation:
        operator, place = record.operator, f"operation {name!r}"
        inputs, outputs = table.named(operator.inputs, place), table.named(operator.outputs, place)
        for each in filter(None, inputs) if record.is_custom else ():
            table.take_as_scratch(each)
        if kind in RESOURCE_OPERANDS or not (record.is_custom or subgraph_fields(record.options)):
            _check_resources(place, kind, inputs, outputs, table.operands)
        if kind in KEEP_TYPE:
            _check_type_kept(place, inputs[LEADING_INPUT.get(kind, 0) :], outputs, table.operands)
        if not any(outputs):
            outputs = (self._operand_names.claim(f"{name}:done"),)
            token = Operand(outputs[0], "bool", (), native=TensorRecord(is_token=True))
            table.operands[token.name] = token
        intermediates = tuple(
            table.apart(index, place) for index in as_list(operator.intermediates)
        )
        op = Operation(
            name,
            kind,
            inputs,
            outputs,
            _attributes(record.options),
            vendor=record.is_custom and kind not in STOCK_CUSTOM_TYPES,
            native=replace(record, intermediates=intermediates),
            leading_input=LEADING_INPUT.get(kind, 0),
            alias=NEAREST_ONNX.get(kind, ""),
        )
        bodies = {
            key: self.read(index, prefix=f"{name}/{key}/")
            for key, index in _called_subgraphs(record.options).items()
        }
        return with_bodies(op, bodies) if bodies else op


class _TensorTable:
    """One subgraph's tensors. Only those that are used become operands."""

    def __init__(self, converter: TensorConverter, subgraph: Any, names: Sequence[str]) -> None:
        self._converter, self._tensors, self._names = converter, subgraph.tensors or [], names
        written = (as_list(operator.outputs) for operator in subgraph.operators or ())
        self._given = set(as_list(subgraph.inputs)).union(*written)
        self._given_names = {names[index] for index in self._given if 0 <= index < len(names)}
        self.operands: dict[str, Operand] = {}

    def named(self, indices: Any, owner: str, required: bool = False) -> tuple[str, ...]:
        names = []
        for index in as_list(indices):
            if index == -1 and not required:
                names.append("")
                continue
            if (name := self._name(index, owner)) not in self.operands:
                self.operands[name] = self._with_scales(self.apart(index, owner))
            names.append(name)
        return tuple(names)

    def apart(self, index: int, owner: str) -> Operand:
        name = self._name(index, owner)
        return self._converter.operand(name, self._tensors[index], index in self._given)

    def take_as_scratch(self, name: str) -> None:
        """A custom operator may read a tensor that nothing fills, as working space."""
        operand = self.operands[name]
        if not operand.constant and operand.dtype and name not in self._given_names:
            self.operands[name] = without_values(operand)

    def _name(self, index: int, owner: str) -> str:
        if not 0 <= index < len(self._names):
            raise InvalidModel(f"{owner} uses tensor {index}, and there are {len(self._names)}")
        return self._names[index]

    def _with_scales(self, operand: Operand) -> Operand:
        """Blockwise quantisation keeps its scales in other tensors."""
        details = getattr(operand.native.tensor.quantization, "details", None)
        indices = {key: getattr(details, key, -1) for key in ("scales", "zeroPoints")}
        owner = f"the quantisation of {operand.name!r}"
        held = {key: self.apart(index, owner) for key, index in indices.items() if index >= 0}
        return replace(operand, native=replace(operand.native, quantisation=held))


def _check_resources(
    place: str,
    kind: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    operands: Mapping[str, Operand],
) -> None:
    """No kernel can be asked about these alone, and XNNPACK reads their operands unchecked."""
    named = [operands.get(name) for name in (*inputs, *outputs)]
    if kind not in RESOURCE_OPERANDS:
        if handle := next((each for each in named if each and each.dtype is None), None):
            raise InvalidModel(f"{place} cannot take {handle.name!r}, a resource or a list")
    elif (len(inputs), len(outputs)) != RESOURCE_OPERANDS[kind] or not all(
        each and (each.dtype is not None or not position) for position, each in enumerate(named)
    ):
        raise InvalidModel(f"{place} does not have the operands that {kind} takes")


def _check_type_kept(
    place: str, inputs: Sequence[str], outputs: Sequence[str], operands: Mapping[str, Operand]
) -> None:
    """Some kernels copy bytes unchecked, and overrun a narrower result without crashing."""
    if inputs and outputs and inputs[0] and outputs[0]:
        given, result = operands[inputs[0]], operands[outputs[0]]
        # Values of less than a byte may be unpacked on the way.
        if given.dtype != result.dtype and can_cross(given):
            raise InvalidModel(
                f"{place} cannot turn {given.name!r}, which is {given.dtype}, into "
                f"{result.name!r}, which is {result.dtype}"
            )


def _has_known_kind(operator: Any) -> bool:
    """Options of an unknown kind are dropped in unpacking."""
    return (
        operator.builtinOptionsType in vars(schema.BuiltinOptions).values()
        and operator.builtinOptions2Type in vars(schema.BuiltinOptions2).values()
    )


def _called_subgraphs(options: Any) -> dict[str, int]:
    called: dict[str, int] = {}
    for field, key in subgraph_fields(options).items():
        indices = as_list(getattr(options, field))
        is_list = field.endswith("Indices")
        called |= {f"{key}{n}" if is_list else key: index for n, index in enumerate(indices)}
    return called


def _attributes(options: Any) -> dict[str, Any]:
    """Under the schema's own names, such as `stride_w`."""
    attributes = {}
    for field, value in vars(options).items() if options else ():
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, int | float | str | list):
            attributes[re.sub("[A-Z]", r"_\g<0>", field).lower()] = value
    return attributes
