"""Judges each other device for a unit: it refuses, would break a limit, or costs so much."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from partitioner.planning.cost import Priced
from partitioner.planning.explaining.moves import Move, Moves
from partitioner.planning.explaining.records import Alternative, Rule, Verdict
from partitioner.planning.limits import pool_of
from partitioner.planning.nested import Usage, price_nested
from partitioner.planning.options import figure_of
from partitioner.planning.solving import Solution

# A makespan or a pool needs the whole plan worked out again. This many units take about a second.
_UNITS_TO_PRICE_AGAIN = 400_000
_UNITS_FOR_A_POOL = 20_000


def amount(value: float, objective: str) -> str:
    size = abs(value)
    digits = f"{size:,.0f}" if size >= 100 else f"{size:.1f}" if size >= 1 else f"{size:.2g}"
    return f"{digits} {'units' if objective == 'energy' else 'µs'}"


class Judge:
    """`usage` is what the outermost plan, with all within it, takes of the devices' limits."""

    def __init__(self, solution: Solution, usage: Usage, in_body: bool) -> None:
        self._solution, self._usage = solution, usage
        self._problem, self._options = solution.scope.problem, solution.options
        self._moves = Moves(self._problem, solution.priced, solution.bodies)
        self._each_run = " each time the body runs" if in_body else ""
        self._units_left = _UNITS_TO_PRICE_AGAIN
        self._held = [usage.held_bytes(device) for device in range(len(self._problem.devices))]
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
                    moves.append(min(self._moves.of(unit, device), key=self._merit))
        # The most promising have the first call on the work of pricing again.
        for move in sorted(moves, key=lambda move: self._compute(move, False) + _hop(move)):
            found[move.unit][move.device] = self._judged(move)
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

    def _merit(self, move: Move) -> tuple[bool, float, float]:
        period = self._period_change(move) if self._options.objective == "throughput" else 0.0
        return self._broken_limit(move) is not None, period, _hop(move)

    def _period_change(self, move: Move) -> float:
        loads = list(self._loads)
        loads[self._device_of(move.unit)] += move.source_us - self._present(move.unit, False)
        loads[move.device] += move.target_us + self._problem.time[move.unit][move.device]
        return max(loads) - max(self._loads)

    @cached_property
    def _constant_names(self) -> list[str]:
        return [name for name, o in self._solution.scope.graph.operands.items() if o.constant]

    def _broken_limit(self, move: Move) -> str | None:
        problem, usage = self._problem, self._usage
        added_steps = {
            self._device_of(move.unit): move.source_steps,
            move.device: move.target_steps,
        }
        if bodies := self._solution.bodies.get(move.unit):
            freed = sum(body.usage.steps[move.device] for body in bodies.values())
            added_steps = {move.device: move.target_steps - freed}
        for device, added in added_steps.items():
            terms, steps = problem.devices[device], usage.steps[device] + added
            if terms.max_steps is not None and steps > terms.max_steps:
                return (
                    f"{terms.name} would run {steps} steps, over its max_steps of {terms.max_steps}"
                )
        terms = problem.devices[move.device]
        if terms.memory_bytes is not None:
            held = self._held[move.device] + sum(
                problem.weight_bytes[weight]
                for weight in problem.weights[move.unit]
                if self._constant_names[weight] not in usage.constants[move.device]
            )
            if held > terms.memory_bytes:
                return (
                    f"{terms.name} would hold {held:,} bytes of constants, "
                    f"over its memory_bytes of {terms.memory_bytes:,}"
                )
        if (deadline := self._options.deadline_us) is not None:
            latency = self._solution.priced.latency_us + self._compute(move, False) + _hop(move)
            if latency > deadline * (1 + 1e-9):
                return f"the plan would take {latency:,.1f} µs, over the deadline of {deadline:,g}"
        return None

    def _priced_again(self, move: Move, extra_units: int = 0) -> Priced | None:
        if self._units_left <= 0:
            return None
        self._units_left -= self._problem.unit_count + extra_units
        nested = {u: cost for u, cost in self._solution.nested_costs.items() if u != move.unit}
        return price_nested(self._problem, self._moves.schedule(move), nested)

    def _judged(self, move: Move) -> Alternative:
        objective, pool_limit = self._options.objective, self._options.pool_limit
        compute, hop = self._compute(move, objective == "energy"), _hop(move)
        change: float | None = compute + hop
        if objective == "throughput":
            change = self._period_change(move)
        elif objective == "makespan":
            priced = self._priced_again(move)
            change = priced.makespan_us - self._solution.priced.makespan_us if priced else None
        if change is not None and abs(change) <= 1e-9 * self._solution.cost:
            change = 0.0
        limit = self._broken_limit(move)
        if limit is None and pool_limit is not None and change is not None and change <= 0:
            if (priced := self._priced_again(move, _UNITS_FOR_A_POOL)) is None:
                change = None
            elif (size := pool_of(self._problem, priced, objective).size) > pool_limit:
                limit = f"the pool would take {size:,} bytes, over its limit of {pool_limit:,}"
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
        elif change:
            verdict, verb = ("costlier", "add") if change > 0 else ("cheaper", "save")
            outcome = f"would {verb} {amount(change, objective)} of {figure}"
            outcome += f"{self._each_run} ({parts})"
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
