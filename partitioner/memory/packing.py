"""Packing a timeline: which part gets the next attempt, and by which method."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.greedy import best_fit, first_fit, first_fit_cost, orderings
from partitioner.memory.portfolio import (
    Attempts,
    BestLayout,
    fit_each_ordering,
    round_robin,
    search_at_goal,
    search_towards_goal,
    squeaky_wheel,
)
from partitioner.memory.timeline import Ints, Timeline, ranked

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

    timeline: Timeline
    base: int
    best: BestLayout
    copies: list[Ints] = field(default_factory=list)
    attempts: Attempts | None = None


def pack(
    timeline: Timeline, capacity: int | None, budget: WorkBudget, *, nested: bool = False
) -> BestLayout:
    """The lowest layout found, or the first within `capacity`. Any budget buys a greedy pass."""
    bases, groups = timeline.decompose()
    budget.spend(300 + len(timeline))
    offsets = bases.copy()
    if groups:
        loose = np.concatenate(groups)
        rest = timeline.select(loose)
        offsets[loose] += best_fit(rest, next(orderings(rest)), budget)
    whole = BestLayout.of(timeline.sizes, offsets, timeline.peak)
    whole.enough = capacity or 0
    if whole.done or budget.spent:
        return whole

    tops = offsets + timeline.sizes
    parts: dict[tuple[int, bytes], _Part] = {}
    for group in groups:
        if tops[group].max() > whole.goal:
            piece, base = timeline.select(group), int(bases[group[0]])
            key = base, np.concatenate([piece.lower, piece.upper, piece.sizes]).tobytes()
            best = BestLayout.of(piece.sizes, offsets[group] - base, piece.peak)
            parts.setdefault(key, _Part(piece, base, best)).copies.append(group)

    queue = [(-part.base - part.best.height, n, part) for n, part in enumerate(parts.values())]
    heapq.heapify(queue)
    while not budget.spent and (capacity is None or whole.lower_bound <= capacity):
        _, number, part = queue[0]
        part.best.enough = whole.goal - part.base
        if part.best.done:
            break
        if part.attempts is None:
            part.attempts = _attempts(part.timeline, part.best, budget, capacity is None, nested)
        next(part.attempts)
        if part.best.done:
            part.attempts = None
        whole.lower_bound = max(whole.lower_bound, part.base + part.best.lower_bound)
        heapq.heapreplace(queue, (-part.base - part.best.height, number, part))

    for part in parts.values():
        for group in part.copies:
            offsets[group] = part.base + part.best.offsets
    return BestLayout.of(timeline.sizes, offsets, whole.lower_bound)


def _attempts(
    timeline: Timeline, best: BestLayout, budget: WorkBudget, minimise: bool, nested: bool
) -> Attempts:
    yield from fit_each_ordering(timeline, best, budget)
    if first_fit_cost(timeline) < budget.left / 3:
        best.offer(first_fit(timeline, _largest_first(timeline), budget))
        yield
    chosen = []
    large = len(timeline) >= _FEWEST_FOR_PEAK_FIRST
    if large and not nested:
        chosen.append(_peak_first(timeline, best, budget))
    searchable = (
        len(timeline) <= MOST_SEARCHED_BUFFERS and timeline.spans.sum() <= MOST_SEARCHED_ENTRIES
    )
    if large or not searchable:
        chosen.append(squeaky_wheel(timeline, best, budget))
    if searchable:
        cliques = Cliques.of(timeline)
        chosen.append(search_at_goal(cliques, best, budget))
        # Given a capacity, a near miss only serves the report of a failure, so it can wait.
        wait_until = budget.left if minimise else budget.left / 3
        attempts = round_robin(chosen, budget)
        while budget.left > wait_until:
            yield next(attempts)
        chosen.append(search_towards_goal(cliques, best, budget))
    yield from round_robin(chosen, budget)


def _largest_first(timeline: Timeline) -> Ints:
    return np.argsort(-ranked(timeline.sizes, timeline.spans))


def _peak_first(timeline: Timeline, best: BestLayout, budget: WorkBudget) -> Attempts:
    """Pack the buffers that are live near the peak on their own, then fit the rest around them.

    In a long trace few sections are tight, so this brings the search to bear on traces far too
    large for it. Buffers that end too high join the core for the next attempts.
    """
    cost, largest_first = first_fit_cost(timeline), _largest_first(timeline)
    # Those that span the whole core are stacked in this order, and so leave a staircase.
    longest_first = np.argsort(-ranked(timeline.spans, timeline.sizes))
    too_high = np.zeros(len(timeline), bool)
    for margin in itertools.cycle(_MARGINS_UNDER_PEAK):
        in_core = too_high | (timeline.pressure >= timeline.peak * (1 - margin))
        if budget.left < cost or too_high.mean() > 0.5:
            return
        core = longest_first[in_core[longest_first]]
        allowance = min(max(2 * cost, budget.left / 8), budget.left - cost)
        own = WorkBudget(allowance)
        packed = pack(timeline.select(core), best.goal, own, nested=True)
        budget.spend(allowance - own.left)
        best.lower_bound = max(best.lower_bound, packed.lower_bound)
        if packed.height < best.height:
            order = np.concatenate([core, largest_first[~in_core[largest_first]]])
            offsets = first_fit(timeline, order, budget, packed.offsets)
            best.offer(offsets)
            too_high |= offsets + timeline.sizes > max(best.goal, packed.height)
        yield
