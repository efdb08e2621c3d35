"""Finds prices for the limits at which the cheapest schedule only just keeps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul

from partitioner.planning.cost import Priced, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.sequential import orders
from partitioner.planning.sequential.chain import cut_order, splice
from partitioner.planning.sequential.linear_program import LinearProgram
from partitioner.planning.sequential.resources import Resource, overuse, with_prices
from partitioner.planning.sequential.tariff import Tariff
from partitioner.planning.sequential.work import Work

# In multiples of a plan's cost, for the whole of a resource.
_HIGHEST_PRICE = 1e4
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 60
_MOST_ORDERS = 3


class Prices:
    """Lagrange multipliers, by cutting planes.

    Any prices give a sound bound, so nothing rests on these being the best.
    """

    def __init__(
        self,
        problem: Problem,
        tariff: Tariff,
        resources: Sequence[Resource],
        offer: Callable[[Priced], object],
    ) -> None:
        self._problem, self._tariff, self._resources = problem, tariff, resources
        self._offer = offer
        # The cost of each schedule met, and how far it overdraws each resource.
        self._met: list[tuple[float, list[float]]] = []
        self._orders: list[list[int]] = []
        self._ceiling = 4.0

    def learn_from(self, priced: Priced) -> None:
        """Later rounds cut this schedule's order too."""
        self._meet(priced)
        self._orders = [*self._orders[1 - _MOST_ORDERS :], orders.order_of(schedule_of(priced))]

    def value(self, prices: Sequence[float]) -> float:
        """The bound that the prices would give, if no schedule beat those met so far."""
        return min(cost + sum(map(mul, prices, over)) for cost, over in self._met)

    def settle(self, work: Work) -> list[float]:
        tried = []
        for turn in range(_MOST_ROUNDS):
            prices = _most_promising(self._met, self._resources, self._ceiling)
            promised = self.value(prices)
            tried.append(prices)
            self._meet(self._cheapest_at(prices, turn % 2 == 1, work))
            if self.value(prices) >= promised * (1 - 1e-4):
                capped = _near(prices, self._resources, self._met[0][0], self._ceiling)
                if self._ceiling >= _HIGHEST_PRICE or not capped:
                    break
                self._ceiling = min(self._ceiling * 50, _HIGHEST_PRICE)
            if turn >= _FEWEST_ROUNDS and work.left <= 0:
                break
        return max(tried, key=self.value)

    def _cheapest_at(self, prices: Sequence[float], backwards: bool, work: Work) -> Priced:
        problem, tariff = self._problem, with_prices(self._tariff, self._resources, prices)
        cut = reduce(splice, (cut_order(problem, tariff, order, work) for order in self._orders))
        placement = orders.placement_of(problem, cut.steps)
        merged = orders.gathered(problem, placement, orders.order_of(cut.steps), backwards)
        cut = splice(cut, cut_order(problem, tariff, merged, work))
        work.spend(problem.unit_count * (10 + 2 * len(self._resources)) + 1000)
        return price(problem, cut.steps)

    def _meet(self, priced: Priced) -> None:
        self._offer(priced)
        over = overuse(self._problem, self._resources, priced)
        self._met.append((self._tariff.cost_of(self._problem, priced), over))


def _unit_price(resource: Resource, cost: float) -> float:
    return (cost or 1.0) / (resource.capacity or 1.0)


def _near(prices: list[float], resources: Sequence[Resource], cost: float, ceiling: float) -> bool:
    return any(
        each > 0.99 * ceiling * _unit_price(resource, cost)
        for each, resource in zip(prices, resources, strict=True)
    )


def _most_promising(
    met: Sequence[tuple[float, list[float]]], resources: Sequence[Resource], ceiling: float
) -> list[float]:
    """The prices at which the cheapest schedule met so far is dearest."""
    scale = met[0][0] or 1.0
    units = [_unit_price(resource, scale) for resource in resources]
    program = LinearProgram()
    # The slight cost keeps a price at zero when nothing is gained by it.
    columns = [program.column(1e-6, ceiling) for _ in resources]
    value = program.column(-1.0, 1e12)
    for cost, over in met:
        terms = {column: -over[column] * units[column] / scale for column in columns}
        program.at_most({**terms, value: 1.0}, cost / scale)
    _, values, _ = program.solve(Work(1e5))
    values = values or [0.0] * (value + 1)
    return [max(values[column], 0.0) * units[column] for column in columns]
