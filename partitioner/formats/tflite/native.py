"""What a TFLite graph keeps of its file, so that any part of it can be written back as it was."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import BITS, numpy_dtype
from partitioner.graph.rewriting import nested_operations


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = names_of(schema.BuiltinOperator)
# None for a handle to a resource or a list, which is no tensor of numbers.
DTYPES = {
    code: name.lower() if name.lower() in BITS else None
    for code, name in names_of(schema.TensorType).items()
}
TENSOR_TYPES = {dtype: code for code, dtype in DTYPES.items() if dtype}
# The metadata that names the operations of a step's file.
OPERATION_NAMES = b"hetplan.operations"
OFFLINE_ALLOCATION = b"OfflineMemoryAllocation"
# These go by the indices of tensors or operators, and would be wrong in any other file.
INDEXED_METADATA = (OFFLINE_ALLOCATION, OPERATION_NAMES, b"model_control_dependencies")


@dataclass(frozen=True, eq=False)
class TensorRecord:
    """An operand's `native`. The operand's own dtype and shape outrank the tensor's."""

    tensor: Any = field(default_factory=schema.TensorT)
    # The buffer as stored, where it is not simply the values: sparse, text, or none at all.
    encoded: bytes | None = None
    # Of a constant that DEQUANTIZE or DENSIFY gives: that operation, and what it reads.
    recipe: tuple[Operation, Operand] | None = None
    # The tensors that hold its scales and zero points, by the field that points to each.
    quantisation: Mapping[str, Operand] = field(default_factory=dict)
    # The file has no such tensor: it is the output of an operator that has none.
    is_token: bool = False

    @property
    def declared_shape(self) -> tuple[int, ...]:
        return tuple(as_list(self.tensor.shape))


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    """An operation's `native`."""

    code: Any
    operator: Any = field(default_factory=schema.OperatorT)
    # Tensors that only carry scales, as an LSTM's gates do.
    intermediates: tuple[Operand, ...] = ()
    # The CALL_ONCE operations that fill the resources that it uses, and their constants. Each step
    # is a model of its own, and so needs them too.
    initialisers: tuple[Operation, ...] = ()

    @property
    def options(self) -> Any:
        return self.operator.builtinOptions or self.operator.builtinOptions2

    @property
    def is_custom(self) -> bool:
        return bool(self.code.builtinCode == schema.BuiltinOperator.CUSTOM)


@dataclass(frozen=True, eq=False)
class FileRecord:
    """A graph's `native`."""

    subgraph_name: bytes | None = None
    is_body: bool = False
    # The names that its signature gives to inputs and to outputs, each with its operand.
    signature_inputs: Mapping[bytes, str] = field(default_factory=dict)
    signature_outputs: Mapping[bytes, str] = field(default_factory=dict)
    description: bytes | None = None
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    # The files, such as labels, that a zip archive after the flatbuffer holds.
    attachments: Mapping[str, bytes] = field(default_factory=dict)


_NO_RECORD = TensorRecord()


def as_list(vector: Any) -> list[Any]:
    """Unpacking gives an array, or None for a vector that the file leaves out."""
    return [] if vector is None else list(np.atleast_1d(vector).tolist())


def record_of(operand: Operand) -> TensorRecord:
    record: TensorRecord = operand.native or _NO_RECORD
    return record


def is_variable(operand: Operand) -> bool:
    return bool(record_of(operand).tensor.isVariable)


def can_cross(operand: Operand) -> bool:
    """LiteRT hands over only the types that numpy itself has."""
    dtype = operand.dtype
    return bool(dtype and numpy_dtype(dtype).isbuiltin == 1 and not record_of(operand).is_token)


def has_variables(graph: Graph) -> bool:
    """What CALL_ONCE assigns is only the initial state."""
    return any(map(is_variable, graph.operands.values())) or any(
        op.type == "ASSIGN_VARIABLE" or any(map(has_variables, op.bodies.values()))
        for op in graph.operations
        if op.type != "CALL_ONCE"
    )


def operations_within(op: Operation) -> list[Operation]:
    """Itself, and all in its bodies."""
    return [op, *(each for body in op.bodies.values() for each in nested_operations(body))]


def builtin_record(name: str, version: int = 1) -> OperatorRecord:
    code = getattr(schema.BuiltinOperator, name)
    return OperatorRecord(schema.OperatorCodeT(builtinCode=code, version=version))


def subgraph_fields(options: Any) -> dict[str, str]:
    """The fields of an operator's options that point to subgraphs, each with its body's name."""
    fields = vars(options) if options else ()
    found = (re.fullmatch(r"(\w*?)[Ss]ubgraph(Index|Indices)?", name) for name in fields)
    return {match[0]: match[1] or "body" for match in found if match}
