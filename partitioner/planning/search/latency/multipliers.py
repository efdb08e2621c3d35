"""Finds Lagrange multipliers at which the cheapest schedule only just keeps the limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from partitioner.planning.pricing import Priced, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search import orders
from partitioner.planning.search.cutting_planes import Box, MasterProblem, Plane, model_value
from partitioner.planning.search.latency.chain import cut_order, splice
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.forest import forest_bound, main_path
from partitioner.planning.search.latency.resources import Resource, lagrangian, violations
from partitioner.planning.search.work import Work

# In multiples of the first guess.
_HIGHEST_MULTIPLIER = 1e5
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 60
_MOST_ORDERS = 3


class MultiplierSearch:
    """Cutting planes within a trust region (the boxstep method), on a heuristic subproblem."""

    def __init__(
        self,
        problem: Problem,
        cost_fn: CostFunction,
        resources: Sequence[Resource],
        offer: Callable[[Priced], object],
    ) -> None:
        self._problem, self._cost_fn, self._resources = problem, cost_fn, resources
        self._offer = offer
        self._wide = 5 * len(main_path(problem, cost_fn)) < problem.unit_count
        self._planes: list[Plane] = []
        self._orders: list[list[int]] = []
        self._tried: list[list[float]] = []
        # How far a multiplier may move from the best so far, as a factor.
        self._box_size = 1.5

    def learn_from(self, priced: Priced) -> None:
        """Later rounds cut this schedule's order too."""
        self._add_plane(priced)
        self._orders = [*self._orders[1 - _MOST_ORDERS :], orders.order_of(schedule_of(priced))]

    def value(self, multipliers: Sequence[float]) -> float:
        return model_value(self._planes, multipliers)

    def maximise(self, work: Work) -> list[float]:
        if len(self._resources) > 1 and not self._tried:
            self._follow_subgradient_signs(work.share(0.7))
        for turn in range(_MOST_ROUNDS):
            best = max(self._tried, key=self.value, default=None)
            box = self._box(best)
            multipliers = MasterProblem(self._planes, box).solve()
            promised = self.value(multipliers)
            self._try(multipliers, work)
            if self.value(multipliers) >= promised * (1 - 1e-4):
                if not self._at_edge(multipliers, box):
                    break
                self._box_size = min(self._box_size * 4, _HIGHEST_MULTIPLIER)
            if turn >= 1 and len(self._tried) >= _FEWEST_ROUNDS and work.left <= 0:
                break
        return max(self._tried, key=self.value)

    def restore_feasibility(self, multipliers: list[float], work: Work) -> None:
        """Raises the multipliers of broken limits, ever faster, until a schedule keeps them.

        At the best multipliers a schedule is as likely to break a limit as to keep it.
        """
        rises, floors = [0.02] * len(multipliers), [guess / 100 for guess in self._guesses()]
        for turn in range(_MOST_ROUNDS // 3):
            overdrawn = [
                index for index, over in enumerate(self._planes[-1].subgradient) if over > 0
            ]
            if not overdrawn or (turn >= _FEWEST_ROUNDS and work.left <= 0):
                return
            multipliers = multipliers.copy()
            for index in overdrawn:
                multipliers[index] = max(multipliers[index], floors[index]) * (1 + rises[index])
                rises[index] *= 2.5
            self._try(multipliers, work)

    def _follow_subgradient_signs(self, work: Work) -> None:
        """Each multiplier rises while its limit is broken, in steps that shrink as it turns.

        Cutting planes need about a round for each resource before they are of any use.
        """
        multipliers, factors = self._guesses(), [2.0] * len(self._resources)
        was_over: list[bool] = []
        for turn in range(_MOST_ROUNDS // 3):
            self._try(multipliers, work)
            is_over = [over > 0 for over in self._planes[-1].subgradient]
            if turn >= _FEWEST_ROUNDS and work.left <= 0:
                return
            for index, before in enumerate(was_over):
                factors[index] = min(
                    factors[index] ** (1.2 if before == is_over[index] else 0.5), 8
                )
            multipliers = [
                each * factor if over else each / factor
                for each, factor, over in zip(multipliers, factors, is_over, strict=True)
            ]
            was_over = is_over

    def _guesses(self) -> list[float]:
        """For each kind of resource, the multiplier that adds half to the first schedule's cost."""
        cost, overs = self._planes[0]
        used: dict[str, float] = defaultdict(float)
        for resource, over in zip(self._resources, overs, strict=True):
            used[resource.kind] += resource.capacity + max(over, 0)
        return [(cost or 1.0) / 2 / (used[resource.kind] or 1.0) for resource in self._resources]

    def _box(self, best: Sequence[float] | None) -> Box:
        """The trust region: near the best so far, since the planes mislead further off."""
        guesses = self._guesses()
        if best is None or len(guesses) == 1:
            return [
                (0.0, min(4 * self._box_size**2, _HIGHEST_MULTIPLIER) * guess) for guess in guesses
            ]
        return [
            (
                each / self._box_size if each > guess / 10 else 0.0,
                min(max(each, guess / 10) * self._box_size, _HIGHEST_MULTIPLIER * guess),
            )
            for each, guess in zip(best, guesses, strict=True)
        ]

    def _at_edge(self, multipliers: Sequence[float], box: Box) -> bool:
        return self._box_size < _HIGHEST_MULTIPLIER and any(
            each > 0.99 * high or each < 1.01 * low
            for each, (low, high) in zip(multipliers, box, strict=True)
        )

    def _try(self, multipliers: list[float], work: Work) -> None:
        problem, cost_fn = self._problem, lagrangian(self._cost_fn, self._resources, multipliers)
        self._tried.append(multipliers)
        cut = reduce(splice, (cut_order(problem, cost_fn, order, work) for order in self._orders))
        guide = orders.order_of(cut.steps)
        # In a wide graph, few changes of placement fit an order that was made for another.
        if self._wide:
            placement = forest_bound(problem, cost_fn)[1]
            work.spend(6 * problem.unit_count)
        else:
            placement = orders.placement_of(problem, cut.steps)
        merged = orders.grouped_by_device(problem, placement, guide, len(self._tried) % 2 == 0)
        cut = splice(cut, cut_order(problem, cost_fn, merged, work))
        work.spend(problem.unit_count * (10 + len(self._resources)) + 1000)
        self._add_plane(price(problem, cut.steps))

    def _add_plane(self, priced: Priced) -> None:
        self._offer(priced)
        over = violations(self._problem, self._resources, priced)
        self._planes.append(Plane(self._cost_fn.cost_of(self._problem, priced), over))
