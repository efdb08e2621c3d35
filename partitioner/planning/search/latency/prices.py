"""Finds prices for the limits at which the cheapest schedule only just keeps them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul

from partitioner.planning.pricing import Priced, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search.latency import orders
from partitioner.planning.search.latency.chain import cut_order, splice
from partitioner.planning.search.latency.forest import forest_bound, main_path
from partitioner.planning.search.latency.linear_program import LinearProgram
from partitioner.planning.search.latency.resources import Resource, overuse, with_prices
from partitioner.planning.search.latency.tariff import Tariff
from partitioner.planning.search.latency.work import Work

# In multiples of the first guess.
_HIGHEST_PRICE = 1e5
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 60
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
        self._wide = 5 * len(main_path(problem, tariff)) < problem.unit_count
        # The cost of each schedule met, and how far it overdraws each resource.
        self._met: list[tuple[float, list[float]]] = []
        self._orders: list[list[int]] = []
        self._tried: list[list[float]] = []
        # How far a price may move from the best so far, as a factor.
        self._reach = 1.5

    def learn_from(self, priced: Priced) -> None:
        """Later rounds cut this schedule's order too."""
        self._meet(priced)
        self._orders = [*self._orders[1 - _MOST_ORDERS :], orders.order_of(schedule_of(priced))]

    def value(self, prices: Sequence[float]) -> float:
        """The bound that the prices would give, if no schedule beat those met so far."""
        return min(cost + sum(map(mul, prices, over)) for cost, over in self._met)

    def settle(self, work: Work) -> list[float]:
        if len(self._resources) > 1 and not self._tried:
            self._haggle(work.share(0.7))
        for turn in range(_MOST_ROUNDS):
            best = max(self._tried, key=self.value, default=None)
            box = self._box(best)
            prices = _most_promising(self._met, box)
            promised = self.value(prices)
            self._try(prices, work)
            if self.value(prices) >= promised * (1 - 1e-4):
                if not self._at_edge(prices, box):
                    break
                self._reach = min(self._reach * 4, _HIGHEST_PRICE)
            if turn >= 1 and len(self._tried) >= _FEWEST_ROUNDS and work.left <= 0:
                break
        return max(self._tried, key=self.value)

    def overshoot(self, prices: list[float], work: Work) -> None:
        """Raises the prices of what is overdrawn, ever faster, until a schedule keeps the limits.

        At the best prices a schedule is as likely to break a limit as to keep it.
        """
        rises, floors = [0.02] * len(prices), [guess / 100 for guess in self._guesses()]
        for turn in range(_MOST_ROUNDS // 3):
            overdrawn = [index for index, over in enumerate(self._met[-1][1]) if over > 0]
            if not overdrawn or (turn >= _FEWEST_ROUNDS and work.left <= 0):
                return
            prices = prices.copy()
            for index in overdrawn:
                prices[index] = max(prices[index], floors[index]) * (1 + rises[index])
                rises[index] *= 2.5
            self._try(prices, work)

    def _haggle(self, work: Work) -> None:
        """Each price rises while its resource is overdrawn, in steps that shrink as it turns.

        Cutting planes need about a round for each resource before they are of any use.
        """
        prices, factors = self._guesses(), [2.0] * len(self._resources)
        was_over: list[bool] = []
        for turn in range(_MOST_ROUNDS // 3):
            self._try(prices, work)
            is_over = [over > 0 for over in self._met[-1][1]]
            if turn >= _FEWEST_ROUNDS and work.left <= 0:
                return
            for index, before in enumerate(was_over):
                factors[index] = min(
                    factors[index] ** (1.2 if before == is_over[index] else 0.5), 8
                )
            prices = [
                each * factor if over else each / factor
                for each, factor, over in zip(prices, factors, is_over, strict=True)
            ]
            was_over = is_over

    def _guesses(self) -> list[float]:
        """One price for each kind of resource, which adds half to the first schedule's cost."""
        cost, overs = self._met[0]
        used: dict[str, float] = defaultdict(float)
        for resource, over in zip(self._resources, overs, strict=True):
            used[resource.kind] += resource.capacity + max(over, 0)
        return [(cost or 1.0) / 2 / (used[resource.kind] or 1.0) for resource in self._resources]

    def _box(self, best: Sequence[float] | None) -> list[tuple[float, float]]:
        """The range of each price: near the best so far, since the planes mislead further off."""
        guesses = self._guesses()
        if best is None or len(guesses) == 1:
            return [(0.0, min(4 * self._reach**2, _HIGHEST_PRICE) * guess) for guess in guesses]
        return [
            (
                each / self._reach if each > guess / 10 else 0.0,
                min(max(each, guess / 10) * self._reach, _HIGHEST_PRICE * guess),
            )
            for each, guess in zip(best, guesses, strict=True)
        ]

    def _at_edge(self, prices: Sequence[float], box: Sequence[tuple[float, float]]) -> bool:
        return self._reach < _HIGHEST_PRICE and any(
            each > 0.99 * high or each < 1.01 * low
            for each, (low, high) in zip(prices, box, strict=True)
        )

    def _try(self, prices: list[float], work: Work) -> None:
        problem, tariff = self._problem, with_prices(self._tariff, self._resources, prices)
        self._tried.append(prices)
        cut = reduce(splice, (cut_order(problem, tariff, order, work) for order in self._orders))
        guide = orders.order_of(cut.steps)
        # In a wide graph, few changes of placement fit an order that was made for another.
        if self._wide:
            placement = forest_bound(problem, tariff)[1]
            work.spend(6 * problem.unit_count)
        else:
            placement = orders.placement_of(problem, cut.steps)
        merged = orders.gathered(problem, placement, guide, len(self._tried) % 2 == 0)
        cut = splice(cut, cut_order(problem, tariff, merged, work))
        work.spend(problem.unit_count * (10 + len(self._resources)) + 1000)
        self._meet(price(problem, cut.steps))

    def _meet(self, priced: Priced) -> None:
        self._offer(priced)
        over = overuse(self._problem, self._resources, priced)
        self._met.append((self._tariff.cost_of(self._problem, priced), over))


def _most_promising(
    met: Sequence[tuple[float, list[float]]], box: Sequence[tuple[float, float]]
) -> list[float]:
    """The prices at which the cheapest schedule met so far is dearest."""
    scale, lows = met[0][0] or 1.0, [low for low, _ in box]
    spans = [high - low for low, high in box]
    # The value is shifted so that it cannot be negative.
    at_lows = [cost + sum(map(mul, lows, over)) for cost, over in met]
    program = LinearProgram()
    # The slight cost keeps a price down when nothing is gained by it.
    columns = [program.column(1e-6) for _ in box]
    value = program.column(-1.0, 1e12)
    for base, (_, over) in zip(at_lows, met, strict=True):
        terms = {column: -over[column] * spans[column] / scale for column in columns}
        program.at_most({**terms, value: 1.0}, (base - min(at_lows)) / scale)
    values = program.solve(Work(1e5))[1] or [0.0] * value
    return [lows[column] + max(values[column], 0.0) * spans[column] for column in columns]
