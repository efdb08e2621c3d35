"""Makes the deployable file: Vela's NPU operators and memory layout, and the rest as it was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from devices.ethos_u.configuration import Chip
from devices.ethos_u.disguise import Disguised, is_laid_out
from devices.ethos_u.vela_schedule import VelaSchedule
from partitioner.costs.compiler import MemoryNeed
from partitioner.formats.tflite.groups import resources_of
from partitioner.formats.tflite.native import (
    DTYPES,
    OFFLINE_ALLOCATION,
    OperatorRecord,
    TensorRecord,
    as_list,
    is_variable,
    record_of,
)
from partitioner.formats.tflite.tflite_writer import TfliteWriter, operand_name
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import names_in, nested_graphs

# The runtime finds such a tensor a place itself.
ONLINE = -1
# Among an NPU operator's inputs, after the command stream, the weights and the arena.
_CACHE_INPUT = 3
_ALIGNMENT = 16


@dataclass(frozen=True)
class Firmware:
    content: bytes
    memory: Sequence[MemoryNeed]
    # The SRAM that Vela did not lay out.
    bytes_beside_vela: int


def firmware_of(chip: Chip, graph: Graph, shown: Disguised, schedule: VelaSchedule) -> Firmware:
    merger = _Merger(graph, shown, schedule)
    merged = merger.merged()
    writer = TfliteWriter(operand_name)
    writer.add_entry_point(merged)
    for other in _other_signatures(graph):
        writer.add_entry_point(other)
    offsets = [merger.offsets.get(name, ONLINE) for name in writer.tensors[0]]
    offsets += [ONLINE] * sum(map(len, writer.tensors[1:]))
    writer.describe(graph.native)
    # The format's version, the number of subgraphs, and an offset for each of their tensors.
    layout = np.array([0, len(writer.tensors), len(offsets), *offsets], "<i4")
    writer.add_metadata(OFFLINE_ALLOCATION, layout.tobytes())
    content = writer.finish().content(graph.native.attachments)
    return Firmware(content, *_memory(chip, merged, merger, len(content)))


def _memory(
    chip: Chip, merged: Graph, merger: _Merger, file_bytes: int
) -> tuple[list[MemoryNeed], int]:
    """The runtime's own records, and its kernels' working space, come on top."""
    own = {n: o for graph in nested_graphs(merged) for n, o in graph.operands.items()}
    ends = [0, *(offset + own[name].estimated_bytes for name, offset in merger.offsets.items())]
    # TFLite Micro makes room for every subgraph, even one that nothing calls.
    others = [g for other in _other_signatures(merged) for g in nested_graphs(other)]
    unplaced = [o for o in own.values() if o.name not in merger.offsets]
    unplaced += (operand for graph in others for operand in graph.operands.values())
    online = sum(_aligned(each.estimated_bytes) for each in unplaced if _takes_room(each))
    online += _resource_bytes([*nested_graphs(merged), *others])
    needs = {"sram": 0, "flash": file_bytes}
    needs[chip.arena] = needs.get(chip.arena, 0) + _aligned(max(ends)) + online
    if chip.cache != chip.arena:
        needs[chip.cache] += merger.cache_bytes
    if chip.constants != "flash":  # the NPU reads its weights from a copy of the file there
        needs[chip.constants] = needs.get(chip.constants, 0) + file_bytes
    limits = {name: getattr(chip.options, f"{name}_bytes") for name in needs}
    beside = online * (chip.arena == "sram") + file_bytes * (chip.constants == "sram")
    return [MemoryNeed(name, size, limits[name]) for name, size in needs.items()], beside


def _other_signatures(graph: Graph) -> list[Graph]:
    return [other for other in graph.signatures.values() if other.signature != graph.signature]


def _takes_room(operand: Operand) -> bool:
    record = record_of(operand)
    return is_variable(operand) or bool(record.recipe) or not (operand.constant or record.is_token)


def _resource_bytes(graphs: Sequence[Graph]) -> int:
    """Each resource variable is as large as the most that is assigned to it."""
    sizes: dict[object, int] = {}
    for graph in graphs:
        for op in (op for op in graph.operations if op.type == "ASSIGN_VARIABLE"):
            opener = graph.producers.get(op.inputs[0])
            key = tuple(resources_of(opener)) if opener else op.name
            size = _aligned(graph.operands[op.inputs[1]].estimated_bytes)
            sizes[key] = max(size, sizes.get(key, 0))
    return sum(sizes.values())


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Merger:
    """Vela may fold, alias or copy a tensor, so operands are matched by place, not by name."""

    def __init__(self, graph: Graph, shown: Disguised, schedule: VelaSchedule) -> None:
        self._graph, self._shown, self._schedule = graph, shown, schedule
        self._flatbuffer = schedule.flatbuffer
        self._subgraph = schedule.flatbuffer.subgraphs[0]
        self._placed = np.frombuffer(self._flatbuffer.metadata[OFFLINE_ALLOCATION], "<i4")[3:]
        self._new_names = names_in(graph)[1]
        self._operands = dict(graph.operands)
        # By the index of one of Vela's tensors.
        self._names: dict[int, list[str]] = {}
        self._matched: dict[tuple[int, str], str] = {}
        self._taken: set[str] = set()
        self.offsets: dict[str, int] = {}
        self.cache_bytes = 0

    def merged(self) -> Graph:
        graph, subgraph, seen = self._graph, self._subgraph, self._shown.graph
        pairs = list(zip(subgraph.operators or (), self._schedule.positions, strict=True))
        self._match(subgraph.inputs, graph.inputs)
        for operator, position in pairs:
            if position is not None:
                self._match(operator.outputs, seen.operations[position].outputs)
        outputs = self._match(subgraph.outputs, graph.outputs)
        renamed = {
            position: self._match(operator.inputs, seen.operations[position].inputs)
            for operator, position in pairs
            if position is not None
        }
        operations: list[Operation] = []
        for operator, position in pairs:
            if position is None:
                operations.append(self._npu_operation(operator, len(operations)))
                continue
            for op in self._shown.units[position]:
                inputs = tuple(renamed[position].get(name, name) for name in op.inputs)
                operations.append(replace(op, inputs=inputs))
        results = tuple(outputs.get(name, name) for name in graph.outputs)
        aliases = {k: outputs.get(n, n) for k, n in graph.native.signature_outputs.items()}
        used = {*graph.inputs, *results, *(n for op in operations for n in op.reads + op.writes)}
        return replace(
            graph,
            operands={name: operand for name, operand in self._operands.items() if name in used},
            operations=tuple(operations),
            outputs=results,
            native=replace(graph.native, signature_outputs=aliases),
        )

    def _match(self, indices: Any, names: Sequence[str]) -> dict[str, str]:
        """Gives what each of the model's operands is called at these places."""
        matched = {}
        for index, name in zip(as_list(indices), names, strict=False):
            original = self._graph.operands.get(name)
            if original is not None and not original.constant:
                if (index, name) not in self._matched:
                    self._matched[index, name] = self._adopt(index, original)
                matched[name] = self._matched[index, name]
        return matched

    def _adopt(self, index: int, original: Operand) -> str:
        is_taken = original.name in self._taken
        operand = (
            replace(original, name=self._new_names.claim(original.name)) if is_taken else original
        )
        if content := self._content(index):  # Vela has worked it out ahead
            record = replace(record_of(operand), encoded=content)
            operand = replace(operand, constant=True, native=record)
        return self._keep(index, operand, is_laid_out(operand))

    def _npu_operation(self, operator: Any, number: int) -> Operation:
        """Where Vela has a reader take a tensor's reshaped twin, it gives both, at one offset."""
        reads, writes = (
            [self._names.get(index) or [self._velas_own(index)] for index in as_list(indices)]
            for indices in (operator.inputs, operator.outputs)
        )
        inputs = tuple(names[0] for names in reads)
        outputs = (*(names[0] for names in writes), *(n for names in writes for n in names[1:]))
        self.cache_bytes = self._operands[inputs[_CACHE_INPUT]].estimated_bytes
        record = OperatorRecord(self._flatbuffer.codes[operator.opcodeIndex], operator)
        return Operation(f"\0{number}", "ethos-u", inputs, outputs, native=record)

    def _velas_own(self, index: int) -> str:
        tensor, content = self._subgraph.tensors[index], self._content(index)
        name = self._shown.operand_named(tensor.name)
        if name is None or name in self._taken or not self._is_free(name):
            name = self._new_names.claim(name or (tensor.name or b"ethos_u").decode())
        record = TensorRecord(tensor, content)
        constant = bool(content) or tensor.isVariable
        operand = Operand(name, DTYPES[tensor.type], record.declared_shape, constant, native=record)
        return self._keep(index, operand, is_sized=True)

    def _is_free(self, name: str) -> bool:
        """A constant keeps its name for the CPU, which may read it too."""
        operand = self._graph.operands.get(name)
        return operand is not None and (not operand.constant or is_variable(operand))

    def _keep(self, index: int, operand: Operand, is_sized: bool) -> str:
        self._names.setdefault(index, []).append(operand.name)
        self._taken.add(operand.name)
        self._operands[operand.name] = operand
        if is_sized and self._placed[index] >= 0 and not self._content(index):
            self.offsets[operand.name] = int(self._placed[index])
        return operand.name

    def _content(self, index: int) -> bytes:
        buffer = self._subgraph.tensors[index].buffer
        return self._flatbuffer.read(self._flatbuffer.span(buffer, "a tensor of Vela's"))
