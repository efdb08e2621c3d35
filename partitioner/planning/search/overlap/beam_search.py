"""A beam search along a linear order, in which every device has a step that may still grow.

A unit joins its device's open step or opens a new one, and a step closes when another reads from
it. So steps never form a cycle, and every partial schedule is priced exactly. The beam is held in
arrays whose last axis is the state; while a unit is placed, the axis before it is the choice.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.pricing import Step
from partitioner.planning.search.overlap.dual import MEMORY, STEPS
from partitioner.planning.search.overlap.operand_slots import SlottedOrder, UnitOperands
from partitioner.planning.search.overlap.pool_penalty import PoolPenalty
from partitioner.planning.search.overlap.scores import Scorer
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

# A tensor's mark has a bit for each device whose open step holds it, then one for the device
# whose open step wrote it, then the number of the device that wrote it.
MOST_DEVICES = 28
_WRITER, _HOME = MOST_DEVICES, 2 * MOST_DEVICES
_DEVICE_BITS = (1 << MOST_DEVICES) - 1
_MEMORY_GRADES = 8
# The work of placing a unit: a fixed part, and a part for each cell of the arrays.
WORK_PER_UNIT = 150
_CELL_WORK = 0.015
_CELLS_TO_SORT = 12
_PULL = 0.5
_FAR = 1e300
_POOL_SALT = 0x2545F4914F6CDD1D


@dataclass(frozen=True, slots=True)
class BeamSettings:
    width: int
    scorer: Scorer
    penalties: Floats
    # By position: a known schedule's device, and whether its step begins there. That schedule, or
    # a like one that scores better, always stays in the beam.
    guide: Sequence[tuple[int, bool]] = ()
    pool_penalty: PoolPenalty | None = None


class _Placements(NamedTuple):
    devices: Ints
    bits: Ints
    # The bit again where the choice is to join the device's open step if there is one.
    joining: Ints
    launch: Floats
    per_byte: Floats
    # By device, then choice.
    chosen: NDArray[np.bool_]
    previous: Ints | None


@dataclass(slots=True)
class _Beam:
    # By device: when it ends if its open step closes now, and when that step starts.
    ends: Floats
    starts: Floats
    counts: Ints
    memory: Floats
    # By slot.
    marks: Ints
    ready: Floats
    weights: Ints
    # One a state. `charge` is what the limits that it has used are worth.
    opened: Ints
    last: Ints
    last_cut: Ints
    work: Floats
    charge: Floats


def work_per_state(tables: Tables, slotted: SlottedOrder, scorer: Scorer) -> float:
    choices = np.isfinite(tables.time).sum() / len(slotted.units) * (1 + scorer.waits)
    rows = slotted.tensor_slots + slotted.weight_slots + len(tables.launch) + _CELLS_TO_SORT
    return float(choices * rows * _CELL_WORK)


def beam_search(
    tables: Tables, slotted: SlottedOrder, settings: BeamSettings, spend: Callable[[float], None]
) -> list[Step] | None:
    """None if every state of the beam ran into a limit. `spend` is told of the work done."""
    search = _BeamSearch(tables, slotted, settings)
    per_state = work_per_state(tables, slotted, settings.scorer)
    trail = []
    for position, operands in enumerate(slotted.units):
        trail.append(search.place(position, operands))
        spend(WORK_PER_UNIT + trail[-1].shape[1] * per_state)
        if not trail[-1].size:
            return None
    state = search.winner()
    decisions = []
    for links in reversed(trail):
        state, device, joins = links[:, state].tolist()
        decisions.append((device, joins))
    return _replay(tables, slotted, decisions[::-1])


class _BeamSearch:
    def __init__(self, tables: Tables, slotted: SlottedOrder, settings: BeamSettings) -> None:
        self._tables, self._settings = tables, settings
        self._waits = settings.scorer.waits
        devices, slots = len(tables.launch), slotted.tensor_slots
        self._beam = _Beam(
            ends=np.zeros((devices, 1)),
            starts=np.zeros((devices, 1)),
            counts=np.zeros((devices, 1), np.int64),
            memory=np.zeros((devices, 1)),
            marks=np.zeros((slots, 1), np.int64),
            ready=np.zeros((slots, 1)),
            weights=np.zeros((slotted.weight_slots, 1), np.int64),
            opened=np.zeros(1, np.int64),
            last=np.zeros(1, np.int64),
            last_cut=np.zeros(1, np.int64),
            work=np.zeros(1),
            charge=np.zeros(1),
        )
        self._tails = np.zeros((slots, 1, 1))
        rng = random.Random(0)
        salts = np.array([rng.getrandbits(62) | 1 for _ in range(slots + devices)], np.int64)
        self._slot_salts, self._device_salts = salts[:slots, None, None], salts[slots:, None, None]
        self._counts_memory = bool(np.isfinite(tables.memory).any())
        self._counts_steps = bool(np.isfinite(tables.max_steps).any())
        self._limited = self._counts_memory or self._counts_steps
        self._known_choices: dict[bytes, _Placements] = {}
        self._guided = 0 if settings.guide else None
        self._takes = np.isfinite(tables.time)

    def winner(self) -> int:
        beam = self._beam
        cost = beam.ends.max(axis=0)
        cost = np.maximum(cost, cost.min() * (1 + 1e-12))
        pool_penalty = self._settings.pool_penalty
        overflows = beam.charge // (pool_penalty.penalty if pool_penalty else math.inf)
        return int(np.lexsort((beam.work, beam.counts.sum(axis=0), cost, overflows))[0])

    def place(self, position: int, operands: UnitOperands) -> NDArray[np.int32]:
        """Advance the beam. Returns each new state's parent, device and whether it joined."""
        beam, settings = self._beam, self._settings
        choices = self._choices(operands.unit)
        devices, bits = choices.devices, choices.bits
        kept = beam.opened & choices.joining
        fresh = kept == 0
        free = beam.ends[devices]
        start = undelayed = np.where(fresh, free, beam.starts[devices]) if self._waits else free
        closing: Any = bits
        moved: Any = float(operands.written_bytes)
        for read in operands.reads:
            mark = beam.marks[read.slot]
            absent = (mark & kept) == 0
            writer = mark >> _WRITER
            closing = closing | writer
            moved = moved + absent * float(read.size)
            if read.spared:
                moved = moved - ((writer & kept) != 0) * float(read.spared)
            if self._waits:
                start = np.maximum(start, beam.ready[read.slot] * absent)
        closing = closing & (_DEVICE_BITS ^ kept)
        compute = self._tables.time[operands.unit, devices, None]
        spent = moved * choices.per_byte + fresh * choices.launch + compute
        end = free + spent + (start - undelayed) if self._waits else free + spent
        ends = np.where(choices.chosen, end, beam.ends[:, None])
        marks, ready = self._tensors_after(operands, choices, closing, end)
        work = beam.work + spent
        score = settings.scorer.score(position, ends, ready + self._tails, work)
        signature = (marks * self._slot_salts).sum(axis=0)
        signature += settings.scorer.signature(ends, self._device_salts)

        charge = beam.charge + np.zeros(score.shape)
        last_cut = None
        if (pool_penalty := settings.pool_penalty) is not None:
            cuts = fresh | (beam.last != devices[:, None])
            last_cut = np.where(cuts, position, beam.last_cut)
            charge = charge + pool_penalty.penalty * (
                cuts & pool_penalty.overflows(position, beam.last_cut)
            )
            signature += pool_penalty.live[last_cut] * _POOL_SALT
        if choices.previous is not None:
            score[(beam.counts[choices.previous] == 0) & (choices.previous != devices)[:, None]] = (
                math.inf
            )
        if self._limited:
            added = self._weights_added(operands, bits) + np.zeros(score.shape)
            charge = charge + self._charge(choices, added, fresh, score, signature)
        # Results that the next units consume in place are never written back.
        score += charge - operands.written_bytes * choices.per_byte * settings.scorer.rate(devices)

        picks = self._survivors(position, devices, score, signature)
        choice, parent = np.divmod(picks, score.shape[1])
        cell = (devices[choice], np.arange(len(picks)))
        is_fresh, bit = fresh.take(picks), bits.take(choice)
        self._beam = after = _Beam(
            ends=_pick(ends, picks),
            starts=beam.starts.take(parent, axis=1),
            counts=beam.counts.take(parent, axis=1),
            memory=beam.memory.take(parent, axis=1) if self._limited else beam.memory,
            marks=_pick(marks, picks),
            ready=_pick(ready, picks) if self._waits else beam.ready,
            weights=beam.weights.take(parent, axis=1) if self._limited else beam.weights,
            opened=beam.opened[parent] & ~closing.take(picks) | bit,
            last=cell[0],
            last_cut=beam.last_cut if last_cut is None else last_cut.take(picks),
            work=work.take(picks),
            charge=charge[choice, parent],
        )
        after.starts[cell] = start.take(picks)
        after.counts[cell] += is_fresh
        if self._limited:
            after.memory[cell] += added.take(picks)
            for read in operands.shared_weights:
                after.weights[read.slot] = 0 if read.is_last else after.weights[read.slot] | bit
        return np.array([parent, cell[0], ~is_fresh], dtype=np.int32)

    def _survivors(self, position: int, devices: Ints, score: Floats, signature: Ints) -> Ints:
        picks = _best_of_the_alike(score, signature)
        leader = None
        if self._guided is not None:
            device, begins = self._settings.guide[position]
            choice = np.flatnonzero(devices == device)[-1 if begins else 0]
            alike = np.flatnonzero(signature.take(picks) == signature[choice, self._guided])
            leader = int(alike[0]) if len(alike) else None
        self._guided = leader
        if len(picks) <= self._settings.width:
            return picks
        # A hop looks bad until it has paid off, so a state is in part measured against the best
        # of its own choice, and that best always stays.
        own, best = score.take(picks), score.min(axis=1)[picks // score.shape[1]]
        merit = np.where(own == best, -_FAR, own - _PULL * best)
        if leader is not None:
            merit[leader], self._guided = -math.inf, 0
        return picks[merit.argsort(kind="stable")[: self._settings.width]]

    def _tensors_after(
        self, operands: UnitOperands, choices: _Placements, closing: Ints, end: Floats
    ) -> tuple[Ints, Floats]:
        beam, bits = self._beam, choices.bits
        marks = beam.marks[:, None] & ~(closing * (1 + (1 << _WRITER)))
        for read in operands.reads:
            self._tails[read.slot] = read.tail
            if read.is_last:
                marks[read.slot] = 0
            else:
                marks[read.slot] |= bits
        writing = bits << _WRITER
        for slot, tail in operands.writes:
            self._tails[slot] = tail
            marks[slot] = bits | writing | choices.devices[:, None] << _HOME
        if not self._waits:
            return marks, beam.ready[:, None]
        ready = np.where(marks & writing, end, beam.ready[:, None])
        for read in operands.reads:
            if read.is_last and all(read.slot != slot for slot, _ in operands.writes):
                # The slot may next go to a model input, which is there from the start.
                ready[read.slot] = 0
        return marks, ready

    def _weights_added(self, operands: UnitOperands, bits: Ints) -> Any:
        added: Any = float(operands.own_weight_bytes)
        for read in operands.shared_weights:
            added = added + ((self._beam.weights[read.slot] & bits) == 0) * float(read.size)
        return added

    def _charge(
        self, choices: _Placements, added: Floats, fresh: Any, score: Floats, signature: Ints
    ) -> Floats:
        """The price of the limits used. Also bars what breaks one, and tells uses apart."""
        tables, beam, devices = self._tables, self._beam, choices.devices
        if self._counts_memory:
            memory = beam.memory[:, None] + choices.chosen * added
            score[beam.memory[devices] + added > tables.memory[devices, None]] = math.inf
            grades = memory * _MEMORY_GRADES / (tables.memory[:, None, None] + 1)
            signature += (grades.astype(np.int64) * (self._device_salts >> 1)).sum(axis=0)
        if self._counts_steps:
            counts = beam.counts[:, None] + choices.chosen * fresh
            score[beam.counts[devices] + fresh > tables.max_steps[devices, None]] = math.inf
            salts = (self._device_salts >> 2) * np.isfinite(tables.max_steps)[:, None, None]
            signature += (counts * salts).sum(axis=0)
        penalties = self._settings.penalties[:, devices, None]
        charge: Floats = added * penalties[MEMORY] + fresh * penalties[STEPS]
        return charge

    def _choices(self, unit: int) -> _Placements:
        key = self._takes[unit].tobytes()
        if key not in self._known_choices:
            tables = self._tables
            takers = np.flatnonzero(self._takes[unit])
            # Only where steps wait for each other can it pay to split a device's work in two.
            devices = np.tile(takers, 1 + self._waits)
            bits = (1 << devices)[:, None]
            previous = np.array([tables.previous_identical.get(d, d) for d in devices.tolist()])
            self._known_choices[key] = _Placements(
                devices=devices,
                bits=bits,
                joining=bits * (np.arange(len(devices)) < len(takers))[:, None],
                launch=tables.launch[devices, None],
                per_byte=tables.per_byte[devices, None],
                chosen=(np.arange(len(tables.launch))[:, None] == devices)[:, :, None],
                previous=previous if (previous != devices).any() else None,
            )
        return self._known_choices[key]


def _pick(candidates: NDArray[Any], picks: Ints) -> NDArray[Any]:
    return candidates.reshape(len(candidates), -1).take(picks, axis=1)


def _best_of_the_alike(score: Floats, signature: Ints) -> Ints:
    """Flat indices, best first."""
    ranked = score.argsort(axis=None, kind="stable")[: np.count_nonzero(score < math.inf)]
    alike = signature.take(ranked)
    grouped = alike.argsort(kind="stable")
    alike = alike[grouped]
    leads = np.ones(len(alike), dtype=bool)
    leads[1:] = alike[1:] != alike[:-1]
    return ranked[np.sort(grouped[leads])]


def _replay(tables: Tables, slotted: SlottedOrder, decisions: list[tuple[int, int]]) -> list[Step]:
    """Steps in the order in which they close, which is runnable."""
    predecessors = tables.problem.predecessors
    growing: dict[int, list[int]] = {}
    step_of: dict[int, Step] = {}
    closed = []
    for operands, (device, joins) in zip(slotted.units, decisions, strict=True):
        units = growing[device] if joins else []
        sources = [step_of[other] for other in predecessors[operands.unit]]
        for step in (*sources, Step(device, growing.get(device, units))):
            if step.units is not units and growing.get(step.device) is step.units:
                closed.append(Step(step.device, growing.pop(step.device)))
        units.append(operands.unit)
        growing[device] = units
        step_of[operands.unit] = Step(device, units)
    return closed + [Step(device, units) for device, units in growing.items()]
