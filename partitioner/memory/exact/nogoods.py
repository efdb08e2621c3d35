"""Nogood learning: dead ends that the search knows again when it meets them by another way.

A *nogood* gives some buffers a height each, and says that those buffers cannot all be packed at or
above their heights. It is an array over all buffers, with `ABSENT` for those that it leaves out.
"""

from __future__ import annotations

import numpy as np

from partitioner.memory.timeline import Ints

ABSENT = -1
PLACED = 1 << 62
"""Stands for the lowest usable offset of a buffer that has been placed."""

_MOST_KEPT = 1024


class Nogoods:
    """The latest nogoods. Each watches one buffer that is under its height, or placed."""

    def __init__(self, buffers: int) -> None:
        self._heights = np.empty((_MOST_KEPT, buffers), np.int64)
        self._cliques = [0] * _MOST_KEPT
        self._watched = np.zeros(_MOST_KEPT, np.int64)
        self._watched_heights = np.full(_MOST_KEPT, PLACED)
        self._added = 0
        self.reads = 0

    def add(self, nogood: Ints, clique: int, watched: int) -> None:
        row = self._added % _MOST_KEPT
        self._added += 1
        self._heights[row], self._cliques[row] = nogood, clique
        self._watched[row], self._watched_heights[row] = watched, nogood[watched]

    def violated(self, lowest: Ints) -> tuple[Ints, int] | None:
        """A nogood that these lowest usable offsets meet, and the clique that it came from."""
        if not self._added:
            return None
        lowest = np.where(lowest == PLACED, ABSENT, lowest)
        rows = (lowest[self._watched] >= self._watched_heights).nonzero()[0]
        if not len(rows):
            return None
        self.reads += len(rows) * len(lowest)
        margins = self._heights[rows] - lowest
        widest = margins.argmax(axis=1)
        self._watched[rows], self._watched_heights[rows] = widest, self._heights[rows, widest]
        met = rows[self._watched_heights[rows] <= lowest[widest]]
        if not len(met):
            return None
        return self._heights[met[0]].copy(), self._cliques[met[0]]
