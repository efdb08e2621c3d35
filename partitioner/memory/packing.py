"""Packing a timeline: which part gets the next attempt, and by which tactic."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field

import numpy as np

from partitioner.memory.budget import Budget
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.greedy import first_fit, first_fit_cost, orderings, stack_up
from partitioner.memory.tactics import Best, Tactic
from partitioner.memory.timeline import Ints, Timeline, ranked

from . import tactics

# The search keeps an entry for each buffer in each section. These limits hold its tables to some
# tens of megabytes, however large the input.
MOST_SEARCHED_BUFFERS = 3000
MOST_SEARCHED_ENTRIES = 300_000

# Under this count the search is quick enough on the whole problem.
_FEWEST_FOR_PEAK_FIRST = 500
_MARGINS_UNDER_PEAK = (0.03, 0.07, 0.01, 0.12, 0.2)


@dataclass(slots=True)
class _Part:
    """A stretch of time that shares no buffer with the rest, and all its exact repeats."""

    line: Timeline
    base: int
    best: Best
    copies: list[Ints] = field(default_factory=list)
    attempts: Tactic | None = None


def pack(line: Timeline, capacity: int | None, budget: Budget, *, nested: bool = False) -> Best:
    """The lowest layout found, or the first within `capacity`. One sweep is made at any budget."""
    bases, groups = line.peel()
    budget.spend(300 + len(line))
    offsets = bases.copy()
    if groups:
        loose = np.concatenate(groups)
        rest = line.select(loose)
        offsets[loose] += stack_up(rest, next(orderings(rest)), budget)
    whole = Best.of(line.sizes, offsets, line.peak)
    whole.enough = capacity or 0
    if whole.done or budget.spent:
        return whole

    tops = offsets + line.sizes
    parts: dict[tuple[int, bytes], _Part] = {}
    for group in groups:
        if tops[group].max() > whole.goal:
            piece, base = line.select(group), int(bases[group[0]])
            key = base, np.concatenate([piece.lower, piece.upper, piece.sizes]).tobytes()
            best = Best.of(piece.sizes, offsets[group] - base, piece.peak)
            parts.setdefault(key, _Part(piece, base, best)).copies.append(group)

    queue = [(-part.base - part.best.height, n, part) for n, part in enumerate(parts.values())]
    heapq.heapify(queue)
    while not budget.spent and (capacity is None or whole.floor <= capacity):
        _, number, part = queue[0]
        part.best.enough = whole.goal - part.base
        if part.best.done:
            break
        if part.attempts is None:
            part.attempts = _attempts(part.line, part.best, budget, capacity is None, nested)
        next(part.attempts)
        if part.best.done:
            part.attempts = None
        whole.floor = max(whole.floor, part.base + part.best.floor)
        heapq.heapreplace(queue, (-part.base - part.best.height, number, part))

    for part in parts.values():
        for group in part.copies:
            offsets[group] = part.base + part.best.offsets
    return Best.of(line.sizes, offsets, whole.floor)


def _attempts(line: Timeline, best: Best, budget: Budget, minimise: bool, nested: bool) -> Tactic:
    yield from tactics.sweep_each_ordering(line, best, budget)
    if first_fit_cost(line) < budget.left / 3:
        best.offer(first_fit(line, _largest_first(line), budget))
        yield
    chosen = []
    large = len(line) >= _FEWEST_FOR_PEAK_FIRST
    if large and not nested:
        chosen.append(_peak_first(line, best, budget))
    searchable = len(line) <= MOST_SEARCHED_BUFFERS and line.spans.sum() <= MOST_SEARCHED_ENTRIES
    if large or not searchable:
        chosen.append(tactics.sweep_and_promote(line, best, budget))
    if searchable:
        cliques = Cliques.of(line)
        chosen.append(tactics.search_at_goal(cliques, best, budget))
        # Given a capacity, a near miss only serves the report of a failure, so it can wait.
        wait_until = budget.left if minimise else budget.left / 3
        attempts = tactics.in_turns(chosen, budget)
        while budget.left > wait_until:
            yield next(attempts)
        chosen.append(tactics.search_towards_goal(cliques, best, budget))
    yield from tactics.in_turns(chosen, budget)


def _largest_first(line: Timeline) -> Ints:
    return np.argsort(-ranked(line.sizes, line.spans))


def _peak_first(line: Timeline, best: Best, budget: Budget) -> Tactic:
    """Pack the buffers that are live near the peak on their own, then fit the rest around them.

    In a long trace few sections are tight, so this brings the search to bear on traces far too
    large for it. Buffers that end too high join the core for the next attempts.
    """
    cost, largest_first = first_fit_cost(line), _largest_first(line)
    # Those that span the whole core are stacked in this order, and so leave a staircase.
    longest_first = np.argsort(-ranked(line.spans, line.sizes))
    troublesome = np.zeros(len(line), bool)
    for margin in itertools.cycle(_MARGINS_UNDER_PEAK):
        in_core = troublesome | (line.pressure >= line.peak * (1 - margin))
        if budget.left < cost or troublesome.mean() > 0.5:
            return
        core = longest_first[in_core[longest_first]]
        allowance = min(max(2 * cost, budget.left / 8), budget.left - cost)
        own = Budget(allowance)
        packed = pack(line.select(core), best.goal, own, nested=True)
        budget.spend(allowance - own.left)
        best.floor = max(best.floor, packed.floor)
        if packed.height < best.height:
            order = np.concatenate([core, largest_first[~in_core[largest_first]]])
            offsets = first_fit(line, order, budget, packed.offsets)
            best.offer(offsets)
            troublesome |= offsets + line.sizes > max(best.goal, packed.height)
        yield
