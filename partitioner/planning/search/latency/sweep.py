"""The least cost over every schedule that runs the blocks in turn, limits aside."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.lattice import Block, MaskBytes, moves_by_block
from partitioner.planning.search.latency.tariff import Tariff
from partitioner.planning.search.latency.work import Work

# An open step: (cost so far, the live tensors that it holds, those that it has yet to write back,
# the label that it grew from, the unit last added or, if it has none yet, the device inverted).
_Label = tuple[float, int, int, Any, int]
_COST = itemgetter(0)


def sweep(
    problem: Problem, tariff: Tariff, blocks: Sequence[Block], most_labels: int, work: Work
) -> tuple[list[Step], bool]:
    """The steps, and whether `most_labels` for each set and device were enough."""
    rates, inf = tariff.per_byte, math.inf
    devices = range(len(rates))
    labels: list[list[_Label]] = [[(tariff.launch[d], 0, 0, None, ~d)] for d in devices]
    closed_cost, closed, exact = 0.0, None, True
    for block, moves, in_slot in moves_by_block(problem, blocks):
        size = MaskBytes(problem.tensor_bytes, in_slot)
        charges = [
            [
                (device, rates[device], compute + rates[device] * move.returns)
                for device, compute in enumerate(tariff.compute[move.unit])
                if compute < inf
            ]
            for move in moves
        ]
        table = [labels]
        for finished, arrivals in zip(block.finished[1:], block.arrivals()[1:], strict=True):
            reached: list[dict[tuple[int, int], _Label]] = [{} for _ in devices]
            closed_cost, spent = inf, 0
            for source, index in arrivals:
                unit, reads, touches, owes, _, ends, may_end = moves[index]
                for readers, mask in may_end:
                    if finished & readers == readers:
                        ends |= mask
                lives, before = ~ends, table[source]
                for device, rate, compute in charges[index]:
                    found = reached[device]
                    spent += 1 + len(before[device])
                    for label in before[device]:
                        cost, held, owed, _, _ = label
                        cost += compute
                        if rate:
                            cost += rate * size[reads & ~held]
                            held, owed = (held | touches) & lives, (owed | owes) & lives
                        rival = found.get((held, owed))
                        if rival is None or cost < rival[0]:
                            found[held, owed] = grown = (cost, held, owed, label, unit)
                            cost += rate * size[owed]
                            if cost < closed_cost:
                                closed_cost, closed = cost, grown
            labels = []
            for device, found in enumerate(reached):
                fresh = (closed_cost + tariff.launch[device], 0, 0, closed, ~device)
                kept = _undominated([*found.values(), fresh], rates[device], size)
                spent += len(found) * len(kept) // 4
                if len(kept) > most_labels:
                    exact = False
                    kept = _most_promising(kept, most_labels, rates[device], size)
                labels.append(kept)
            table.append(labels)
            work.spend(0.9 * spent + 1.5 * len(labels) + 4)
            if work.left < 0:
                most_labels = min(most_labels, 3)
        work.spend(len(size) + 3 * len(moves))
    return steps_behind(closed), exact


def _undominated(labels: list[_Label], rate: float, size: MaskBytes) -> list[_Label]:
    """A label goes if another would cost no more after fetching and writing the difference."""
    if len(labels) == 1:
        return labels
    labels.sort(key=_COST)
    kept: list[_Label] = []
    for label in labels:
        cost, held, owed, _, _ = label
        for other in kept:
            if other[0] + rate * size[held & ~other[1] | other[2] & ~owed] <= cost:
                break
        else:
            kept.append(label)
    return kept


def _most_promising(labels: list[_Label], count: int, rate: float, size: MaskBytes) -> list[_Label]:
    labels.sort(key=lambda label: label[0] + rate * (size[label[2]] - size[label[1]]) / 2)
    return labels[:count]


def steps_behind(label: Any) -> list[Step]:
    """Follows labels that end with their parent, and a unit or an inverted device."""
    steps, units = [], []
    while label is not None:
        *_, label, last = label
        if last >= 0:
            units.append(last)
        else:
            steps.append(Step(~last, sorted(units)))
            units = []
    return steps[::-1]
