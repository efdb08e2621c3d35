"""The sets of units that can be finished at some moment, and the moves between them.

A graph has too many such sets if it is wide. An order is therefore divided into blocks: the blocks
run one after another, and the units within a block in any runnable order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.work import Work

_LONGEST_BLOCK = 2000


def waists(problem: Problem) -> list[range]:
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
class Block:
    units: Sequence[int]
    # Bit masks over `units`, ascending: from none finished to all.
    finished: Sequence[int]
    # By unit: the mask of its predecessors within the block.
    needs: Sequence[int]

    @classmethod
    def of_one(cls, unit: int) -> Block:
        return cls((unit,), (0, 1), (0,))

    def arrivals(self) -> list[list[tuple[int, int]]]:
        """By set: each set that is one unit short of it, and that unit, both as indices."""
        arrivals: list[list[tuple[int, int]]] = [[]]
        for index, need in enumerate(self.needs):
            bases = [n for n in range(len(arrivals)) if self.finished[n] & need == need]
            grown = {base: len(arrivals) + rank for rank, base in enumerate(bases)}
            for base in bases:
                others = [(grown[n], last) for n, last in arrivals[base] if n in grown]
                arrivals.append([(base, index), *others])
        return arrivals


def longest_block(
    problem: Problem, order: Sequence[int], start: int, most_sets: float, work: Work
) -> Block:
    """As many units from `order[start:]` as have at most so many sets, and at least one."""
    bit_of: dict[int, int] = {}
    needs: list[int] = []
    finished, looked_at = [0], 0
    for position in range(start, min(len(order), start + _LONGEST_BLOCK)):
        unit, bit = order[position], 1 << len(needs)
        need = sum(bit_of.get(before, 0) for before in problem.predecessors[unit])
        grown = [each | bit for each in finished if each & need == need]
        looked_at += len(finished) + 30
        if needs and len(finished) + len(grown) > most_sets:
            break
        finished += grown
        needs.append(need)
        bit_of[unit] = bit
    work.spend(looked_at / 12)
    return Block(list(bit_of), finished, needs)


class Move(NamedTuple):
    """What running a unit does to the tensors, as masks over their slots."""

    unit: int
    reads: int
    # Those that it reads or writes and that may be read later, and the written among them that
    # cost nothing unless they outlive the step.
    touches: int
    owes: int
    # Bytes of model outputs, which are written back whatever happens.
    returns: int
    # Those that nothing reads after it, and those of which that holds once a set is finished.
    ends: int
    may_end: Sequence[tuple[int, int]]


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


def moves_by_block(
    problem: Problem, blocks: Sequence[Block]
) -> Iterator[tuple[Block, list[Move], Sequence[int]]]:
    """Each block with its moves, and the tensor in each slot. Slots are reused between blocks."""
    unread = [len(readers) for readers in problem.consumers]
    is_output = problem.is_output
    slot_of: dict[int, int] = {}
    in_slot: list[int] = []
    free: list[int] = []

    def bit(tensor: int) -> int:
        if tensor not in slot_of:
            if not free:
                free.append(len(in_slot))
                in_slot.append(tensor)
            slot_of[tensor] = free.pop()
            in_slot[slot_of[tensor]] = tensor
        return 1 << slot_of[tensor]

    for block in blocks:
        readers: dict[int, int] = {}
        for index, unit in enumerate(block.units):
            for tensor in problem.reads[unit]:
                readers[tensor] = readers.get(tensor, 0) | 1 << index
                unread[tensor] -= 1
        moves = []
        for index, unit in enumerate(block.units):
            reads = touches = owes = returns = ends = 0
            may_end = []
            for tensor in problem.reads[unit]:
                mask = bit(tensor)
                reads |= mask
                if unread[tensor]:
                    continue
                if readers[tensor] == 1 << index:
                    ends |= mask
                else:
                    may_end.append((readers[tensor], mask))
            for tensor in problem.writes[unit]:
                mask = bit(tensor) if problem.consumers[tensor] else 0
                touches |= mask
                if is_output[tensor]:
                    returns += problem.tensor_bytes[tensor]
                else:
                    owes |= mask
            moves.append(Move(unit, reads, reads | touches, owes, returns, ends, may_end))
        yield block, moves, in_slot
        free.extend(slot_of.pop(tensor) for tensor in readers if not unread[tensor])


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


def whole_lattice(problem: Problem, most_sets: float, work: Work) -> list[Block] | None:
    """Blocks that rule out no schedule, if that takes at most so many sets."""
    blocks = []
    for part in waists(problem):
        if len(part) == 1:
            block = Block.of_one(part[0])
        else:
            block = longest_block(problem, part, 0, most_sets, work)
        most_sets -= len(block.finished) - 1
        if most_sets < 0 or len(block.units) < len(part):
            return None
        blocks.append(block)
    return blocks


def windows(
    problem: Problem, order: Sequence[int], most_sets: float, first: float, work: Work
) -> list[Block]:
    """The order in blocks of at most so many sets; `first` is for the first, to shift the rest."""
    blocks: list[Block] = []
    start = 0
    while start < len(order):
        blocks.append(longest_block(problem, order, start, most_sets if blocks else first, work))
        start += len(blocks[-1].units)
    return blocks
