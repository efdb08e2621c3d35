"""Plans one model again under each change, and keeps the comparison fair."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from partitioner.analysis.candidates import needs, scopes_within
from partitioner.analysis.changes import Change, Waiver, with_change
from partitioner.analysis.findings import Gain, UnchangedCost
from partitioner.errors import UserError
from partitioner.plan import Plan
from partitioner.plan.options import MAX_EFFORT, Progress
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.planner import solve
from partitioner.planning.search.bounds import PARALLEL_OBJECTIVES
from partitioner.planning.solution import Solution

# From so many units, a search first gets a part of its effort that shrinks with the model's size.
_LARGE_MODEL, _UNITS_SEARCHED_FULLY = 1000, 500
# It gets the whole if its bound leaves room for this much more gain.
_ROOM_WORTH_SEARCHING = 0.03


class WhatIf:
    """Every search starts from the best plan known without the change.

    What a search finds with a change is offered back to the search without it, so that an
    improvement which needed no change is never credited to one.
    """

    def __init__(self, label: str, given: Solution, plan: Plan) -> None:
        """`given` is the stored plan, priced afresh."""
        self._label, self._context = label, given.scope.context
        self._devices = self._context.system.device_names
        self.given = self.unchanged = given
        self._options = replace(self.given.options, strategy="search")
        # A search's own result and bound hold for as long as the costs are what they were.
        is_current = (
            plan.strategy == "search" and math.isclose(given.cost, plan.cost) and not plan.compiler
        )
        self.searched_with = plan.options.effort if is_current else 0.0
        self._bound = plan.lower_bound if is_current else 0.0
        self.results: dict[Change, Solution] = {}
        scopes = list(scopes_within(self.given.scope))
        self.size = sum(scope.problem.unit_count for scope in scopes)
        # By device, then the name of a unit's first operation: what it needs waived.
        self._needs = {
            name: {
                scope.problem.members[unit][0]: waivers
                for scope in scopes
                for unit, waivers in needs(scope, device).items()
            }
            for device, name in enumerate(self._devices)
        }
        self._times = {
            names[0]: min(min(row), self.given.priced.latency_us)
            for scope in scopes
            for names, row in zip(scope.problem.members, scope.problem.time, strict=True)
        }
        # Called as the searches work, so that a caller can cancel.
        self.heartbeat: Progress | None = None

    @property
    def is_proven(self) -> bool:
        return self.unchanged.cost <= self._bound * (1 + 1e-9)

    @property
    def is_additive(self) -> bool:
        """Otherwise steps overlap, bounds are loose, and a short search misses much."""
        return self._options.objective not in PARALLEL_OBJECTIVES

    def improve_unchanged(self, starts: Iterable[Solution], effort: float) -> None:
        if not self.is_proven:
            found = self._solve(self.given.scope, {}, starts, effort)
            self._bound = max(self._bound, found.lower_bound)
            self.unchanged = min(self.unchanged, found, key=lambda each: each.cost)

    def concerns(self, change: Change) -> bool:
        waiting = self._needs[change.device].values() if change.device else ()
        return not change.waivers or any(waivers <= change.waivers for waivers in waiting)

    def attempt(self, change: Change, effort: float) -> None:
        """Plan with the change, from the best plans known for it and for its parts."""
        if not self.concerns(change):
            return
        related = [
            result
            for other, result in self.results.items()
            if change.waivers and other.device == change.device and other.waivers & change.waivers
        ]
        starts = sorted(related, key=lambda each: each.cost)[:2]
        earlier = self.results.get(change)
        starts = [self.unchanged, *starts, *([earlier] if earlier else [])]
        try:
            scope = earlier.scope if earlier else self._scope(change)
            found = self._solve(scope, change.options, starts, effort)
        except UserError:  # such as assumed shapes that the model cannot really take
            return
        self.results[change] = min(found, earlier or found, key=lambda each: each.cost)

    def waivers_used(self, change: Change) -> dict[Waiver, float]:
        """Those that the plan with the change relies on, each with the share of work that does."""
        used: dict[Waiver, float] = defaultdict(float)
        if change.device is None or not self.gain(change).gain:
            return used
        waiting, total = self._needs[change.device], self.unchanged.priced.latency_us or 1.0
        for step in self.results[change].seed_steps():
            for name in step.operations if step.device == change.device else ():
                for waiver in waiting.get(name, ()):
                    used[waiver] += self._times[name] / total
        return used

    def unchanged_cost(self) -> UnchangedCost:
        return UnchangedCost(
            model=self._label,
            objective=self._options.objective,
            strategy=self.given.options.strategy,
            plan_cost=self.given.cost,
            cost=self.unchanged.cost,
            lower_bound=min(self._bound, self.unchanged.cost),
        )

    def gain(self, change: Change) -> Gain:
        before = self.unchanged.cost
        result = self.results.get(change, self.unchanged)
        if result.cost >= before * (1 - 1e-9):
            result = self.unchanged
        return Gain(
            model=self._label,
            cost=result.cost,
            gain=1 - result.cost / before if before else 0.0,
            proven_gain=max(0.0, 1 - result.cost / min(self._bound, before))
            if self._bound
            else 0.0,
            steps=sum(result.usage.steps),
        )

    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        """The inputs that are not static, at the shapes that the estimates assume for them."""
        graph = self.given.scope.graph
        return {
            operand.name: operand.estimated_shape
            for operand in map(graph.operands.__getitem__, graph.inputs)
            if operand.kind == "tensor" and operand.static_shape is None
        }

    def _scope(self, change: Change) -> Scope:
        context, graph = self._context, self._context.graph
        if change.kind == "shapes" and (fixed := self.fixed_shapes()):
            shapes = {name: graph.operands[name].shape for name in graph.inputs} | fixed
            hints = {name: shape for name, shape in graph.hints.items() if name not in fixed}
            context = context.at_shapes(shapes, hints)
        return build_scope(with_change(context, change), like=self.given.scope)

    def _solve(
        self, scope: Scope, changed: Mapping[str, object], starts: Iterable[Solution], effort: float
    ) -> Solution:
        distinct = {id(start.priced): start for start in starts}.values()
        seeds = [list(start.seed_steps()) for start in distinct]

        def search(share: float) -> Solution:
            fields = {**changed, "effort": min(share * effort, MAX_EFFORT)}
            options = replace(self._options, progress=self.heartbeat, **fields)  # type: ignore[arg-type]
            return solve(scope, options, seeds, with_baselines=False)

        if self.size >= _LARGE_MODEL and self.is_additive:
            quick = search(_UNITS_SEARCHED_FULLY / self.size)
            if quick.cost - quick.lower_bound <= _ROOM_WORTH_SEARCHING * self.unchanged.cost:
                return quick
            seeds.append(list(quick.seed_steps()))
        return search(1.0)
