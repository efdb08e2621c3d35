"""The heuristics of each objective, and how the work is shared among them."""

from __future__ import annotations

import itertools
import math
import random

from partitioner.plan.options import PlanOptions
from partitioner.planning.pricing import Schedule, price, schedule_of
from partitioner.planning.search.incumbent import Incumbent, as_good_as
from partitioner.planning.search.orders import (
    level_order,
    order_of,
    placement_of,
    positions,
    random_depth_first,
)
from partitioner.planning.search.overlap.annealing import anneal
from partitioner.planning.search.overlap.beam import MOST_DEVICES
from partitioner.planning.search.overlap.beam_orders import BeamOrder, BeamOrders
from partitioner.planning.search.overlap.beam_search import (
    WORK_PER_UNIT,
    BeamSettings,
    beam_search,
    work_per_state,
)
from partitioner.planning.search.overlap.dual import TIME
from partitioner.planning.search.overlap.intervals import (
    IntervalMapping,
    IntervalTable,
    best_pipeline,
    most_pieces,
)
from partitioner.planning.search.overlap.limit_penalties import PoolPenalty
from partitioner.planning.search.overlap.list_scheduling import (
    clustered_steps,
    heft_steps,
    merged_steps,
)
from partitioner.planning.search.overlap.operand_slots import assign_slots
from partitioner.planning.search.overlap.scores import MakespanScorer, PeriodScorer, Scorer
from partitioner.planning.search.overlap.tables import Floats, Tables
from partitioner.planning.search.work import Work
from partitioner.planning.tracker import form_steps

_TURNS = 6
_PATIENCE = 5
_PIPELINE_SHARE = 0.15
_MOVE_WORK = 26
_MOST_MOVES = 40_000
_WORK_PER_UNIT_OF_A_TURN = 30
_LEAST_WIDTH = 6
_MOST_WIDTH = 2000
# The shares of a pool limit that the beam search aims for, until its result fits.
_POOL_SHARES = (1.0, 0.9, 0.75, 0.6, 0.45, 0.3, 0.15, 0.0)
_MAKESPAN_SCORERS = (MakespanScorer(0.5, 0.08), MakespanScorer(0.2, 0.3), MakespanScorer(0.8, 0.02))
_SOFTNESS = (1.0, 1.0, 2.0, 3.0)
_UNITS_PER_SHARPNESS = 1000
_MOST_SHARPNESS = 10
_USUAL_GAP = 1.1
_TEMPERATURES = (0.01, 0.003)


