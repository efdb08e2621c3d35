"""Partial schedules, held in arrays, and what placing one more unit does to each.

Every device has an open step. A unit joins its device's open step or opens a new one, and a step
closes when another reads from it. So steps never form a cycle, and every partial schedule is priced
exactly. An array's last axis is the state; among children, the axis before it is the choice.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.search.overlap.operand_slots import SlottedOrder, UnitOperands
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

# A tensor's mark has a bit for each device whose open step holds it, then one for the device
# whose open step wrote it, then the number of the device that wrote it.
MOST_DEVICES = 28
_WRITER, _HOME = MOST_DEVICES, 2 * MOST_DEVICES
_DEVICE_BITS = (1 << MOST_DEVICES) - 1


class Placements(NamedTuple):
    """The choices for a unit: a device, and whether to join its open step if there is one."""

    devices: Ints
    bits: Ints
    # The bit again where the choice is to join.
    joining: Ints
    launch: Floats
    per_byte: Floats
    # By device, then choice.
    chosen: NDArray[np.bool_]
    # The identical device that must be in use first, or else the device itself. None if all are.
    previous: Ints | None

    @classmethod
    def of(cls, tables: Tables, takers: Ints, waits: bool) -> Placements:
        # Only where steps wait for each other can it pay to split a device's work in two.
        devices = np.tile(takers, 1 + waits)
        bits = (1 << devices)[:, None]
        previous = np.array([tables.previous_identical.get(d, d) for d in devices.tolist()])
        return cls(
            devices=devices,
            bits=bits,
            joining=bits * (np.arange(len(devices)) < len(takers))[:, None],
            launch=tables.launch[devices, None],
            per_byte=tables.per_byte[devices, None],
            chosen=(np.arange(len(tables.launch))[:, None] == devices)[:, :, None],
            previous=previous if (previous != devices).any() else None,
        )


class Children(NamedTuple):
    """Every state of a beam under every choice."""

    choices: Placements
    opens_step: NDArray[np.bool_]
    # The bits of the devices whose open steps close.
    closing: Ints
    # When the unit's step starts.
    start: Floats
    # As in the beam.
    ends: Floats
    marks: Ints
    ready: Floats
    work: Floats


@dataclass(slots=True)
class Beam:
    # Whether a step waits for its inputs. If not, a device's end is its load.
    waits: bool
    # By device: when it ends if its open step closes now, when that step starts, and its steps.
    ends: Floats
    starts: Floats
    counts: Ints
    # By slot: the tensor's mark, and when the step that writes it ends.
    marks: Ints
    ready: Floats
    # The bits of the devices that have an open step, and the sum of all steps' times.
    opened: Ints
    work: Floats

    @classmethod
    def empty(cls, tables: Tables, slotted: SlottedOrder, waits: bool) -> Beam:
        by_device, by_slot = (len(tables.launch), 1), (slotted.tensor_slots, 1)
        return cls(
            waits,
            ends=np.zeros(by_device),
            starts=np.zeros(by_device),
            counts=np.zeros(by_device, np.int64),
            marks=np.zeros(by_slot, np.int64),
            ready=np.zeros(by_slot),
            opened=np.zeros(1, np.int64),
            work=np.zeros(1),
        )

    def children(self, tables: Tables, operands: UnitOperands, choices: Placements) -> Children:
        devices, waits = choices.devices, self.waits
        joined = self.opened & choices.joining
        opens_step = joined == 0
        free = self.ends[devices]
        start = undelayed = np.where(opens_step, free, self.starts[devices]) if waits else free
        closing: Any = choices.bits
        # A result is paid for when it is written, and refunded if it dies within its step.
        crossing: Any = float(operands.written_bytes)
        for read in operands.reads:
            mark = self.marks[read.slot]
            fetched, writer = (mark & joined) == 0, mark >> _WRITER
            closing = closing | writer
            crossing = crossing + fetched * float(read.size)
            if read.spared:
                crossing = crossing - ((writer & joined) != 0) * float(read.spared)
            if waits:
                start = np.maximum(start, self.ready[read.slot] * fetched)
        closing = closing & (_DEVICE_BITS ^ joined)
        compute = tables.time[operands.unit, devices, None]
        added = crossing * choices.per_byte + opens_step * choices.launch + compute
        # A late input delays the whole of the step that the unit joins.
        end = free + added + (start - undelayed) if waits else free + added
        ends = np.where(choices.chosen, end, self.ends[:, None])
        marks = self._marks_after(operands, choices, closing)
        ready = self._ready_after(operands, choices, marks, end)
        return Children(choices, opens_step, closing, start, ends, marks, ready, self.work + added)

    def _marks_after(self, operands: UnitOperands, choices: Placements, closing: Ints) -> Ints:
        bits = choices.bits
        marks = self.marks[:, None] & ~(closing * (1 + (1 << _WRITER)))
        for read in operands.reads:
            if read.is_last:
                marks[read.slot] = 0
            else:
                marks[read.slot] |= bits
        for slot, _ in operands.writes:
            marks[slot] = bits | bits << _WRITER | choices.devices[:, None] << _HOME
        return marks

    def _ready_after(
        self, operands: UnitOperands, choices: Placements, marks: Ints, end: Floats
    ) -> Floats:
        if not self.waits:
            return self.ready[:, None]
        ready = np.where(marks & choices.bits << _WRITER, end, self.ready[:, None])
        for read in operands.reads:
            if read.is_last and all(read.slot != slot for slot, _ in operands.writes):
                # The slot may next go to a model input, which is there from the start.
                ready[read.slot] = 0
        return ready

    def advance(self, children: Children, picks: Ints, choice: Ints, parent: Ints) -> None:
        """Becomes the children at the flat indices `picks`, each of a choice and a parent."""
        cell = (children.choices.devices[choice], np.arange(len(picks)))
        self.ends, self.marks = _pick(children.ends, picks), _pick(children.marks, picks)
        if self.waits:
            self.ready = _pick(children.ready, picks)
        self.starts = self.starts.take(parent, axis=1)
        self.starts[cell] = children.start.take(picks)
        self.counts = self.counts.take(parent, axis=1)
        self.counts[cell] += children.opens_step.take(picks)
        still_open = self.opened[parent] & ~children.closing.take(picks)
        self.opened = still_open | children.choices.bits.take(choice)
        self.work = children.work.take(picks)


def _pick(candidates: NDArray[Any], picks: Ints) -> NDArray[Any]:
    return candidates.reshape(len(candidates), -1).take(picks, axis=1)
