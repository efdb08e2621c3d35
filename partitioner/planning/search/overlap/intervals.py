"""A linear order cut into pieces, with the exact time of any interval of them on any device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from partitioner.planning.pricing import Step
from partitioner.planning.search.orders import live_across
from partitioner.planning.search.overlap.spans import Spans
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

_MATRIX_ENTRIES = 2_000_000
_MOST_PIECES = 800
# Matrix entries that the search for a pipeline may visit.
_PIPELINE_ENTRIES = 60_000_000


class IntervalMapping(NamedTuple):
    """Step k runs pieces cuts[k] to cuts[k + 1] - 1 on devices[k]."""

    cuts: list[int]
    devices: list[int]


def most_pieces(tables: Tables) -> int:
    return min(_MOST_PIECES, math.isqrt(_MATRIX_ENTRIES // len(tables.kinds)))


class IntervalTable:
    def __init__(self, tables: Tables, order: Sequence[int], keep: Collection[int] = ()) -> None:
        """A long order is cut only where little is live, and at the positions in `keep`."""
        self.tables, self._order = tables, order
        live = live_across(tables.problem, order, tables.problem.tensor_bytes)
        spare = max(1, most_pieces(tables) - len(keep))
        self.positions = sorted({0, len(order), *keep, *self._narrow_cuts(live, spare)})
        self.live_bytes = [live[position] for position in self.positions]
        self.pieces = len(self.positions) - 1
        self.work = 15 * len(order) + 0.03 * len(tables.kinds) * self.pieces**2
        self.piece_of = [0] * len(order)
        for piece, (begin, end) in enumerate(itertools.pairwise(self.positions)):
            for unit in order[begin:end]:
                self.piece_of[unit] = piece
        spans = Spans(tables, order, self.piece_of, self.piece_of, range(self.pieces))
        times = spans.step_times([kind[0] for kind in tables.kinds], (False, False))
        if tables.pool_limit < math.inf:
            overflows = spans.live_pool_bytes() > tables.pool_limit
            for matrix in times:
                matrix[overflows] = math.inf
        # By device, then the cuts at which a step begins and ends.
        self.times: dict[int, Floats] = {
            device: matrix
            for kind, matrix in zip(tables.kinds, times, strict=True)
            for device in kind
        }

    def _narrow_cuts(self, live: list[int], count: int) -> Sequence[int]:
        if len(self._order) <= count:
            return range(len(self._order))
        # Spread by time as well as by number, so that no piece is too heavy to balance with.
        times = np.array(self.tables.fastest)[list(self._order)]
        progress = (times + (times.mean() or 1)).cumsum()
        edges = np.searchsorted(progress, np.linspace(0, progress[-1], count)).tolist()
        windows = (range(a + 1, b + 1) for a, b in itertools.pairwise(edges) if a < b)
        return [min(window, key=live.__getitem__) for window in windows]

    def steps(self, mapping: IntervalMapping) -> list[Step]:
        bounds = itertools.pairwise(self.positions[cut] for cut in mapping.cuts)
        return [
            Step(d, self._order[a:b]) for d, (a, b) in zip(mapping.devices, bounds, strict=True)
        ]


def best_pipeline(table: IntervalTable) -> IntervalMapping | None:
    """The least period when no device has more than one step.

    With s the number of devices of each kind that are spent, and j a cut:

        period[s][j] = min over kinds k and cuts i ≤ j of max(period[s − k][i], time[k][i, j])

    With too many kinds for that, the devices come in their listed order.
    """
    kinds = table.tables.kinds
    entries = math.prod(len(kind) + 1 for kind in kinds) * len(kinds) * table.pieces**2
    if entries > _PIPELINE_ENTRIES or len(kinds) > 8:
        kinds = [sorted(table.times)]
    start = np.full(table.pieces + 1, math.inf)
    start[0] = 0
    cuts = np.arange(table.pieces + 1)
    # By state, then cut: the least period up to there, and the kind and first cut of the last step.
    best: dict[tuple[int, ...], tuple[Floats, Ints, Ints]] = {}
    for spent in itertools.product(*(range(len(kind) + 1) for kind in kinds)):
        period, last, begin = start, np.full_like(cuts, -1), cuts
        for index, count in enumerate(spent):
            if count:
                before = best[(*spent[:index], count - 1, *spent[index + 1 :])][0]
                periods = np.maximum(before[:, None], table.times[kinds[index][count - 1]])
                busy = periods.argmin(axis=0)
                # The device may also stay idle.
                for trial, begins in ((before, cuts), (periods[busy, cuts], busy)):
                    better = trial < period
                    period = np.where(better, trial, period)
                    last, begin = np.where(better, index, last), np.where(better, begins, begin)
        best[spent] = (period, last, begin)
    left = [len(kind) for kind in kinds]
    if best[tuple(left)][0][-1] == math.inf:
        return None
    mapping = IntervalMapping([table.pieces], [])
    while mapping.cuts[0]:
        _, last, begin = best[tuple(left)]
        index, cut = int(last[mapping.cuts[0]]), int(begin[mapping.cuts[0]])
        left[index] -= 1
        if cut < mapping.cuts[0]:
            mapping.cuts.insert(0, cut)
            mapping.devices.insert(0, kinds[index][left[index]])
    return mapping
