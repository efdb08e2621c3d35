"""Reads a deployable file afresh, and holds it against the plan and the model.

It shares none of the bookkeeping by which the file was made.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from devices.ethos_u.disguise import ETHOS_U
from partitioner.costs.compiler import CompiledStep
from partitioner.errors import BrokenPlan
from partitioner.formats import DEFAULT_LIMITS, ModelFile
from partitioner.formats.tflite.flatbuffer import Flatbuffer
from partitioner.formats.tflite.native import (
    DTYPES,
    OFFLINE_ALLOCATION,
    OPERATOR_NAMES,
    as_list,
    record_of,
    subgraph_fields,
)
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import BITS

# An NPU operator's first inputs: its command stream, its weights, the arena and the cache.
_FIXED_INPUTS = 4


def check_firmware(content: bytes, graph: Graph, steps: Sequence[CompiledStep]) -> None:
    """Raises BrokenPlan."""
    file = _ReadBack(content)
    for kind in ("inputs", "outputs"):
        file.check_tensors(getattr(file.subgraph, kind), getattr(graph, kind), graph, f"its {kind}")
    remaining = list(file.own_operators(graph))
    calls = [op for op in graph.operations if op.type == "CALL_ONCE"]
    # These go first, wherever the plan has them.
    wanted: list[Operation | None] = list(calls)
    for on_npu, names in steps:
        operations = (graph.by_name[name] for name in names)
        wanted += [None] if on_npu else [op for op in operations if op.type != "CALL_ONCE"]
    if len(remaining) != len(wanted):
        raise BrokenPlan(f"it has {len(remaining)} operators, and the plan needs {len(wanted)}")
    for position, (operator, op) in enumerate(zip(remaining, wanted, strict=True)):
        if op is not None:
            file.check_operator(operator, op, graph)
        elif file.code(operator).customCode != ETHOS_U:
            raise BrokenPlan(f"its operator {position} should be an NPU step")
    taken = [graph.by_name[name] for step in steps if step.on_device for name in step.operations]
    file.check_npu_inputs(graph, {name for op in taken for name in op.reads + op.writes})
    file.check_memory()


class _ReadBack:
    def __init__(self, content: bytes) -> None:
        self._file = Flatbuffer(ModelFile(content), DEFAULT_LIMITS)
        self.subgraph = self._file.subgraphs[0]
        self._tensors, self._operators = self.subgraph.tensors or [], self.subgraph.operators or []

    def code(self, operator: Any) -> Any:
        return self._file.codes[operator.opcodeIndex]

    def own_operators(self, graph: Graph) -> Iterator[Any]:
        """Without those that only unpack a weight."""
        unpacked = {n.encode() for n, o in graph.operands.items() if record_of(o).recipe}
        unpacked |= {
            recipe[1].name.encode()
            for operand in graph.operands.values()
            if (recipe := record_of(operand).recipe)
        }
        for operator in self._operators:
            kind, outputs = (
                OPERATOR_NAMES[self.code(operator).builtinCode],
                as_list(operator.outputs),
            )
            if (
                kind not in ("DEQUANTIZE", "DENSIFY")
                or self._tensors[outputs[0]].name not in unpacked
            ):
                yield operator

    def check_operator(self, operator: Any, op: Operation, graph: Graph) -> None:
        code, theirs = self.code(operator), op.native.code
        same = all(
            getattr(code, k) == getattr(theirs, k) for k in ("builtinCode", "customCode", "version")
        )
        if not same or _settings(operator) != _settings(op.native.operator):
            raise BrokenPlan(f"where the plan has {op.name!r} on the CPU, it has another operator")
        outputs = [
            name for name in op.outputs if not (name and record_of(graph.operands[name]).is_token)
        ]
        self.check_tensors(operator.inputs, op.inputs, graph, f"the inputs of {op.name!r}")
        self.check_tensors(operator.outputs, outputs, graph, f"the outputs of {op.name!r}")
        written = [self._name(index) for index in as_list(operator.outputs) if index >= 0]
        if written != list(filter(None, outputs)):
            raise BrokenPlan(f"where the plan has {op.name!r} on the CPU, it computes {written}")

    def check_tensors(self, indices: Any, names: Sequence[str], graph: Graph, what: str) -> None:
        found = [_form(self._tensors[index]) if index >= 0 else None for index in as_list(indices)]
        if found != [_form_of(graph.operands[name]) if name else None for name in names]:
            raise BrokenPlan(f"{what} differ from the model's in type, shape or scale")

    def check_npu_inputs(self, graph: Graph, touched: Collection[str]) -> None:
        """Vela's own tensors, and its copies of the model's, have other names."""
        for operator in (op for op in self._operators if self.code(op).customCode == ETHOS_U):
            for name in map(self._name, as_list(operator.inputs)[_FIXED_INPUTS:]):
                if name in graph.operands and name not in touched:
                    raise BrokenPlan(
                        f"an NPU step reads {name!r}, which none of its operations does"
                    )

    def _name(self, index: int) -> str:
        return str((self._tensors[index].name or b"").decode())

    def check_memory(self) -> None:
        """All that is read was written before, and no two live tensors share bytes of the arena."""
        layout = np.frombuffer(self._file.metadata[OFFLINE_ALLOCATION], "<i4").tolist()
        count = sum(len(subgraph.tensors or ()) for subgraph in self._file.subgraphs)
        if layout[2] != count or len(layout) != count + 3:
            raise BrokenPlan("its memory layout is not that of its tensors")
        offsets, spans = layout[3:], self._lifetimes()
        for time, operator in enumerate([*self._operators, None]):
            # An NPU step may write over what it is the last to read.
            reuses = operator is None or self.code(operator).customCode == ETHOS_U
            live = [
                (offsets[index], offsets[index] + _size(self._tensors[index]), index)
                for index, (first, last) in spans.items()
                if offsets[index] >= 0 and first + reuses <= time <= last
            ]
            for (_, end, one), (start, _, other) in pairwise(
                sorted(e for e in live if e[1] > e[0])
            ):
                # A tensor that is only reshaped is the same bytes under two names.
                if start < end and not self._are_aliases(one, other, offsets, spans):
                    names = self._name(one), self._name(other)
                    raise BrokenPlan(f"in its memory layout, {names[0]!r} overlaps {names[1]!r}")

    def _are_aliases(
        self, one: int, other: int, offsets: list[int], spans: dict[int, tuple[int, int]]
    ) -> bool:
        later = self._operators[max(spans[one][0], spans[other][0], 0)]
        return (
            offsets[one] == offsets[other]
            and _size(self._tensors[one]) == _size(self._tensors[other])
            and self.code(later).customCode == ETHOS_U
        )

    def _lifetimes(self) -> dict[int, tuple[int, int]]:
        """By tensor: the operators that first write it and last read it."""
        spans = dict.fromkeys(as_list(self.subgraph.inputs), (-1, -1))
        ends = [*self._operators, None]
        for time, operator in enumerate(ends):
            reads = as_list(self.subgraph.outputs if operator is None else operator.inputs)
            if operator is not None and self.code(operator).customCode == ETHOS_U:
                reads = reads[_FIXED_INPUTS:]
            for index in (index for index in reads if index >= 0):
                tensor = self._tensors[index]
                if tensor.isVariable:
                    spans[index] = (-1, len(ends))
                elif index in spans:
                    spans[index] = (spans[index][0], time)
                elif not tensor.buffer and _size(tensor) and not self._is_custom(operator):
                    raise BrokenPlan(f"it reads {self._name(index)!r} before anything writes it")
            for index in as_list(operator.outputs) if operator else ():
                spans.setdefault(index, (time, time))
        spans.pop(-1, None)
        return spans

    def _is_custom(self, operator: Any) -> bool:
        """Such a one may read working space."""
        return operator is not None and self.code(operator).customCode not in (None, ETHOS_U)


def _size(tensor: Any) -> int:
    return math.prod(as_list(tensor.shape)) * BITS[DTYPES[tensor.type] or "int8"] // 8


def _form(tensor: Any) -> tuple[object, ...]:
    quantisation = tensor.quantization
    scales = (as_list(getattr(quantisation, field, None)) for field in ("scale", "zeroPoint"))
    return (DTYPES[tensor.type], tuple(as_list(tensor.shape)), *scales)


def _form_of(operand: Operand) -> tuple[object, ...]:
    return (operand.dtype, operand.estimated_shape, *_form(record_of(operand).tensor)[2:])


def _settings(operator: Any) -> object:
    options = operator.builtinOptions or operator.builtinOptions2
    fields = vars(options).keys() - subgraph_fields(options).keys() if options else ()
    values = {field: repr(np.asarray(getattr(options, field)).tolist()) for field in fields}
    return values, as_list(operator.customOptions)
