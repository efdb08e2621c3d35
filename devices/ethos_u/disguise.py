"""Writes the model that Vela is shown, in which what must stay on the CPU is an unknown operator.

Vela takes all that it supports, and its own switch goes by type. Of a disguised operation it sees
only the sizes of the activations, which is all that it needs to lay the memory out.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.formats.tflite.native import (
    OperatorRecord,
    TensorRecord,
    can_cross,
    is_variable,
    record_of,
)
from partitioner.formats.tflite.tflite_writer import TfliteFile, TfliteWriter
from partitioner.formats.weights import MemoryWeights
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import names_in

ETHOS_U = b"ethos-u"
DISGUISE = b"hetplan-cpu"
_ALIAS = re.compile(r"\bt(\d+)\.\w*")


@dataclass(frozen=True)
class Disguised:
    file: TfliteFile
    # What Vela sees, and for each of its operators the operations that it stands for.
    graph: Graph
    units: Sequence[Sequence[Operation]]
    # The operands' names. Vela knows each by its position here, since it reports by name.
    names: Sequence[str]

    def operand_named(self, text: str | bytes | None) -> str | None:
        """For one of Vela's tensors, which may have a suffix if Vela derived it."""
        text = text.decode(errors="replace") if isinstance(text, bytes) else text or ""
        match = _ALIAS.match(text)
        return self.names[int(match[1])] if match else None

    def with_names(self, text: str) -> str:
        """Vela's words, with the model's own names in them."""
        return _ALIAS.sub(lambda name: str(self.operand_named(name[0])), text)

    def writer_of(self, tensor: str | bytes | None) -> int:
        """The position of the unit that writes one of Vela's tensors, or -1."""
        return self.writers.get(self.operand_named(tensor) or "", -1)

    @cached_property
    def positions(self) -> dict[str, int]:
        """By the name of a unit's first operation."""
        return {op.name: position for position, op in enumerate(self.graph.operations)}

    @cached_property
    def writers(self) -> dict[str, int]:
        operations = enumerate(self.graph.operations)
        return {name: position for position, op in operations for name in op.writes}


def disguised(graph: Graph, shown: Collection[str]) -> Disguised:
    """A group becomes one operator, so that Vela cannot put anything between its members."""
    units = [list(ops) for _, ops in groupby(graph.operations, lambda op: op.group or op.name)]
    visible = {n for op in graph.operations if op.name in shown for n in op.reads + op.writes}
    operands = {
        name: _as_shown(operand) if name in visible else _as_bytes(operand)
        for name, operand in graph.operands.items()
        if name in visible or not operand.constant or name in graph.outputs
    }
    _, operand_names = names_in(graph)
    # Vela wants an input of every operator, and drops one from which no output follows.
    nothing = operand_names.claim("nothing")
    operands[nothing] = Operand(nothing, "int8", (1,), True, MemoryWeights(np.zeros(1, "i1")))
    operations, outputs = [], list(graph.outputs)
    for position, unit in enumerate(units):
        writes = [name for op in unit for name in op.writes]
        if unit[0].name in shown:
            operations.append(unit[0])
            continue
        reads = [n for op in unit for n in op.reads if not graph.operands[n].constant]
        inputs = tuple(dict.fromkeys(n for n in reads if n not in writes)) or (nothing,)
        readers = {op.name for name in writes for op in graph.consumers.get(name, ())}
        if readers <= {op.name for op in unit} and set(writes).isdisjoint(graph.outputs):
            writes.append(end := operand_names.claim("end"))
            operands[end] = Operand(end, "int8", (1,))
            outputs.append(end)
        operations.append(
            Operation(unit[0].name, "", inputs, tuple(writes), native=_cover(position))
        )
    seen = Graph("", operands, tuple(operations), graph.inputs, tuple(outputs))
    names = [*operands, *(o.name for op in operations for o in op.native.intermediates)]
    numbers = {name: number for number, name in enumerate(names)}
    writer = TfliteWriter(lambda operand: b"t%d." % numbers.get(operand.name, numbers[nothing]))
    writer.add_graph(seen)
    return Disguised(writer.finish(), seen, units, names)


def without_names(text: str) -> str:
    """Vela's words, so that they are the same for every operation that it refuses for one cause."""
    return re.sub(rf" ?\(?'?{_ALIAS.pattern}'?\)?", "", text).rstrip(".")


def is_laid_out(operand: Operand) -> bool:
    """Whether Vela is told its true size. If not, the runtime finds it a place."""
    return operand.static_shape is not None and can_cross(operand) and operand.poolable


def _cover(position: int) -> OperatorRecord:
    code = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.CUSTOM, customCode=DISGUISE)
    return OperatorRecord(
        code, schema.OperatorT(customOptions=np.frombuffer(b"%d" % position, "u1"))
    )


def _as_shown(operand: Operand) -> Operand:
    """Weights are plain values, since Vela would read a sparse buffer as a dense one."""
    record = record_of(operand)
    if not operand.constant:
        return replace(operand, shape=operand.estimated_shape)
    if (
        is_variable(operand)
        or operand.dtype == "string"
        or not (record.recipe or record.tensor.sparsity)
    ):
        return operand
    tensor = schema.TensorT(quantization=record.tensor.quantization)
    return replace(operand, native=TensorRecord(tensor))


def _as_bytes(operand: Operand) -> Operand:
    size = operand.estimated_bytes if is_laid_out(operand) else 1
    if operand.constant:  # an output of the model
        return Operand(operand.name, "int8", (1,), True, MemoryWeights(np.zeros(1, "i1")))
    return Operand(operand.name, "int8", (max(size, 1),))
