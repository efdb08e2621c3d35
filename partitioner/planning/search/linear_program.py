"""A linear program that is solved again as rows are added, and whose bound is checked here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import highspy
import numpy as np

from partitioner.planning.search.work import Work

# Coefficient by column.
Terms = Mapping[int, float]
_DEVEX = 1
# Matters only where costs differ by many orders of magnitude.
_ROUNDING = 1e-15


class LinearProgram:
    """Minimises over columns that lie between 0 and an upper bound."""

    def __init__(self) -> None:
        self.costs: list[float] = []
        self._column_upper: list[float] = []
        self._starts, self._columns = [0], list[int]()
        self._values: list[float] = []
        self._row_lower: list[float] = []
        self._row_upper: list[float] = []
        self._scale = 1.0
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        self._solver.setOptionValue("output_flag", False)
        self._solver.setOptionValue("solver", "simplex")
        self._solver.setOptionValue("presolve", "off")
        self._solver.setOptionValue("simplex_dual_edge_weight_strategy", _DEVEX)

    def column(self, cost: float = 0.0, upper: float = 1.0) -> int:
        self.costs.append(cost)
        self._column_upper.append(upper)
        return len(self.costs) - 1

    def column_below(self, one: int, other: int) -> int:
        """A new column that is at most each of two. Most rows are these, so they skip `_row`."""
        column, start = self.column(), len(self._columns)
        self._columns += column, one, column, other
        self._values += 1.0, -1.0, 1.0, -1.0
        self._starts += start + 2, start + 4
        self._row_lower += -np.inf, -np.inf
        self._row_upper += 0.0, 0.0
        return column

    def at_most(self, terms: Terms, upper: float = 0.0) -> None:
        self._row(terms, -np.inf, upper)

    def one_of(self, columns: Iterable[int]) -> None:
        self._row(dict.fromkeys(columns, 1.0), 1.0, 1.0)

    def _row(self, terms: Terms, lower: float, upper: float) -> None:
        self._columns += terms
        self._values += terms.values()
        self._starts.append(len(self._columns))
        self._row_lower.append(lower)
        self._row_upper.append(upper)

    def solve(self, work: Work) -> tuple[float, list[float], bool]:
        """A bound that holds however far the solver got, the columns, and whether it finished."""
        self._hand_over()
        rows = len(self._row_upper)
        per_iteration = 30 + rows / 200
        iterations = min(int(max(work.left, 0) / per_iteration) + 1, 2**30)
        self._solver.setOptionValue("simplex_iteration_limit", iterations)
        self._solver.run()
        work.spend(
            2 * rows + per_iteration * max(self._solver.getInfo().simplex_iteration_count, 0)
        )
        solution = self._solver.getSolution()
        if not (solution.dual_valid and solution.value_valid):
            return 0.0, [], False
        finished = self._solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        bound = self._bound_from(np.array(solution.row_dual) * self._scale)
        return bound, list(solution.col_value), finished

    def _hand_over(self) -> None:
        if not self._solver.getNumCol():
            costs, count = np.array(self.costs), len(self.costs)
            # The solver's tolerances are absolute, and suit costs near 1.
            self._scale = float(np.median(abs(costs[costs != 0]))) if costs.any() else 1.0
            self._solver.addVars(count, np.zeros(count), np.array(self._column_upper))
            self._solver.changeColsCost(count, np.arange(count, dtype="i4"), costs / self._scale)
        first = self._solver.getNumRow()
        offset = self._starts[first]
        self._solver.addRows(
            len(self._row_upper) - first,
            np.array(self._row_lower[first:]),
            np.array(self._row_upper[first:]),
            len(self._columns) - offset,
            np.array(self._starts[first:-1], "i4") - offset,
            np.array(self._columns[offset:], "i4"),
            np.array(self._values[offset:], "f8"),
        )

    def _bound_from(self, duals: np.ndarray[tuple[int], np.dtype[np.float64]]) -> float:
        """Weak duality, which needs no trust in the solver or its tolerances."""
        duals = np.where(np.isinf(self._row_lower), np.minimum(duals, 0), duals)
        weights = np.repeat(duals, np.diff(self._starts)) * self._values
        reduced = self.costs - np.bincount(self._columns, weights, len(self.costs))
        bound = (duals * self._row_upper).sum() + (
            np.minimum(reduced, 0) * self._column_upper
        ).sum()
        bound -= _ROUNDING * abs(weights).sum()
        return float(bound) if np.isfinite(bound) else 0.0
