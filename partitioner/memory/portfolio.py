"""A portfolio of ways to improve a layout, each a generator that pauses after every attempt."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.exact.backtracking import Backtracking
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.greedy import best_fit, orderings
from partitioner.memory.timeline import Ints, Timeline, ranked

Attempts = Iterator[None]


@dataclass(slots=True)
class BestLayout:
    """The best layout so far of one problem, and what is known about better ones."""

    sizes: Ints
    offsets: Ints
    height: int
    lower_bound: int
    """No layout is lower."""
    enough: int = 0
    """A lower layout would be of no more use."""

    @classmethod
    def of(cls, sizes: Ints, offsets: Ints, lower_bound: int) -> BestLayout:
        return cls(sizes, offsets, int((offsets + sizes).max(initial=0)), lower_bound)

    @property
    def goal(self) -> int:
        return max(self.lower_bound, self.enough)

    @property
    def done(self) -> bool:
        return self.height <= self.goal

    def offer(self, offsets: Ints) -> None:
        height = int((offsets + self.sizes).max())
        if height < self.height:
            self.offsets, self.height = offsets, height


def round_robin(methods: list[Attempts], budget: WorkBudget) -> Attempts:
    """Share the work evenly: whichever has had the least goes next."""
    used = dict.fromkeys(methods, 0.0)
    while used:
        method, before = min(used, key=used.__getitem__), budget.left
        try:
            next(method)
        except StopIteration:
            del used[method]
        else:
            used[method] += before - budget.left
            yield


def fit_each_ordering(timeline: Timeline, best: BestLayout, budget: WorkBudget) -> Attempts:
    for ranks in orderings(timeline):
        best.offer(best_fit(timeline, ranks, budget))
        yield


def squeaky_wheel(timeline: Timeline, best: BestLayout, budget: WorkBudget) -> Attempts:
    """Squeaky wheel optimisation: refit, promoting what lay above waste in the top section."""
    for turn in itertools.count():
        view = timeline.mirrored() if turn % 4 >= 2 else timeline
        priority = view.spans * (view.sizes if turn % 2 else 1.0) * 1.0
        for _ in range(6 + turn):
            offsets = best_fit(view, ranked(priority, view.spans), budget)
            best.offer(offsets)
            yield
            highest = (offsets + view.sizes).argmax()
            start, end = view.lower[highest], view.upper[highest]
            section = start + view.load[start:end].argmax()
            stack = np.flatnonzero((view.lower <= section) & (view.upper > section))
            stack = stack[np.argsort(offsets[stack])]
            waste = offsets[stack] + view.sizes[stack] - view.sizes[stack].cumsum()
            priority[stack[waste > best.goal - view.load[section]]] *= 4


def _restart(search: Backtracking, best: BestLayout, budget: WorkBudget) -> None:
    offsets = search.restart(budget)
    if offsets is not None:
        best.offer(offsets)
    elif search.impossible:
        best.lower_bound = max(best.lower_bound, search.capacity + 1)


def search_at_goal(cliques: Cliques, best: BestLayout, budget: WorkBudget) -> Attempts:
    while True:
        search = Backtracking(cliques, best.goal)
        while search.capacity == best.goal:
            _restart(search, best, budget)
            yield


def search_towards_goal(cliques: Cliques, best: BestLayout, budget: WorkBudget) -> Attempts:
    """Aim between the best layout and the goal: nearer after a miss, and longer each time round."""
    share, restarts = 2, 3
    for seed in itertools.count(1):
        search = Backtracking(
            cliques, best.height - max(1, (best.height - best.goal) // share), seed
        )
        for _ in range(restarts):
            _restart(search, best, budget)
            yield
            if not best.lower_bound <= search.capacity < best.height:
                break
        else:
            share, restarts = (2 * share, restarts) if share < 16 else (2, 2 * restarts + 1)
