"""Backtracking with backjumping, nogood learning and restarts, for a layout within a capacity.

Buffers are placed from the bottom up, each at its lowest usable offset. A clique fails as soon as
its lowest usable offset plus its unplaced bytes exceeds the capacity. The failure is stated as a
nogood, and the search jumps back to the last placement that pushed one of the nogood's buffers up
to its height. That placement is replaced by its refutation: the buffer must rest on one of those
that it pushed. Restarts vary the order of preference, and keep the nogoods and each clique's
weight, which counts its failures as in the dom/wdeg heuristic.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.exact.nogoods import ABSENT, PLACED, Nogoods
from partitioner.memory.timeline import Ints, ranked

_FAILURES_PER_RESTART = 60
_BASE_WEIGHT = 8.0
_WEIGHT_DECAY = 0.7


@dataclass(slots=True)
class _Decision:
    buffer: int
    pushed: Ints
    """The buffer itself and the neighbours whose lowest usable offset it raised."""
    before: Ints


@dataclass(slots=True)
class _Refutation:
    """Wherever `reason` holds, `buffer` lies above at least one of `supports`."""

    buffer: int
    before: int
    supports: Ints
    reason: Ints


class Backtracking:
    """Call `restart` until it returns offsets or `impossible` is set."""

    def __init__(self, cliques: Cliques, capacity: int, seed: int = 0) -> None:
        self.capacity = capacity
        self.impossible = False
        self._cliques = cliques
        self._nogoods = Nogoods(len(cliques.sizes))
        self._weights = np.zeros(len(cliques.starts))
        self._random = random.Random(seed)
        self._seed, self._restarts = seed, 0

    def restart(self, budget: WorkBudget) -> Ints | None:
        cliques, turn = self._cliques, self._seed + self._restarts
        self._restarts += 1
        self._weights *= _WEIGHT_DECAY
        partial = _PartialLayout(cliques, self.capacity, self._nogoods)
        branching = _Branching(cliques, self._weights, turn, self._random)
        failures_left = _FAILURES_PER_RESTART * _luby(self._restarts)
        # Small buffers can push up each other in turn for ever without failing.
        moves = 2 * len(cliques.sizes) + 20 * failures_left
        move_cost = 55 + len(cliques.members) / 450 + len(cliques.sizes) / 100
        budget.spend(100 + len(cliques.sizes) / 2)
        while failures_left and moves and not budget.spent:
            moves -= 1
            budget.spend(move_cost + self._nogoods.reads / 700)
            self._nogoods.reads = 0
            if failure := partial.failure():
                failures_left -= 1
                self._weights[failure[1]] += 1
                if not partial.backjump(*failure):
                    self.impossible = True
                    break
            elif partial.unplaced:
                partial.advance(branching.choose(partial))
            else:
                return partial.offsets
        return None


class _PartialLayout:
    """A partial layout, and the trail of moves that made it."""

    def __init__(self, cliques: Cliques, capacity: int, nogoods: Nogoods) -> None:
        self._cliques, self._nogoods = cliques, nogoods
        self._trail: list[_Decision | _Refutation] = []
        self._refutations: list[list[_Refutation]] = [[] for _ in cliques.sizes]
        self.unplaced = len(cliques.sizes)
        self.offsets = np.zeros_like(cliques.sizes)
        self.lowest = np.zeros_like(cliques.sizes)
        self.room = capacity - cliques.load
        """For each clique, the highest offset from which its unplaced buffers still fit."""
        self.member_lowest = self.lowest[cliques.members]
        self.floors = np.zeros_like(self.room)

    def failure(self) -> tuple[Ints, int] | None:
        """Update the floors; return a nogood that holds now, and the clique that failed."""
        cliques = self._cliques
        self.member_lowest = self.lowest.take(cliques.members)
        self.floors = np.minimum.reduceat(self.member_lowest, cliques.starts)
        overfull = (self.floors > self.room) & (self.floors != PLACED)
        clique = int(overfull.argmax())
        if not overfull[clique]:
            return self._nogoods.violated(self.lowest)
        members = cliques.by_clique[clique]
        nogood = np.full(len(self.lowest), ABSENT)
        nogood[members[self.lowest[members] != PLACED]] = max(0, self.room[clique] + 1)
        return nogood, clique

    def advance(self, buffer: int) -> None:
        """Place a lowest buffer, unless it still waits for something to rest on."""
        lowest, size = self.lowest, self._cliques.sizes[buffer]
        for refutation in reversed(self._refutations[buffer]):
            if lowest[refutation.supports].max() != PLACED:
                self._refute(buffer, refutation.supports, refutation.reason)
                return
        self.offsets[buffer] = lowest[buffer]
        top = lowest[buffer] + size
        pushed = (self._cliques.neighbours(buffer) & (lowest < top)).nonzero()[0]
        self._trail.append(_Decision(buffer, pushed, lowest[pushed]))
        lowest[pushed], lowest[buffer] = top, PLACED
        self.room[self._cliques.by_buffer[buffer]] += size
        self.unplaced -= 1

    def _refute(self, buffer: int, supports: Ints, reason: Ints) -> None:
        refutation = _Refutation(buffer, self.lowest[buffer], supports, reason)
        self._trail.append(refutation)
        self._refutations[buffer].append(refutation)
        self.lowest[buffer] = (self.lowest[supports] + self._cliques.sizes[supports]).min()

    def backjump(self, nogood: Ints, clique: int) -> bool:
        """Undo moves up to the placement that caused `nogood`. False if none did."""
        lowest, sizes = self.lowest, self._cliques.sizes
        is_new = False
        while self._trail:
            move = self._trail.pop()
            buffer = move.buffer
            if isinstance(move, _Refutation):
                self._refutations[buffer].pop()
                lowest[buffer] = move.before
                height = nogood[buffer]
                if height > move.before:
                    # Put the refutation's causes in the place of its effect.
                    nogood[buffer] = 0
                    np.maximum(nogood, move.reason, out=nogood)
                    needed = height - sizes[move.supports]
                    nogood[move.supports] = np.maximum(nogood[move.supports], needed)
                    is_new = True
                continue
            lowest[move.pushed] = move.before
            self.room[self._cliques.by_buffer[buffer]] -= sizes[buffer]
            self.unplaced += 1
            supports = move.pushed[nogood[move.pushed] > move.before]
            if len(supports):
                if is_new:
                    self._nogoods.add(nogood, clique, supports[0])
                # From this height up, the buffer would push them all as far as it just did.
                nogood[buffer] = max(0, nogood[supports].max() - sizes[buffer])
                nogood[supports] = 0
                self._refute(buffer, supports, nogood)
                return True
        return False


class _Branching:
    """One restart's way to pick among the lowest buffers. No one way suits every problem."""

    def __init__(
        self, cliques: Cliques, weights: np.ndarray, turn: int, rng: random.Random
    ) -> None:
        self._cliques, self._weights = cliques, weights
        self._weighs_slack = turn % 3 == 2
        self._likes_flush_edges = turn % 2 == 1
        # Only `random()` is promised to give the same numbers in every version of Python.
        noise = np.array([0.6 + rng.random() for _ in cliques.sizes])
        self._tie_breaks = np.array([1 + rng.random() / 1e6 for _ in weights])
        spans, sizes = cliques.spans, cliques.sizes * noise
        by_pressure = (cliques.pressure, spans, sizes)
        by_span, by_size, by_area = (spans * noise, sizes), (sizes,), (spans * sizes,)
        keys = (by_pressure, by_pressure, by_span, by_size, by_span, by_pressure, by_area)
        self._ranks = ranked(*keys[turn % len(keys)])

    def choose(self, partial: _PartialLayout) -> int:
        """Take the clique with the most failures and the fewest options, then its best buffer."""
        cliques, height = self._cliques, partial.floors.min()
        open_cliques = (partial.floors == height).nonzero()[0]
        options = np.bincount(cliques.owners[partial.member_lowest == height])[open_cliques]
        slack = partial.room[open_cliques] - height
        if self._weighs_slack:
            freedom = options * (slack + 1 + partial.room.max() / 128)
        else:
            freedom = options + (slack > 0)
        urgency = (self._weights + _BASE_WEIGHT) * self._tie_breaks
        members = cliques.by_clique[open_cliques[(urgency[open_cliques] / freedom).argmax()]]
        candidates = members[partial.lowest[members] == height]
        if len(candidates) == 1:
            return int(candidates[0])
        scores = self._ranks[candidates]
        if self._likes_flush_edges and cliques.timeline is not None:
            floors = np.concatenate(([PLACED], partial.floors, [PLACED]))
            tops = height + cliques.sizes[candidates]
            for wall in cliques.timeline.lower[candidates], cliques.timeline.upper[candidates] + 1:
                scores += len(self._ranks) * (1 * (floors[wall] > height) + (floors[wall] == tops))
        return int(candidates[scores.argmax()])


def _luby(index: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, …: restart lengths within a log factor of the best fixed length."""
    while index & (index + 1):
        index -= (1 << (index.bit_length() - 1)) - 1
    return (index + 1) // 2
