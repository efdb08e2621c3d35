"""Ordering steps so that fewer bytes are live at once."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.timeline import Ints

_WINDOWS = (8, 24, 72, 216)
_BASE_WORK, _WORK_PER_STEP = 400_000, 10


@dataclass(frozen=True, slots=True)
class _Steps:
    sizes: Sequence[int]
    readers: Sequence[Sequence[int]]
    written: list[int]
    """By step: the bytes that it writes."""
    reads: list[list[int]]
    follows: list[list[int]]

    def live_bytes(self, order: list[int]) -> Ints:
        """What is live in each step of the order: a buffer counts in its last reader too."""
        unread = [len(steps) for steps in self.readers]
        live, result = 0, []
        for step in order:
            live += self.written[step]
            result.append(live)
            for buffer in self.reads[step]:
                unread[buffer] -= 1
                live -= 0 if unread[buffer] else self.sizes[buffer]
        return np.array(result, np.int64)


def order_for_least_peak(
    sizes: Sequence[int],
    writers: Sequence[int],
    readers: Sequence[Sequence[int]],
    must_follow: Sequence[Sequence[int]],
) -> list[int]:
    """An order of the steps with a lower peak than 0, 1, 2, … has; failing that, that one."""
    given = list(range(len(must_follow)))
    written, follows = [0] * len(given), [set(earlier) for earlier in must_follow]
    reads: list[list[int]] = [[] for _ in given]
    for buffer, (size, writer) in enumerate(zip(sizes, writers, strict=True)):
        written[writer] += size
        for reader in readers[buffer]:
            reads[reader].append(buffer)
            follows[reader].add(writer)
    if all(step - 1 in follows[step] for step in given[1:]):
        return given
    steps = _Steps(sizes, readers, written, reads, [sorted(each) for each in follows])
    lower_bound = max(
        written[step] + sum(sizes[buffer] for buffer in reads[step]) for step in given
    )
    peak = steps.live_bytes(given).max()
    if peak == lower_bound:
        return given
    starts = [given, _least_growth_first(steps), _on_demand(steps)]
    order = min(starts, key=lambda start: steps.live_bytes(start).max()).copy()
    _flatten_peaks(steps, order, lower_bound, WorkBudget(_BASE_WORK + _WORK_PER_STEP * len(given)))
    return order if steps.live_bytes(order).max() < peak else given


def _least_growth_first(steps: _Steps) -> list[int]:
    """Always run the ready step that adds the fewest live bytes."""
    unread = [set(readers) for readers in steps.readers]
    growth = steps.written.copy()
    for size, readers in zip(steps.sizes, steps.readers, strict=True):
        growth[readers[0]] -= size if len(readers) == 1 else 0
    blockers = [len(earlier) for earlier in steps.follows]
    followers: list[list[int]] = [[] for _ in blockers]
    for step, earlier in enumerate(steps.follows):
        for each in earlier:
            followers[each].append(step)
    ready = sorted((growth[step], step) for step, count in enumerate(blockers) if not count)
    order: dict[int, None] = {}
    while ready:
        step = heapq.heappop(ready)[1]
        if step in order:
            continue
        order[step] = None
        changed = followers[step].copy()
        for follower in changed:
            blockers[follower] -= 1
        for buffer in steps.reads[step]:
            unread[buffer].discard(step)
            if len(unread[buffer]) == 1:
                changed.append(min(unread[buffer]))
                growth[changed[-1]] -= steps.sizes[buffer]
        for other in changed:
            if not blockers[other]:
                heapq.heappush(ready, (growth[other], other))
    return list(order)


def _on_demand(steps: _Steps) -> list[int]:
    """Run a step only when another needs it, so that one branch ends before the next begins."""
    depth: list[int] = []
    for earlier in steps.follows:
        depth.append(1 + max((depth[each] for each in earlier), default=0))
    needed = {each for earlier in steps.follows for each in earlier}
    stack = [(step, False) for step in reversed(range(len(depth))) if step not in needed]
    order: dict[int, None] = {}
    while stack:
        step, expanded = stack.pop()
        if expanded:
            order[step] = None
        elif step not in order:
            stack.append((step, True))
            stack += [(each, False) for each in sorted(steps.follows[step], key=depth.__getitem__)]
    return list(order)


def _flatten_peaks(steps: _Steps, order: list[int], lower_bound: int, budget: WorkBudget) -> None:
    """Reorder the steps around the highest peak, in ever wider windows, until none gives way."""
    live = steps.live_bytes(order)
    position = {step: at for at, step in enumerate(order)}
    while not budget.spent and (peak := int(live.max())) > lower_bound:
        centre = int(live.argmax())
        budget.spend(len(order) / 1000)
        for width in _WINDOWS:
            start = max(0, min(centre - width // 2, len(order) - width))
            end = min(start + width, len(order))
            before = int(live[start]) - steps.written[order[start]]
            window = _Window(steps, order[start:end], position, budget)
            if found := window.order_under(peak, before):
                for at, (step, live_bytes) in enumerate(found, start):
                    order[at], position[step], live[at] = step, at, live_bytes
                break
            if width >= len(order):
                return
        else:
            return


class _Window:
    """Consecutive steps of an order, to be rearranged. Sets of them are bit masks."""

    def __init__(
        self, steps: _Steps, members: list[int], position: dict[int, int], budget: WorkBudget
    ) -> None:
        self._members, self._budget = members, budget
        bit = {step: 1 << n for n, step in enumerate(members)}
        last = position[members[-1]]
        self._written = [steps.written[step] for step in members]
        self._needs = [sum(bit.get(each, 0) for each in steps.follows[step]) for step in members]
        read = {buffer for step in members for buffer in steps.reads[step]}
        budget.spend(3 * len(members) + sum(len(steps.readers[buffer]) for buffer in read))
        ending = {
            buffer: (sum(bit.get(each, 0) for each in steps.readers[buffer]), steps.sizes[buffer])
            for buffer in read
            if all(position[reader] <= last for reader in steps.readers[buffer])
        }
        self._frees = [[ending[b] for b in steps.reads[step] if b in ending] for step in members]

    def order_under(self, limit: int, live: int) -> list[tuple[int, int]] | None:
        """Steps with their live bytes, all under `limit`. Exhaustive while the budget lasts.

        What is live after a set of steps does not depend on their order, so each set is seen once.
        """
        everything = (1 << len(self._members)) - 1
        came_from: dict[int, tuple[int, int, int]] = {}
        stack = [(0, live)]
        while stack and everything not in came_from and not self._budget.spent:
            done, live = stack.pop()
            for after, n in self._moves(done, live, limit):
                if (reached := done | 1 << n) not in came_from:
                    came_from[reached] = done, self._members[n], live + self._written[n]
                    stack.append((reached, after))
        if everything not in came_from:
            return None
        path, done = [], everything
        while done:
            done, step, live = came_from[done]
            path.append((step, live))
        return path[::-1]

    def _moves(self, done: int, live: int, limit: int) -> list[tuple[int, int]]:
        """The live bytes after each step that may come next, the most promising last."""
        moves, pending = [], ~done
        self._budget.spend(2 + len(self._needs) / 8)
        for n, needs in enumerate(self._needs):
            if pending >> n & 1 and not needs & pending and live + self._written[n] < limit:
                self._budget.spend(1)
                freed = sum(size for readers, size in self._frees[n] if readers & pending == 1 << n)
                after = live + self._written[n] - freed
                if after <= live:
                    return [(after, n)]  # It fits now, and can only help the steps after it.
                moves.append((after, n))
        return sorted(moves, reverse=True)
