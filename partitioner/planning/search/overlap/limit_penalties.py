"""Steers the beam search within the limits.

Each class keeps its own part of every state. `of` gives the children's penalties, and adds to their
signatures what tells their uses apart; `advance` then keeps the survivors' parts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.search.orders import live_across, positions
from partitioner.planning.search.overlap.beam import Beam, Children
from partitioner.planning.search.overlap.dual import MEMORY, STEPS
from partitioner.planning.search.overlap.operand_slots import SlottedOrder, UnitOperands
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

_MEMORY_GRADES = 8
_POOL_SALT = 0x2545F4914F6CDD1D


class DeviceLimitPenalty:
    """The Lagrangian penalty for memory and steps, and infinity for a child that breaks a limit."""

    def __init__(
        self, tables: Tables, slotted: SlottedOrder, penalties: Floats, salts: Ints
    ) -> None:
        self._tables, self._penalties, self._salts = tables, penalties, salts
        self._counts_memory = bool(np.isfinite(tables.memory).any())
        self._counts_steps = bool(np.isfinite(tables.max_steps).any())
        # By device: the bytes that it holds. By slot: the bits of the devices that hold the weight.
        self._memory: Floats = np.zeros((len(tables.launch), 1))
        self._holders: Ints = np.zeros((slotted.weight_slots, 1), np.int64)

    def of(self, operands: UnitOperands, beam: Beam, children: Children, signature: Ints) -> Floats:
        tables, choices, opens_step = self._tables, children.choices, children.opens_step
        devices = choices.devices
        self._added = added = np.full(signature.shape, float(operands.own_weight_bytes))
        for read in operands.shared_weights:
            added += ((self._holders[read.slot] & choices.bits) == 0) * float(read.size)
        rates = self._penalties[:, devices, None]
        penalty: Floats = added * rates[MEMORY] + opens_step * rates[STEPS]
        if self._counts_memory:
            penalty[self._memory[devices] + added > tables.memory[devices, None]] = math.inf
            memory = self._memory[:, None] + choices.chosen * added
            grades = memory * _MEMORY_GRADES / (tables.memory[:, None, None] + 1)
            signature += (grades.astype(np.int64) * (self._salts >> 1)).sum(axis=0)
        if self._counts_steps:
            penalty[beam.counts[devices] + opens_step > tables.max_steps[devices, None]] = math.inf
            counts = beam.counts[:, None] + choices.chosen * opens_step
            salts = (self._salts >> 2) * np.isfinite(tables.max_steps)[:, None, None]
            signature += (counts * salts).sum(axis=0)
        return penalty

    def advance(self, operands: UnitOperands, picks: Ints, devices: Ints, parent: Ints) -> None:
        self._memory = self._memory.take(parent, axis=1)
        self._memory[devices, np.arange(len(picks))] += self._added.take(picks)
        self._holders = holders = self._holders.take(parent, axis=1)
        for read in operands.shared_weights:
            holders[read.slot] = 0 if read.is_last else holders[read.slot] | 1 << devices


class PoolPenalty:
    """Good for one search. The pool is reckoned as if each change of step cut the whole order.

    Where steps overlap or the layout has gaps, the true size differs, so the caller checks it and
    tries again with less room.
    """

    def __init__(self, tables: Tables, order: Sequence[int], room: float) -> None:
        problem = tables.problem
        self._tables, self._order, self._room = tables, order, room
        self._position = positions(order)
        self._live: Ints = np.array(live_across(problem, order, tables.pool_bytes))
        # Position of the last read, position of the write, and bytes; oldest first.
        self._pending: list[tuple[int, int, int]] = []
        # By state: the device of its latest unit, and the position of its latest cut.
        self._last_device: Ints = np.zeros(1, np.int64)
        self._last_cut: Ints = np.zeros(1, np.int64)
        # A cut that overflows the pool is charged more than any schedule costs, rather than barred,
        # because the search cannot foresee the cuts that refusals will force on it.
        dearest = tables.time.max(axis=1, where=np.isfinite(tables.time), initial=0).sum()
        moving = tables.per_byte.max() * sum(problem.tensor_bytes)
        self.per_overflow = 10 * float(dearest + moving + tables.launch.max() * len(order)) + 1

    def of(self, position: int, children: Children, signature: Ints) -> Floats:
        cuts = children.opens_step | (self._last_device != children.choices.devices[:, None])
        self._cut_after = np.where(cuts, position, self._last_cut)
        signature += self._live[self._cut_after] * _POOL_SALT
        penalty: Floats = self.per_overflow * (cuts & self._overflows(position, self._last_cut))
        return penalty

    def advance(self, picks: Ints, devices: Ints) -> None:
        self._last_device, self._last_cut = devices, self._cut_after.take(picks)

    def _overflows(self, position: int, began: Ints) -> NDArray[np.bool_]:
        """Whether steps that began at `began` overflow if they end here. Ask in order."""
        problem = self._tables.problem
        self._pending = [each for each in self._pending if each[0] >= position]
        for tensor in problem.writes[self._order[position - 1]] if position else ():
            if problem.consumers[tensor]:
                last_read = max(self._position[unit] for unit in problem.consumers[tensor])
                self._pending.append((last_read, position - 1, self._tables.pool_bytes[tensor]))
        _, written, sizes = np.array([(0, -1, 0), *self._pending]).T
        older = sizes.cumsum()[written.searchsorted(began) - 1]
        over: NDArray[np.bool_] = self._live[began] + self._live[position] - older > self._room
        return over
