"""Sums up measured times."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Timing:
    """Of measured times."""

    runs: int
    best_us: float
    mean_us: float
    p50_us: float
    # The least time that 99% of the runs kept to: the worst, when there are fewer than 100.
    p99_us: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        p99 = float(np.percentile(samples, 99, method="inverted_cdf"))
        middle = statistics.median(samples)
        return cls(len(samples), min(samples), statistics.fmean(samples), middle, p99)
