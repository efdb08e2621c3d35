"""Lowers the peaks of a schedule's steps: by another order within them, and by cutting them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from partitioner.planning.activations import peak_of
from partitioner.planning.pricing import Schedule, Step
from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.orders import positions


def in_leanest_order(problem: Problem, step: Step, ranks: Sequence[Sequence[int]]) -> Step:
    """Each of `ranks` gives the units' positions in some runnable order."""
    orders = [step.units, *(sorted(step.units, key=rank.__getitem__) for rank in ranks)]
    return Step(step.device, min(orders, key=partial(peak_of, problem)))


def cut_within(
    problem: Problem, cost_fn: CostFunction, order: Sequence[int], rooms: Mapping[int, int]
) -> Schedule | None:
    """The cheapest steps along the order whose peaks are within `rooms`, which is by device.

    With `closed[j]` the least cost of the first j units in whole steps:

        closed[j] = min over devices d and first[d][j] ≤ i < j of closed[i] + cost(order[i:j], d)

    A step's peak only grows with its ends, so the starts that fit are an interval. Unlike
    `cut_order` it keeps all of them, since a cheaper start may run out of room sooner.
    """
    count, size, position = len(order), problem.tensor_bytes, positions(order)
    firsts = {device: _first_starts(problem, order, room) for device, room in rooms.items()}
    # By start: the bytes that cross, and on each device the compute, of a step that ends here.
    crossing, compute = np.zeros(count), np.zeros((len(problem.devices), count))
    closed, last_steps = np.zeros(count + 1), []
    unread = [len(readers) for readers in problem.consumers]
    used_at, taken_since = [-1] * len(size), [0] * len(problem.devices)
    for at, unit in enumerate(order):
        for tensor in problem.reads[unit]:
            crossing[used_at[tensor] + 1 : at + 1] += size[tensor]
            used_at[tensor], writer = at, problem.producer[tensor]
            unread[tensor] -= 1
            if not unread[tensor] and writer != MODEL_INPUT and not problem.is_output[tensor]:
                crossing[: position[writer] + 1] -= size[tensor]
        for tensor in problem.writes[unit]:
            used_at[tensor] = at
            if unread[tensor] or problem.is_output[tensor]:
                crossing[: at + 1] += size[tensor]
        choices = [(math.inf, 0, 0)]
        for device, cost in enumerate(cost_fn.compute[unit]):
            first = max(taken_since[device], firsts[device][at] if device in firsts else 0)
            if cost == math.inf or first > at:
                taken_since[device] = at + 1
                continue
            starts = slice(first, at + 1)
            compute[device, starts] += cost
            costs = closed[starts] + compute[device, starts]
            costs += cost_fn.per_byte[device] * crossing[starts]
            best = int(costs.argmin())
            choices.append((costs[best] + cost_fn.launch[device], first + best, device))
        closed[at + 1], start, device = min(choices)
        if closed[at + 1] == math.inf:
            return None
        last_steps.append((start, device))
    steps, end = [], count
    while end:
        start, device = last_steps[end - 1]
        steps.append(Step(device, order[start:end]))
        end = start
    return steps[::-1]


def _first_starts(problem: Problem, order: Sequence[int], room: int) -> list[int]:
    """By position: the first start of a step that ends there and fits, found by a sliding window.

    All that a group writes is taken to be live at once, which never understates a peak.
    """

    def size(tensor: int) -> int:
        is_kept = tensor in problem.new_state and not problem.consumers[tensor]
        return 0 if is_kept else problem.largest_bytes(tensor)

    live = np.zeros(len(order))
    unread = [len(readers) for readers in problem.consumers]
    used_at = [-1] * len(unread)
    # Written within the window, and needed after it.
    carried: dict[int, int] = {}
    start, firsts = 0, []
    for at, unit in enumerate(order):
        for tensor in problem.writes[unit]:
            carried[tensor] = size(tensor)
        in_bodies = max((each.body_bytes for each in problem.accesses.get(unit, ())), default=0)
        live[at] = sum(carried.values()) + in_bodies
        for tensor in problem.reads[unit]:
            unread[tensor] -= 1
            if tensor not in carried:
                live[max(used_at[tensor] + 1, start) : at + 1] += size(tensor)
        for tensor in (*problem.reads[unit], *problem.writes[unit]):
            used_at[tensor] = at
            if not unread[tensor] and not problem.is_output[tensor]:
                carried.pop(tensor, None)
        while start <= at and live[start : at + 1].max() > room:
            # What the first unit wrote is now an input, and is freed after its last reader.
            for tensor in problem.writes[order[start]]:
                live[used_at[tensor] + 1 : at + 1] -= carried.pop(tensor, 0)
            start += 1
        firsts.append(at if start > at and peak_of(problem, [unit]) <= room else start)
    return firsts
