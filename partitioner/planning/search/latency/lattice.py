"""The lattice of ideals: the sets of units that can be finished at some moment.

A wide graph has too many ideals. An order is therefore divided into blocks: the blocks run one
after another, and the units within a block in any runnable order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.orders import depths
from partitioner.planning.search.slots import Slots
from partitioner.planning.search.work import Work

_LONGEST_BLOCK = 2000


def split_at_articulation_points(problem: Problem) -> list[range]:
    """The units, split at those that run after all before them and before all after them."""
    count = problem.unit_count
    reaches_all, reach = [False] * count, count
    for unit in reversed(range(count)):
        reaches_all[unit] = reach >= unit
        reach = min(reach, max(problem.predecessors[unit], default=-1))
    parts, start, reach = [], 0, 0
    for unit in range(count):
        if reach <= unit and reaches_all[unit]:
            parts += [range(start, unit), range(unit, unit + 1)]
            start = unit + 1
        reach = max(reach, min(problem.successors[unit], default=count))
    return [part for part in (*parts, range(start, count)) if part]


@dataclass(frozen=True, slots=True)
class LatticeBlock:
    units: Sequence[int]
    # Bit masks over `units`, ascending: from none finished to all.
    finished: Sequence[int]
    # By unit: the mask of its predecessors within the block.
    needs: Sequence[int]

    @classmethod
    def of_one(cls, unit: int) -> LatticeBlock:
        return cls((unit,), (0, 1), (0,))

    def arrivals(self) -> list[list[tuple[int, int]]]:
        """By ideal: each ideal that is one unit short of it, and that unit, both as indices."""
        if len(self.units) == 1:  # most blocks of a narrow graph
            return [[], [(0, 0)]]
        arrivals: list[list[tuple[int, int]]] = [[]]
        for index, need in enumerate(self.needs):
            bases = [n for n in range(len(arrivals)) if self.finished[n] & need == need]
            grown = {base: len(arrivals) + rank for rank, base in enumerate(bases)}
            for base in bases:
                others = [(grown[n], last) for n, last in arrivals[base] if n in grown]
                arrivals.append([(base, index), *others])
        return arrivals


def longest_block(
    problem: Problem, order: Sequence[int], start: int, most_ideals: float, work: Work
) -> LatticeBlock:
    """As many units from `order[start:]` as have at most so many ideals, and at least one."""
    bit_of: dict[int, int] = {}
    needs: list[int] = []
    finished, looked_at = [0], 0
    for position in range(start, min(len(order), start + _LONGEST_BLOCK)):
        unit, bit = order[position], 1 << len(needs)
        need = sum(bit_of.get(before, 0) for before in problem.predecessors[unit])
        grown = [each | bit for each in finished if each & need == need]
        looked_at += len(finished) + 30
        if needs and len(finished) + len(grown) > most_ideals:
            break
        finished += grown
        needs.append(need)
        bit_of[unit] = bit
    work.spend(looked_at / 12)
    return LatticeBlock(list(bit_of), finished, needs)


class Transition(NamedTuple):
    """What running a unit does to the tensors, as masks over their slots."""

    unit: int
    reads: int
    # Those that it reads or writes and that may be read later, and the written among them that
    # cost nothing unless they outlive the step.
    touches: int
    owes: int
    # Bytes of model outputs, which are written back whatever happens.
    returns: int
    # Those that nothing reads after it, and those of which that holds once some readers finish.
    ends: int
    may_end: Sequence[tuple[int, int]]

    def ending(self, finished: int) -> int:
        """The tensors that nothing reads after it, when it completes this ideal."""
        ends = self.ends
        for readers, mask in self.may_end:
            if finished & readers == readers:
                ends |= mask
        return ends


class MaskBytes(dict[int, int]):
    """The total size of the tensors in a mask."""

    def __init__(self, tensor_bytes: Sequence[int], in_slot: Sequence[int]) -> None:
        self._tensor_bytes, self._in_slot = tensor_bytes, in_slot

    def __missing__(self, mask: int) -> int:
        total, rest = 0, mask
        while rest:
            slot = rest.bit_length() - 1
            total += self._tensor_bytes[self._in_slot[slot]]
            rest ^= 1 << slot
        self[mask] = total
        return total


def transitions_by_block(
    problem: Problem, blocks: Sequence[LatticeBlock]
) -> Iterator[tuple[LatticeBlock, list[Transition], Sequence[int]]]:
    """Each block with its transitions, and the tensor in each slot until the next block."""
    unread, slots = [len(readers) for readers in problem.consumers], Slots()
    for block in blocks:
        readers: dict[int, int] = {}
        for index, unit in enumerate(block.units):
            for tensor in problem.reads[unit]:
                readers[tensor] = readers.get(tensor, 0) | 1 << index
                unread[tensor] -= 1
        transitions = []
        for index, unit in enumerate(block.units):
            reads = touches = owes = returns = ends = 0
            may_end = []
            for tensor in problem.reads[unit]:
                mask = 1 << slots.of(tensor)
                reads |= mask
                if unread[tensor]:
                    continue
                if readers[tensor] == 1 << index:
                    ends |= mask
                else:
                    may_end.append((readers[tensor], mask))
            for tensor in problem.writes[unit]:
                mask = 1 << slots.of(tensor) if problem.consumers[tensor] else 0
                touches |= mask
                if problem.is_output[tensor]:
                    returns += problem.tensor_bytes[tensor]
                else:
                    owes |= mask
            transitions.append(
                Transition(unit, reads, reads | touches, owes, returns, ends, may_end)
            )
        yield block, transitions, slots.operands
        for tensor in readers:
            if not unread[tensor]:
                slots.release(tensor)


def most_live_tensors(problem: Problem, order: Sequence[int]) -> int:
    unread = [len(readers) for readers in problem.consumers]
    live = most = 0
    for unit in order:
        for tensor in problem.reads[unit]:
            first = unread[tensor] == len(problem.consumers[tensor])
            unread[tensor] -= 1
            live += (first and problem.producer[tensor] == MODEL_INPUT) - (not unread[tensor])
        for tensor in problem.writes[unit]:
            live += unread[tensor] > 0
        most = max(most, live)
    return most


def whole_lattice(problem: Problem, most_ideals: float, work: Work) -> list[LatticeBlock] | None:
    """Blocks that rule out no schedule, if that takes at most so many ideals."""
    if _fewest_ideals(problem) > most_ideals:
        return None
    blocks = []
    for part in split_at_articulation_points(problem):
        if len(part) == 1:
            block = LatticeBlock.of_one(part[0])
        else:
            block = longest_block(problem, part, 0, most_ideals, work)
        most_ideals -= len(block.finished) - 1
        if most_ideals < 0 or len(block.units) < len(part):
            return None
        blocks.append(block)
    return blocks


def _fewest_ideals(problem: Problem) -> int:
    """Units of one depth do not wait for each other, so each set of them ends another ideal."""
    return sum(2**width - 1 for width in Counter(depths(problem)).values())


def windows(
    problem: Problem, order: Sequence[int], most_ideals: float, first: float, work: Work
) -> list[LatticeBlock]:
    """The order in blocks of at most so many ideals. The first has `first`, to shift the rest."""
    blocks: list[LatticeBlock] = []
    start = 0
    while start < len(order):
        blocks.append(longest_block(problem, order, start, most_ideals if blocks else first, work))
        start += len(blocks[-1].units)
    return blocks
