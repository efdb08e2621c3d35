"""How the beam search judges partial schedules. Each score is a guess, in µs, at the final cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from partitioner.planning.pricing import Priced
from partitioner.planning.search.orders import positions
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

# Loads that differ by less than this share of the period count as alike.
_GRAIN = 0.05
# A hopeless device's load can be more grains than an integer holds.
_MOST_GRAINS = 1e18
# No device's time and no unit is quite free, or the search would squander it.
_LEAST_RATE = 0.02
_LEAST_WORTH = 0.1
_LEAST_LEFT = 0.002


class Scorer(Protocol):
    # Whether a step waits for its inputs.
    waits: ClassVar[bool]

    def score(self, position: int, ends: Floats, paths: Floats, work: Floats) -> Floats:
        """From each device's end, the end of the longest path from each tensor, and all work."""

    def signature(self, ends: Floats, salts: Ints) -> Ints | int:
        """Differs between states whose times are too unlike for one to stand in for the other."""

    def rate(self, devices: Ints) -> Floats | float:
        """What a microsecond on each device adds to the score."""


@dataclass(frozen=True, slots=True)
class MakespanScorer:
    waits: ClassVar[bool] = True
    # The weights of the longest path and of all work; the busiest device has the rest.
    path_share: float
    work_share: float

    def score(self, position: int, ends: Floats, paths: Floats, work: Floats) -> Floats:
        busiest = ends.max(axis=0)
        longest = np.maximum(busiest, paths.max(axis=0))
        rest = 1 - self.path_share - self.work_share
        score: Floats = self.path_share * longest + self.work_share * work + rest * busiest
        return score

    def signature(self, ends: Floats, salts: Ints) -> int:
        return 0

    def rate(self, devices: Ints) -> float:
        return 1.0


class PeriodScorer:
    """A soft maximum of the loads to expect: a weighted sum at first, the largest at the end."""

    waits: ClassVar[bool] = False

    def __init__(
        self,
        tables: Tables,
        order: Sequence[int],
        rates: Floats,
        period: float,
        softness: float,
        guide: Priced | None,
    ) -> None:
        """Loads still to come are expected as in `guide`, or else evenly."""
        rates = rates + (rates.sum() or 1) * _LEAST_RATE / len(rates)
        self._rates: Floats = rates / rates.sum()
        worth = (tables.time[list(order)] * self._rates).min(axis=1)
        worth += (worth.mean() or 1) * _LEAST_WORTH
        left = 1 - worth.cumsum() / worth.sum()
        if guide is None:
            self._ahead = np.outer(left, np.full(len(rates), period))
        else:
            loads = _loads_along(tables, order, guide)
            self._ahead = loads.sum(axis=0) - loads.cumsum(axis=0)
        self._blur = period * softness * (left + _LEAST_LEFT)
        self._grain = period * _GRAIN

    def score(self, position: int, ends: Floats, paths: Floats, work: Floats) -> Floats:
        blur = self._blur[position]
        expected = ends + self._ahead[position, :, None, None]
        top = expected.max(axis=0)
        weighed = np.exp((expected - top) / blur) * self._rates[:, None, None]
        score: Floats = top + blur * np.log(weighed.sum(axis=0))
        return score

    def signature(self, ends: Floats, salts: Ints) -> Ints:
        grains = np.minimum(ends / self._grain, _MOST_GRAINS)
        signature: Ints = (grains.astype(np.int64) * salts).sum(axis=0)
        return signature

    def rate(self, devices: Ints) -> Floats:
        return self._rates[devices, None]


def _loads_along(tables: Tables, order: Sequence[int], priced: Priced) -> Floats:
    position = positions(order)
    loads = np.zeros(tables.time.shape)
    for step in priced.steps:
        places = [position[unit] for unit in step.units]
        overhead = (step.launch_us + step.transfer_us) / len(places)
        loads[places, step.device] = tables.time[list(step.units), step.device] + overhead
    return loads
