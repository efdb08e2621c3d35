"""A linear order, made ready for the beam search: what each unit reads and writes, by slot.

A tensor has a slot from its first use to its last, so the beam's arrays are only as tall as the
most tensors that are live at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.planning.search.overlap.tables import Tables
from partitioner.planning.search.slots import Slots


class SlotRead(NamedTuple):
    slot: int
    size: int
    is_last: bool
    # Bytes that need no writing back if the step that wrote them makes this last read.
    spared: int
    # The least time from the tensor to the end of the model, by way of its later readers.
    tail: float


class UnitOperands(NamedTuple):
    unit: int
    reads: list[SlotRead]
    # Slot and tail of each result that is read later.
    writes: list[tuple[int, float]]
    written_bytes: int
    own_weight_bytes: int
    shared_weights: list[SlotRead]


@dataclass(frozen=True, slots=True)
class SlottedOrder:
    units: list[UnitOperands]
    tensor_slots: int
    weight_slots: int


def assign_slots(tables: Tables, order: Sequence[int]) -> SlottedOrder:
    problem = tables.problem
    size = problem.tensor_bytes
    # By tensor, from its last reader to its first: the longest tail of that one and the later.
    later: list[list[float]] = [[] for _ in size]
    for unit in reversed(order):
        for tensor in problem.reads[unit]:
            later[tensor].append(max([tables.tails[unit], *later[tensor][-1:]]))
    counts_memory = tables.memory.min() < float("inf")
    uses_left = [len(readers) for readers in tables.weight_readers]
    tensors, weights = Slots(), Slots()
    units = []
    for unit in order:
        reads = []
        for tensor in problem.reads[unit]:
            tails = later[tensor]
            tails.pop()
            spared = 0 if tails or problem.is_output[tensor] else size[tensor]
            tail = tails[-1] if tails else 0.0
            reads.append(SlotRead(tensors.of(tensor), size[tensor], not tails, spared, tail))
        for tensor in problem.reads[unit]:
            if not later[tensor]:
                tensors.release(tensor)
        results = problem.writes[unit]
        writes = [(tensors.of(t), later[t][-1]) for t in results if later[t]]
        written = sum(size[t] for t in results if later[t] or problem.is_output[t])
        own, shared = 0, {}
        for weight in problem.weights[unit] if counts_memory else ():
            uses_left[weight] -= 1
            held = problem.weight_bytes[weight]
            if len(tables.weight_readers[weight]) == 1:
                own += held
            else:
                shared[weight] = SlotRead(weights.of(weight), held, not uses_left[weight], 0, 0.0)
        for weight, read in shared.items():
            if read.is_last:
                weights.release(weight)
        units.append(UnitOperands(unit, reads, writes, written, own, list(shared.values())))
    return SlottedOrder(units, max(len(tensors.operands), 1), len(weights.operands))
