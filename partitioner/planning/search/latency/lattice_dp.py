"""A dynamic program over ideals: the cheapest schedule that runs the blocks in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.lattice import (
    LatticeBlock,
    MaskBytes,
    Transition,
    transitions_by_block,
)
from partitioner.planning.search.work import Work

# An open step: (cost so far, the live tensors that it holds, those that it has yet to write back,
# the label that it grew from, the unit last added or, if it has none yet, the device inverted).
_Label = tuple[float, int, int, Any, int]
_ByDevice = list[list[_Label]]
# For each device that takes a unit: the device, its cost per byte, and what the unit costs anyway.
_Charges = list[tuple[int, float, float]]
_COST = itemgetter(0)


def solve_lattice(
    problem: Problem,
    cost_fn: CostFunction,
    blocks: Sequence[LatticeBlock],
    most_labels: int,
    work: Work,
) -> tuple[list[Step], bool]:
    """The steps, and whether `most_labels` for each ideal and device were enough to be exact.

    A label is an open step. With I an ideal, d a device, and H and O the live tensors that the
    step holds and has yet to write back, each line offers a value of which the least is kept:

        open[I + u, d, H', O'] ← open[I, d, H, O] + compute[u][d] + per_byte[d] × |reads(u) − H|
        closed[I]              ← open[I, d, H, O] + per_byte[d] × |O|
        open[I, d, ∅, ∅]       ← closed[I] + launch[d]

    H' and O' gain what u touches and writes, and lose what nothing outside I + u reads. A model
    output is paid for when it is written. The answer is closed[all units].
    """
    rates = cost_fn.per_byte
    labels: _ByDevice = [[(launch, 0, 0, None, ~d)] for d, launch in enumerate(cost_fn.launch)]
    closed, exact = None, True
    for block, transitions, in_slot in transitions_by_block(problem, blocks):
        size = MaskBytes(problem.tensor_bytes, in_slot)
        arcs = [(each, _charges(cost_fn, each)) for each in transitions]
        table = [labels]
        for finished, arrivals in zip(block.finished[1:], block.arrivals()[1:], strict=True):
            reached, closed_cost, closed, spent = _extend(table, arcs, arrivals, finished, size)
            labels = []
            for device, found in enumerate(reached):
                fresh = (closed_cost + cost_fn.launch[device], 0, 0, closed, ~device)
                if not found:
                    labels.append([fresh])
                    continue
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
        work.spend(len(size) + 3 * len(transitions))
    return steps_behind(closed), exact


def _charges(cost_fn: CostFunction, transition: Transition) -> _Charges:
    rates = cost_fn.per_byte
    return [
        (device, rates[device], compute + rates[device] * transition.returns)
        for device, compute in enumerate(cost_fn.compute[transition.unit])
        if compute < math.inf
    ]


def _extend(
    table: list[_ByDevice],
    arcs: list[tuple[Transition, _Charges]],
    arrivals: list[tuple[int, int]],
    finished: int,
    size: MaskBytes,
) -> tuple[list[dict[tuple[int, int], _Label]], float, _Label | None, int]:
    """Grows the labels of every ideal that is one unit short of `finished`.

    Returns the cheapest by device, H and O; closed[finished] and its label; and the work done.
    """
    reached: list[dict[tuple[int, int], _Label]] = [{} for _ in table[0]]
    closed_cost, closed, spent = math.inf, None, 0
    for source, index in arrivals:
        (unit, reads, touches, owes, _, ends, may_end), charges = arcs[index]
        if may_end:
            ends = arcs[index][0].ending(finished)
        lives, before = ~ends, table[source]
        for device, rate, compute in charges:
            found = reached[device]
            spent += 1 + len(before[device])
            for label in before[device]:
                cost, held, owed, _, _ = label
                cost += compute
                # Where transfers are free, all labels of a device fall into one.
                if rate:
                    cost += rate * size[reads & ~held]
                    held, owed = (held | touches) & lives, (owed | owes) & lives
                known = found.get((held, owed))
                if known is None or cost < known[0]:
                    found[held, owed] = grown = (cost, held, owed, label, unit)
                    cost += rate * size[owed]
                    if cost < closed_cost:
                        closed_cost, closed = cost, grown
    return reached, closed_cost, closed, spent


def _undominated(labels: list[_Label], rate: float, size: MaskBytes) -> list[_Label]:
    """A label goes if another would cost no more after fetching and writing the difference."""
    labels.sort(key=_COST)
    if not rate:
        return labels[:1]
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
