"""Steers a sweep clear of the pool limit.

The pool is reckoned as if each change of step cut the whole order. Where steps overlap or the
layout has gaps, the true size differs, so the caller checks it and tries again with less room.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.search.orders import live_across, positions
from partitioner.planning.search.overlap.tables import Ints, Tables


class PoolPenalty:
    def __init__(self, tables: Tables, order: Sequence[int], room: float) -> None:
        problem = tables.problem
        self._tables, self._order, self._room = tables, order, room
        self._position = positions(order)
        self.live: Ints = np.array(live_across(problem, order, tables.pool_bytes))
        # Position of the last read, position of the write, and bytes; oldest first.
        self._pending: list[tuple[int, int, int]] = []
        # A cut that crowds the pool is charged more than any schedule costs, rather than barred,
        # because a sweep cannot foresee the cuts that refusals will force on it.
        dearest = tables.time.max(axis=1, where=np.isfinite(tables.time), initial=0).sum()
        moving = tables.per_byte.max() * sum(problem.tensor_bytes)
        self.penalty = 10 * float(dearest + moving + tables.launch.max() * len(order)) + 1

    def overflows(self, position: int, began: Ints) -> NDArray[np.bool_]:
        """Whether steps that began at `began` crowd the pool if they end here. Ask in order."""
        problem = self._tables.problem
        self._pending = [each for each in self._pending if each[0] >= position]
        for tensor in problem.writes[self._order[position - 1]] if position else ():
            if problem.consumers[tensor]:
                last_read = max(self._position[unit] for unit in problem.consumers[tensor])
                self._pending.append((last_read, position - 1, self._tables.pool_bytes[tensor]))
        _, written, sizes = np.array([(0, -1, 0), *self._pending]).T
        older = sizes.cumsum()[written.searchsorted(began) - 1]
        over: NDArray[np.bool_] = self.live[began] + self.live[position] - older > self._room
        return over
