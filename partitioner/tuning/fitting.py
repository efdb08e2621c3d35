"""Fits the terms of a speed to whole models' times.

A dozen times cannot settle nine terms: plain non-negative least squares sets some to zero, and is
then far off on a model that is rich in those. So terms are freed in stages, each shrunk towards the
stage before (a hierarchical prior), by less the better the rows agree. Terms and residuals are
both logarithms, which keeps terms positive and errors relative. The loss is soft L1, so that one
odd time does not bend the rest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.graph.dtypes import Array

Terms = Mapping[str, float]
# Terms that move together.
Groups = Sequence[Sequence[str]]

LAUNCH = "launch_us"
# With what each costs beside the first of its kind, until the rows say otherwise.
_ARITHMETIC = {
    "convolution_us_per_mflop": 1.0,
    "depthwise_us_per_mflop": 8.0,
    "matmul_us_per_mflop": 1.0,
    "other_us_per_mflop": 8.0,
}
_TRAFFIC = {"activation_us_per_mb": 1.0, "reorder_us_per_mb": 8.0}
_COARSE: Groups = (
    (LAUNCH,),
    ("operation_us",),
    tuple(_ARITHMETIC),
    ("weight_us_per_mb",),
    tuple(_TRAFFIC),
    ("compiler_factor",),
)
# The fewest rows for each term on its own, for each coarse group, and for launch beside the rest.
_ROWS_FOR_EACH, _ROWS_FOR_COARSE, _ROWS_FOR_TWO = 12, 6, 3
# Standard deviations of a logarithm: about a first guess, and about an earlier fit.
_LOOSE, _CLOSE = 1.5, 0.5
_FIRST_NOISE, _LEAST_NOISE = 0.1, 1e-3


@dataclass(frozen=True)
class Row:
    # Of each term.
    amounts: Terms
    measured_us: float
    # The part of the time that is not fitted.
    known_us: float = 0.0

    def predicted_us(self, terms: Terms) -> float:
        return self.known_us + sum(terms.get(t, 0.0) * n for t, n in self.amounts.items())


def free_groups(terms: Sequence[str], rows: int) -> Groups:
    """What this many rows can tell apart."""
    if rows >= _ROWS_FOR_EACH:
        return [(term,) for term in terms]
    if rows >= _ROWS_FOR_COARSE:
        return _coarse(terms)
    if rows >= _ROWS_FOR_TWO:
        return [(LAUNCH,), [term for term in terms if term != LAUNCH]]
    return [terms]


def terms_of(rows: Sequence[Row]) -> list[str]:
    """A group that no row has any of is left out."""
    present = {term for row in rows for term, amount in row.amounts.items() if amount}
    return [term for group in _COARSE if not present.isdisjoint(group) for term in group]


def is_too_few(rows: int) -> bool:
    """Whether any earlier figure for the device says more of the terms' proportions."""
    return rows < _ROWS_FOR_COARSE


def fit(rows: Sequence[Row], groups: Groups, like: Terms | None = None) -> dict[str, float]:
    """`like` has about the right proportions, as another class of the same device does."""
    terms = [term for group in groups for term in group]
    problem = _Problem(rows, terms)
    start = problem.equal_shares()
    stages = [(_coarse(terms), _LOOSE)] if len(groups) > len(_coarse(terms)) else []
    stages.append((groups, _CLOSE if stages else _LOOSE))
    proportions = np.array([(like or {}).get(term, 0.0) for term in terms])
    if (problem.amounts @ proportions).all():
        start, stages = proportions, [(each, _CLOSE) for each, _ in stages]
    values = problem.staged(start, stages, _FIRST_NOISE)
    if (spare := len(rows) - len(groups)) >= _ROWS_FOR_TWO:
        # Rows that agree closely, as a simulator's do, need no prior.
        for _ in range(2):
            noise = np.sqrt(np.sum(problem.log_errors(values) ** 2) / spare)
            if noise > _FIRST_NOISE / 2:
                break
            values = problem.staged(start, stages, max(noise, _LEAST_NOISE))
    return dict(zip(terms, map(float, values), strict=True))


def _coarse(terms: Sequence[str]) -> Groups:
    return [kept for group in _COARSE if (kept := [term for term in group if term in terms])]


class _Problem:
    def __init__(self, rows: Sequence[Row], terms: Sequence[str]) -> None:
        self.terms = terms
        self.amounts = np.array([[row.amounts.get(term, 0.0) for term in terms] for row in rows])
        self.known = np.array([row.known_us for row in rows])
        self.measured = np.array([row.measured_us for row in rows])

    def log_errors(self, values: Array) -> Array:
        errors: Array = np.log((self.known + self.amounts @ values) / self.measured)
        return errors

    def equal_shares(self) -> Array:
        """The first guess: each coarse group accounts for as much of the times as any other."""
        values = np.array([(_ARITHMETIC | _TRAFFIC).get(term, 1.0) for term in self.terms])
        for members in self._membership(_coarse(self.terms)).T:
            share = np.mean(self.amounts @ (values * members) / self.measured)
            values = np.where(members, values / share if share else 0.0, values)
        return values

    def staged(self, values: Array, stages: Sequence[tuple[Groups, float]], noise: float) -> Array:
        for groups, spread in stages:
            values = self._refined(values, groups, spread, noise)
        return values

    def _membership(self, groups: Groups) -> Array:
        return np.array([[term in group for group in groups] for term in self.terms], float)

    def _refined(self, prior: Array, groups: Groups, spread: float, noise: float) -> Array:
        """Solves for the logarithms of one free factor, and of one shrunk factor a group."""
        from scipy.optimize import least_squares

        factors = np.c_[np.ones(len(prior)), self._membership(groups)]
        shrinking = np.eye(factors.shape[1])[1:] / spread

        def values(logs: Array) -> Array:
            scaled: Array = prior * np.exp(np.clip(factors @ logs, -100, 100))
            return scaled

        def residuals(logs: Array) -> Array:
            return np.concatenate([self.log_errors(values(logs)) / noise, shrinking @ logs])

        def jacobian(logs: Array) -> Array:
            parts = self.amounts * values(logs)
            totals = (self.known + parts.sum(axis=1))[:, None]
            return np.vstack([parts @ factors / totals / noise, shrinking])

        start = np.zeros(factors.shape[1])
        start[0] = np.median(np.log(self.measured / (self.amounts @ prior)))
        return values(least_squares(residuals, start, jacobian, loss=self._loss).x)

    def _loss(self, squares: Array) -> Array:
        """With its two derivatives: soft L1 for the rows, and plain squares for the prior."""
        roots = np.where(np.arange(len(squares)) < len(self.measured), np.sqrt(1 + squares), 1.0)
        value = np.where(roots > 1, 2 * (roots - 1), squares)
        return np.array([value, 1 / roots, np.where(roots > 1, -0.5 / roots**3, 0.0)])