class Heuristics:
    def __init__(self, tables: Tables, options: PlanOptions, best: Incumbent) -> None:
        self._tables, self._problem, self._best = tables, tables.problem, best
        self._effort = options.effort
        self._makespan = options.objective == "makespan"
        # Where in _POOL_SHARES the last beam search ended.
        self._pool_level = 0
        self._rng = random.Random(0)
        self._orders = BeamOrders(tables, self._rng)

    def start(self, work: Work) -> None:
        """The quick methods, which run however little work is allowed."""
        tables = self._tables
        # Level by level is the order in which a wide graph needs the fewest steps.
        for order in (self._orders.depth_first(0), level_order(self._problem, False)):
            self._offer(clustered_steps(tables, order, self._makespan))
        if self._makespan:
            self._offer(heft_steps(tables))
        else:
            self._pipeline(work.share(_PIPELINE_SHARE))

    def offer_relaxed(self, schedule: Schedule) -> None:
        """A Lagrangian subproblem's schedule, whose order the beam search will try too."""
        self._offer(schedule)
        self._orders.relaxed = schedule

    def improve(self, penalties: Floats, bound: float, work: Work) -> None:
        """Until the work runs out, the bound is reached, or many turns in a row gain nothing."""
        # More effort buys both more turns and larger ones.
        more = max(1, self._effort) ** 0.5
        share = work.left / (_TURNS * more)
        idle = 0
        for turn in itertools.count():
            before = self._best.cost
            if as_good_as(before, bound) or idle >= _PATIENCE * more:
                return
            if turn and work.left < max(share / 2, WORK_PER_UNIT * self._problem.unit_count):
                return
            if self._makespan:
                self._makespan_turn(turn, penalties, share, work)
            else:
                self._period_turn(turn, penalties, bound, share, work)
            work.spend(_WORK_PER_UNIT_OF_A_TURN * self._problem.unit_count)
            idle = idle + 1 if as_good_as(before, self._best.cost) else 0

    def _makespan_turn(self, turn: int, penalties: Floats, share: float, work: Work) -> None:
        scorer = _MAKESPAN_SCORERS[turn % len(_MAKESPAN_SCORERS)]
        beam_order = self._orders.for_makespan(turn, self._best.priced)
        self._beam_search(beam_order, scorer, penalties, share, work)

    def _period_turn(
        self, turn: int, penalties: Floats, bound: float, share: float, work: Work
    ) -> None:
        best = self._best
        order, guide = beam_order = self._orders.for_period(turn, best.priced)
        like = best.priced if guide else None
        period = (best.cost if turn and best.priced else min(best.cost, bound * _USUAL_GAP)) or 1.0
        # A long order has many chances to even out the loads, and rougher penalties to go by.
        sharpness = min(max(1, len(order) / _UNITS_PER_SHARPNESS), _MOST_SHARPNESS)
        softness = _SOFTNESS[turn % len(_SOFTNESS)] / sharpness
        scorer = PeriodScorer(self._tables, order, penalties[TIME], period, softness, like)
        found = self._beam_search(beam_order, scorer, penalties, share / 2, work)
        if found is None and best.priced is None:
            # Annealing may yet bring a schedule that breaks the limits within them.
            found = self._orders.relaxed
        if found is not None and not guide:
            self._anneal(found, order_of(found), _TEMPERATURES[0], share / 2, work)
        elif best.priced is not None:
            # The order within each step decides which units can be split off it.
            steps = schedule_of(best.priced)
            position = positions(self._orders.depth_first(turn // 2))
            order = [u for step in steps for u in sorted(step.units, key=position.__getitem__)]
            self._anneal(steps, order, _TEMPERATURES[turn // 2 % 2], share / 2, work)

    def _beam_search(
        self, beam_order: BeamOrder, scorer: Scorer, penalties: Floats, share: float, work: Work
    ) -> Schedule | None:
        tables, (order, guide) = self._tables, beam_order
        slotted = assign_slots(tables, order)
        per_state = work_per_state(tables, slotted, scorer)
        width = min(int((share / len(order) - WORK_PER_UNIT) / per_state), _MOST_WIDTH)
        width = max(width, min(_LEAST_WIDTH, int(WORK_PER_UNIT / per_state)))
        if width < 2 or len(tables.launch) > MOST_DEVICES:
            return None
        steps = None
        for level in range(max(0, self._pool_level - 1), len(_POOL_SHARES)):
            room = tables.pool_limit * _POOL_SHARES[level]
            pool_penalty = PoolPenalty(tables, order, room) if room < math.inf else None
            settings = BeamSettings(width, scorer, penalties, guide, pool_penalty)
            steps, self._pool_level = beam_search(tables, slotted, settings, work.spend), level
            if self._offer(steps) or pool_penalty is None or work.left < -work.budget:
                break
        return steps

    def _anneal(
        self, steps: Schedule, order: list[int], temperature: float, share: float, work: Work
    ) -> None:
        """The steps are intervals of `order`."""
        if len(steps) > most_pieces(self._tables) // 2 or len(self._tables.launch) < 2:
            return
        bounds = [0, *itertools.accumulate(len(step.units) for step in steps)]
        table = IntervalTable(self._tables, order, bounds)
        cut_at = {position: cut for cut, position in enumerate(table.positions)}
        mapping = IntervalMapping(
            [cut_at[bound] for bound in bounds], [step.device for step in steps]
        )
        moves = int(min(share / _MOVE_WORK, _MOST_MOVES * self._effort))
        self._offer(table.steps(anneal(table, mapping, moves, temperature, self._rng)))
        work.spend(moves * _MOVE_WORK + table.work)

    def _pipeline(self, work: Work) -> None:
        """The best schedule with one step a device, recut along other orders of its steps."""
        steps, period = None, math.inf
        turn = idle = 0
        while idle < _PATIENCE * max(1, self._effort) ** 0.5 and (not turn or work.left > 0):
            if turn < 2:
                order = self._orders.depth_first(turn)
            elif steps is None:
                return
            else:
                groups = [step.units for step in steps]
                order = random_depth_first(
                    self._problem, groups, self._rng, backwards=turn % 2 == 0
                )
            table = IntervalTable(self._tables, order)
            work.spend(2 * table.work)
            turn, idle = turn + 1, idle + 1
            if mapping := best_pipeline(table):
                found = table.steps(mapping)
                cost = price(self._problem, found).period_us
                if not as_good_as(period, cost):
                    idle = 0
                    self._offer(found)
                if cost <= period:
                    steps, period = found, cost

    def _offer(self, schedule: Schedule | None) -> bool:
        """False if it was better, but broke a limit."""
        if schedule is None:
            return True
        problem = self._problem
        priced = price(problem, schedule)
        variants = [merged_steps(priced, self._makespan)]
        if not self._makespan:
            variants.append(form_steps(problem, placement_of(problem, schedule)))
        for variant in variants:
            if len(variant) < len(schedule):
                self._best.offer(price(problem, variant))
        return self._best.offer(priced)
