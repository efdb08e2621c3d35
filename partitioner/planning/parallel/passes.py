"""The heuristic passes of each objective, and how the work is shared among them."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence

import numpy as np

from partitioner.planning.cost import Schedule, Step, price
from partitioner.planning.options import PlanOptions
from partitioner.planning.parallel.anneal import anneal
from partitioner.planning.parallel.best import Best
from partitioner.planning.parallel.line import Line, Runs, most_pieces, one_run_each
from partitioner.planning.parallel.listing import earliest_finish_steps, growing_steps, merged_steps
from partitioner.planning.parallel.orders import branch_order, live_across, positions, urgent_order
from partitioner.planning.parallel.relaxation import TIME
from partitioner.planning.parallel.scores import MakespanScorer, PeriodScorer, Scorer
from partitioner.planning.parallel.stops import route_along
from partitioner.planning.parallel.sweep import MOST_DEVICES, SweepSettings, sweep
from partitioner.planning.parallel.tables import Floats, Tables
from partitioner.planning.tracker import form_steps

# Work is counted in units of about a microsecond.
_WORK = 900_000
_WORK_PER_UNIT_IF_SMALL = 8000
_WORK_PER_UNIT_IF_LARGE = 250
_STOP_WORK = 150
_CELL_WORK = 0.02
_STATE_CELLS = 10
_MOVE_WORK = 14
_SWEEPS = 4
_LEAST_WIDTH = 6
_MOST_WIDTH = 2000
_CLOSE_ENOUGH = 1e-9
# Under a pool limit, steps end only where this share of it is live. Tried in turn.
_POOL_SHARES = (1.0, 0.5, 0.25, 0.1, 0.0)
_MAKESPAN_SCORERS = (MakespanScorer(0.6, 0.1), MakespanScorer(0.3, 0.3), MakespanScorer(0.8, 0.03))
_SOFTNESS = (0.1, 0.03, 0.3)
_HEATS = (0.01, 0.003)
ANNEALS = 4


class Passes:
    def __init__(self, tables: Tables, options: PlanOptions, best: Best) -> None:
        self._tables, self._options, self._best = tables, options, best
        self._problem = problem = tables.problem
        self._makespan = options.objective == "makespan"
        self._pool_limit = math.inf if options.pool_limit is None else options.pool_limit
        self._pool_shares = list(_POOL_SHARES)
        self._order = branch_order(problem)
        count = problem.unit_count
        usual = max(min(_WORK, _WORK_PER_UNIT_IF_SMALL * count), _WORK_PER_UNIT_IF_LARGE * count)
        self._budget = usual * options.effort * (1 if self._makespan else 2)
        self._spent = 0.0
        self._rng = random.Random(0)
        self._pipeline: Schedule | None = None

    def start(self) -> None:
        """The quick methods, whose cost does not depend on the effort."""
        tables = self._tables
        self._spend(0)
        self._offer(growing_steps(tables, self._order, self._makespan))
        if self._makespan:
            self._offer(earliest_finish_steps(tables))
            self._offer(growing_steps(tables, urgent_order(tables.tails), makespan=True))
            return
        for variant in range(2 if len(self._order) <= most_pieces(tables) else 1):
            line = Line(tables, self._order_of(variant), self._pool_limit)
            if runs := one_run_each(line):
                self._offer(line.steps(runs))

    def improve(self, prices: Floats, bound: float) -> None:
        """Spend the budget, unless the bound is reached first."""
        # More effort buys both more passes and wider ones.
        share = self._budget / (_SWEEPS * max(1, self._options.effort) ** 0.5)
        for turn in itertools.count():
            if self._best.cost <= bound * (1 + _CLOSE_ENOUGH):
                return
            if turn and self._spent + share / 2 > self._budget:
                return
            before = self._spent
            if self._makespan:
                scorer = _MAKESPAN_SCORERS[turn % len(_MAKESPAN_SCORERS)]
                self._sweep(self._order_of(turn), scorer, prices, share)
            else:
                self._balance(turn, prices, bound, share)
            self._spend(max(0, before + share / 2 - self._spent))

    def _balance(self, turn: int, prices: Floats, bound: float, share: float) -> None:
        best, order = self._best, self._order_of(turn)
        guide = best.priced if turn else None
        period = (best.cost if guide else min(best.cost, bound * 1.1)) or 1.0
        softness = _SOFTNESS[turn % len(_SOFTNESS)]
        scorer = PeriodScorer(self._tables, order, prices[TIME], period, softness, guide)
        swept = self._sweep(order, scorer, prices, share / 2)
        if swept is not None and turn % 2 == 0:
            self._anneal(swept, order, _HEATS[0], share / 4)
        if best.priced is not None:
            steps = [Step(step.device, step.units) for step in best.priced.steps]
            self._anneal(steps, order, _HEATS[turn % 2], share / (2 if turn % 2 else 4))

    def _order_of(self, turn: int) -> list[int]:
        return branch_order(self._problem, turn) if turn else self._order

    def _sweep(
        self, order: list[int], scorer: Scorer, prices: Floats, work: float
    ) -> Schedule | None:
        tables, count = self._tables, len(order)
        route = route_along(tables, order)
        choices = np.isfinite(tables.time).sum() / count * (1 + scorer.waits)
        cells = choices * (route.tensor_slots + len(tables.launch) + _STATE_CELLS)
        per_state = float(cells * _CELL_WORK)
        width = min(int((work / count - _STOP_WORK) / per_state), _MOST_WIDTH)
        width = max(width, min(_LEAST_WIDTH, int(_STOP_WORK / per_state)))
        if width < 1 or len(tables.launch) > MOST_DEVICES:
            return None
        work = count * (_STOP_WORK + width * per_state)
        while True:
            settings = SweepSettings(width, scorer, prices, *self._crowding(order))
            steps = sweep(tables, route, settings, lambda done: self._report(done * work))
            self._spend(work)
            if steps is None or self._offer(steps) or len(self._pool_shares) == 1:
                return steps
            del self._pool_shares[0]

    def _crowding(self, order: list[int]) -> tuple[set[int], float]:
        if self._pool_limit == math.inf:
            return set(), 0.0
        tables = self._tables
        live = live_across(self._problem, order, tables.pool_bytes)
        most = self._pool_limit * self._pool_shares[0]
        dearest = tables.time.max(axis=1, where=np.isfinite(tables.time), initial=0).sum()
        moving = tables.per_byte.max() * sum(self._problem.tensor_bytes)
        cost = 10 * float(dearest + moving + tables.launch.max()) + 1
        return {cut for cut, size in enumerate(live) if size > most}, cost

    def _anneal(self, steps: Schedule, order: Sequence[int], heat: float, work: float) -> None:
        if len(steps) > most_pieces(self._tables) // 2 or len(self._tables.launch) < 2:
            return
        # The order within each step decides which units can be split off it.
        position = positions(order)
        units = [unit for step in steps for unit in sorted(step.units, key=position.__getitem__)]
        bounds = [0, *itertools.accumulate(len(step.units) for step in steps)]
        line = Line(self._tables, units, self._pool_limit, bounds)
        cut_at = {position: cut for cut, position in enumerate(line.positions)}
        runs = Runs([cut_at[bound] for bound in bounds], [step.device for step in steps])
        moves = int(min(work, _WORK * self._options.effort) / _MOVE_WORK)
        self._offer(line.steps(anneal(line, runs, moves, heat, self._rng)))
        self._spend(work)

    def _offer(self, schedule: Schedule | None) -> bool:
        """False if it was better, but broke a limit."""
        if schedule is None:
            return True
        priced = price(self._problem, schedule)
        variants = [merged_steps(priced, self._makespan)]
        if not self._makespan:
            placement = [0] * self._problem.unit_count
            for step in schedule:
                for unit in step.units:
                    placement[unit] = step.device
            variants.append(form_steps(self._problem, placement))
        for variant in variants:
            if len(variant) < len(schedule):
                self._best.offer(variant)
        return self._best.offer_priced(priced)

    def _spend(self, work: float) -> None:
        self._spent += work
        self._report(0)

    def _report(self, under_way: float) -> None:
        if self._options.progress:
            self._options.progress(min(1.0, (self._spent + under_way) / self._budget))
