"""Ways to improve a layout, each a generator that pauses after every attempt."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from partitioner.memory.budget import Budget
from partitioner.memory.exact.backtracking import Search
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.greedy import orderings, stack_up
from partitioner.memory.timeline import Ints, Timeline, ranked

Tactic = Iterator[None]


@dataclass(slots=True)
class Best:
    """The best layout so far of one problem, and what is known about better ones."""

    sizes: Ints
    offsets: Ints
    height: int
    floor: int
    """No layout is lower."""
    enough: int = 0
    """A lower layout would be of no more use."""

    @classmethod
    def of(cls, sizes: Ints, offsets: Ints, floor: int) -> Best:
        return cls(sizes, offsets, int((offsets + sizes).max(initial=0)), floor)

    @property
    def goal(self) -> int:
        return max(self.floor, self.enough)

    @property
    def done(self) -> bool:
        return self.height <= self.goal

    def offer(self, offsets: Ints) -> None:
        height = int((offsets + self.sizes).max())
        if height < self.height:
            self.offsets, self.height = offsets, height


def in_turns(tactics: list[Tactic], budget: Budget) -> Tactic:
    """Share the work evenly: whichever has had the least goes next."""
    used = dict.fromkeys(tactics, 0.0)
    while used:
        tactic, before = min(used, key=used.__getitem__), budget.left
        try:
            next(tactic)
        except StopIteration:
            del used[tactic]
        else:
            used[tactic] += before - budget.left
            yield


def sweep_each_ordering(line: Timeline, best: Best, budget: Budget) -> Tactic:
    for ranks in orderings(line):
        best.offer(stack_up(line, ranks, budget))
        yield


def sweep_and_promote(line: Timeline, best: Best, budget: Budget) -> Tactic:
    """Sweep again and again, promoting the buffers that lay above the waste in the top section."""
    for turn in itertools.count():
        view = line.mirrored() if turn % 4 >= 2 else line
        priority = view.spans * (view.sizes if turn % 2 else 1.0) * 1.0
        for _ in range(6 + turn):
            offsets = stack_up(view, ranked(priority, view.spans), budget)
            best.offer(offsets)
            yield
            highest = (offsets + view.sizes).argmax()
            start, end = view.lower[highest], view.upper[highest]
            section = start + view.load[start:end].argmax()
            stack = np.flatnonzero((view.lower <= section) & (view.upper > section))
            stack = stack[np.argsort(offsets[stack])]
            waste = offsets[stack] + view.sizes[stack] - view.sizes[stack].cumsum()
            priority[stack[waste > best.goal - view.load[section]]] *= 4


def _restart(search: Search, best: Best, budget: Budget) -> None:
    offsets = search.restart(budget)
    if offsets is not None:
        best.offer(offsets)
    elif search.impossible:
        best.floor = max(best.floor, search.capacity + 1)


def search_at_goal(cliques: Cliques, best: Best, budget: Budget) -> Tactic:
    while True:
        search = Search(cliques, best.goal)
        while search.capacity == best.goal:
            _restart(search, best, budget)
            yield


def search_towards_goal(cliques: Cliques, best: Best, budget: Budget) -> Tactic:
    """Aim between the best layout and the goal: nearer after a miss, and longer each time round."""
    share, restarts = 2, 3
    for seed in itertools.count(1):
        search = Search(cliques, best.height - max(1, (best.height - best.goal) // share), seed)
        for _ in range(restarts):
            _restart(search, best, budget)
            yield
            if not best.floor <= search.capacity < best.height:
                break
        else:
            share, restarts = (2 * share, restarts) if share < 16 else (2, 2 * restarts + 1)
