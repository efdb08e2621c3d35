"""Judges each other device for a unit: it refuses, would break a limit, or costs so much."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from partitioner.analysis.enclosing_plans import EnclosingPlans
from partitioner.analysis.findings import Alternative, Rule, Verdict
from partitioner.analysis.move_limits import MoveLimits
from partitioner.analysis.moves import Move, Moves
from partitioner.plan.options import figure_of
from partitioner.planning.pricing import Priced, price
from partitioner.planning.search.dispatch import best_schedule
from partitioner.planning.solution import Solution

# A makespan or a pool needs the whole plan worked out again. This many units take about a second.
_UNITS_TO_PRICE_AGAIN = 400_000
# Up to this size, a move that breaks a limit is tried again with all the steps formed anew.
_MOST_UNITS_TO_REGROUP = 32
_REGROUPING_EFFORT = 0.01


def amount(value: float, objective: str) -> str:
    size = abs(value)
    digits = f"{size:,.0f}" if size >= 100 else f"{size:.1f}" if size >= 1 else f"{size:.2g}"
    return f"{digits} {'units' if objective == 'energy' else 'µs'}"


class Alternatives:
    def __init__(self, solution: Solution, around: EnclosingPlans) -> None:
        self._solution, self._around = solution, around
        self._problem, self._options = solution.scope.problem, solution.options
        self._moves = Moves(self._problem, solution.priced, solution.bodies)
        self._limits = MoveLimits(solution, around)
        self._units_left = _UNITS_TO_PRICE_AGAIN
        self._loads = [0.0] * len(self._problem.devices)
        for step in solution.priced.steps:
            self._loads[step.device] += step.time_us

    def alternatives(self, units: Iterable[int]) -> Mapping[int, list[Alternative]]:
        found: dict[int, dict[int, Alternative]] = {}
        moves = []
        for unit in units:
            found[unit] = {}
            for device, terms in enumerate(self._problem.devices):
                if device == self._device_of(unit) and unit not in self._solution.bodies:
                    continue
                if rules := self._rules(unit, device):
                    found[unit][device] = _refused(terms.name, rules, self._core(unit))
                else:
                    moves.append(sorted(self._moves.of(unit, device), key=self._sort_key))
        # The most promising have the first call on the work of pricing again.
        for ways in sorted(moves, key=lambda ways: self._compute(ways[0], False) + _hop(ways[0])):
            found[ways[0].unit][ways[0].device] = self._judged(ways)
        return {unit: [each[device] for device in sorted(each)] for unit, each in found.items()}

    def _device_of(self, unit: int) -> int:
        return self._solution.priced.steps[self._moves.step_of[unit]].device

    def _core(self, unit: int) -> str:
        first = self._solution.scope.operation(unit)
        return first.group.name if first.group else first.name

    def _rules(self, unit: int, device: int) -> list[Rule]:
        refused, core = self._solution.scope.refusals[device], self._core(unit)
        return [
            Rule(rule=each.rule, reason=each.reason, subject=each.subject, operation=name)
            for name in sorted(self._problem.members[unit], key=lambda name: name != core)
            for each in sorted(refused.get(name, ()), key=lambda each: each.rule != "pin")
        ]

    def _present(self, unit: int, energy: bool) -> float:
        if (nested := self._solution.nested_costs.get(unit)) is not None:
            return nested.energy if energy else nested.time
        return (self._problem.energy if energy else self._problem.time)[unit][self._device_of(unit)]

    def _compute(self, move: Move, energy: bool) -> float:
        costs = self._problem.energy if energy else self._problem.time
        return costs[move.unit][move.device] - self._present(move.unit, energy)

    def _sort_key(self, move: Move) -> tuple[bool, float, float]:
        period = self._period_change(move) if self._options.objective == "throughput" else 0.0
        return self._broken_limit(move) is not None, period, _hop(move)

    def _period_change(self, move: Move) -> float:
        loads = list(self._loads)
        loads[self._device_of(move.unit)] += move.source_us - self._present(move.unit, False)
        loads[move.device] += move.target_us + self._problem.time[move.unit][move.device]
        return max(loads) - max(self._loads)

    def _broken_limit(self, move: Move) -> str | None:
        """Apart from those that need the plan priced again."""
        added_steps = Counter({move.device: move.target_steps})
        if bodies := self._solution.bodies.get(move.unit):
            for body in bodies.values():
                added_steps.subtract(dict(enumerate(body.usage.steps)))
        else:
            added_steps[self._device_of(move.unit)] += move.source_steps
        return (
            self._limits.steps(added_steps)
            or self._limits.memory(move.unit, move.device)
            or self._limits.deadline(self._compute(move, False) + _hop(move))
            or self._around.broken_limit
        )

    def _priced_again(self, move: Move) -> Priced | None:
        if self._units_left <= 0:
            return None
        self._units_left -= self._problem.unit_count
        nested = {u: cost for u, cost in self._solution.nested_costs.items() if u != move.unit}
        return price(self._problem, self._moves.schedule(move), nested)

    def _judged(self, ways: Sequence[Move]) -> Alternative:
        """By the best of the ways to make one move that keeps every limit, if any does."""
        limits = []
        for move in ways:
            limit = self._broken_limit(move)
            if limit is None and (self._limits.pool_can_break or self._limits.capacity_can_break):
                if (priced := self._priced_again(move)) is None:
                    return self._alternative(move, None, _hop(move), None)
                limit = self._broken_when_priced(move, priced)
            if limit is None:
                return self._alternative(move, self._change(move), _hop(move), None)
            limits.append(limit)
        move, before = ways[0], self._solution.priced
        if (after := self._regrouped(move)) is None:
            return self._alternative(move, self._change(move), _hop(move), limits[0])
        hop = after.latency_us - before.latency_us - self._compute(move, False)
        change = after.cost(self._options.objective) - self._solution.cost
        return self._alternative(move, change, hop, None)

    def _broken_when_priced(self, move: Move, priced: Priced) -> str | None:
        limit = self._limits.capacity(move.unit, self._device_of(move.unit), move.device, priced)
        if limit is None and self._limits.pool_can_break:
            limit, work = self._limits.pool(priced)
            self._units_left -= work
        return limit

    def _regrouped(self, move: Move) -> Priced | None:
        """The best steps within the limits for the devices that the units have after the move."""
        problem = self._problem
        if (
            problem.unit_count > _MOST_UNITS_TO_REGROUP
            or self._around.in_body
            or self._around.is_shared
            or self._solution.bodies.keys() - {move.unit}
            or self._limits.memory(move.unit, move.device)
        ):
            return None
        placement = [self._device_of(unit) for unit in range(problem.unit_count)]
        placement[move.unit] = move.device

        def pinned(costs: Sequence[tuple[float, ...]]) -> list[tuple[float, ...]]:
            return [
                tuple(cost if device == pin else math.inf for device, cost in enumerate(row))
                for row, pin in zip(costs, placement, strict=True)
            ]

        fixed = problem.with_costs(time=pinned(problem.time), energy=pinned(problem.energy))
        return best_schedule(fixed, replace(self._options, effort=_REGROUPING_EFFORT))[0]

    def _change(self, move: Move) -> float | None:
        objective = self._options.objective
        if objective == "throughput":
            return self._period_change(move)
        if objective == "makespan":
            priced = self._priced_again(move)
            return priced.makespan_us - self._solution.priced.makespan_us if priced else None
        return self._compute(move, objective == "energy") + _hop(move)

    def _alternative(
        self, move: Move, change: float | None, hop: float, limit: str | None
    ) -> Alternative:
        if change is not None and abs(change) <= 1e-9 * self._solution.cost:
            change = 0.0
        compute = self._compute(move, self._options.objective == "energy")
        verdict, reason = self._in_words(change, compute, hop, limit)
        device = self._problem.devices[move.device].name
        return Alternative(
            device=device, verdict=verdict, reason=reason, change=change, compute=compute, hop=hop
        )

    def _in_words(
        self, change: float | None, compute: float, hop: float, limit: str | None
    ) -> tuple[Verdict, str]:
        objective = self._options.objective
        figure = figure_of(objective)
        parts = ", ".join(
            f"{what} {'−' if value < 0 else '+'}{amount(value, objective)}"
            for what, value in (("compute", compute), ("hop", hop))
        )
        if change is None:
            verdict: Verdict = "not_timed"
            outcome = f"{parts}; explain this operation alone for the effect on the {figure}"
            outcome += " and the pool" * self._limits.pool_can_break
            outcome += " and the capacity" * self._limits.capacity_can_break
        elif change:
            verdict, verb = ("costlier", "add") if change > 0 else ("cheaper", "save")
            outcome = f"would {verb} {amount(change, objective)} of {figure}"
            outcome += f"{' each time the body runs' * self._around.in_body} ({parts})"
        else:
            verdict, outcome = "equal", f"would leave the {figure} as it is ({parts})"
        return ("over_limit", f"{limit}; otherwise {outcome}") if limit else (verdict, outcome)


def _hop(move: Move) -> float:
    return move.source_us + move.target_us


def _refused(device: str, rules: list[Rule], core: str) -> Alternative:
    first = rules[0]
    member = f" ({first.operation!r}, of its group)" if first.operation != core else ""
    return Alternative(
        device=device, verdict="refused", reason=first.reason + member, refusals=rules
    )
