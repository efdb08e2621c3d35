"""The best Lagrange multipliers against the schedules seen so far: a tiny linear program."""

from __future__ import annotations

import numpy as np

from partitioner.planning.parallel.tables import Floats

# Keeps the program bounded while no schedule seen keeps a limit.
_DEAREST_LIMIT = 100.0
_TOLERANCE = 1e-10


def best_multipliers(seen: Floats, clocks: int) -> tuple[Floats, float]:
    """Maximise the least of `seen @ y`, less the multipliers of the limits.

    A row of `seen` holds a schedule's `clocks` times, of which the largest counts, then the share
    that it uses of each limit. The times' multipliers sum to at most 1.
    """
    count, width = seen.shape
    limits = width - clocks
    rows = count + 1 + limits
    # Columns: the least, the multipliers, the slacks, the right-hand side.
    tableau = np.zeros((rows + 1, 1 + width + rows + 1))
    tableau[:count, 0], tableau[:count, 1 : 1 + width] = 1, -seen
    tableau[count, 1 : 1 + clocks] = tableau[count, -1] = 1
    tableau[count + 1 : rows, 1 + clocks : 1 + width] = np.eye(limits)
    tableau[count + 1 : rows, -1] = _DEAREST_LIMIT
    tableau[:rows, 1 + width : -1] = np.eye(rows)
    tableau[-1, 0], tableau[-1, 1 + clocks : 1 + width] = -1, 1
    basis = np.arange(1 + width, 1 + width + rows)
    # Any multipliers give a sound bound, so stopping early on a cycle costs only tightness.
    for _ in range(10 * rows):
        entering = int(tableau[-1, :-1].argmin())
        column = tableau[:, entering].copy()
        candidates = np.flatnonzero(column[:rows] > _TOLERANCE)
        if column[-1] > -_TOLERANCE or not len(candidates):
            break
        leaving = candidates[(tableau[candidates, -1] / column[candidates]).argmin()]
        pivot = tableau[leaving] / column[leaving]
        tableau -= np.outer(column, pivot)
        tableau[leaving], basis[leaving] = pivot, entering
    solution = np.zeros(1 + width + rows)
    solution[basis] = tableau[:rows, -1]
    return solution[1 : 1 + width].clip(min=0), float(tableau[-1, -1])
