"""`compare`: strategies and systems side by side, and the latency/energy frontier."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Unpack, cast

from partitioner.analysis.findings import Comparison, ComparisonRow, FrontierPoint
from partitioner.collector import collecting_rarely
from partitioner.driver import System
from partitioner.errors import InvalidInput, NoPlan
from partitioner.formats import Shapes
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph
from partitioner.graph.rewriting import Names, nested_operations
from partitioner.plan import Plan
from partitioner.plan.options import STRATEGIES, PlanKeywords, PlanOptions, Progress, share_of
from partitioner.plan.verifier import verify_origin
from partitioner.planning.baselines import baselines_of
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.planner import as_compiled, knowing_step_refusals, solve
from partitioner.planning.pricing import price
from partitioner.planning.solution import Solution, schedule_in

FRONTIER_POINTS = 7
MAX_FRONTIER_POINTS = 100
_ALIKE = 0.002


def compare(
    model: Graph,
    system: System | Sequence[System],
    plan: Plan | None = None,
    *,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    strategies: Sequence[str] = STRATEGIES,
    frontier: int = FRONTIER_POINTS,
    limits: ModelLimits = DEFAULT_LIMITS,
    **options: Unpack[PlanKeywords],
) -> Comparison:
    """Plan the model on each system under each strategy.

    A `plan` lends its shapes, hints and options, where these are not given. `frontier` is the most
    plans to try for each system's frontier; 0 leaves it out.
    """
    systems = [system] if isinstance(system, System) else list(system)
    strategies = [options["strategy"]] if "strategy" in options else list(dict.fromkeys(strategies))
    if not systems or not strategies:
        raise InvalidInput("a comparison needs at least one system and one strategy")
    if frontier == 1 or not 0 <= frontier <= MAX_FRONTIER_POINTS:
        raise InvalidInput(f"a frontier takes 2 to {MAX_FRONTIER_POINTS} plans, or 0: {frontier}")
    if plan is not None:
        verify_origin(plan, model)
        options = cast(PlanKeywords, vars(plan.planned_with) | options)
        shapes = {**plan.model.shapes, **(shapes or {})}
        hints = {**plan.model.hints, **(hints or {})}
    for strategy in strategies:
        PlanOptions(strategy)
    context = PlanningContext.new(model, systems[0], shapes, hints, limits, **options)
    return compare_in(context, systems, plan, strategies, frontier)


@collecting_rarely()
def compare_in(
    context: PlanningContext,
    systems: Sequence[System],
    plan: Plan | None,
    strategies: Sequence[str],
    frontier: int = FRONTIER_POINTS,
) -> Comparison:
    graph, checked = context.graph, context.options
    labels, simulated = Names(), {}
    rows: list[ComparisonRow] = []
    points: list[FrontierPoint] = []
    for index, each in enumerate(systems):
        label = labels.claim(each.name)
        simulated[label] = each.simulated
        progress = share_of(checked.progress, index / len(systems), (index + 1) / len(systems))
        try:
            _check_pins(graph, each, checked, systems)
            scope = build_scope(knowing_step_refusals(replace(context, system=each)))
            plans = _SystemPlans(label, scope, checked, progress, frontier + 1)
            if plan is not None:
                plans.reuse(plan)
        except NoPlan as error:
            rows += [_infeasible(label, strategy, str(error)) for strategy in strategies]
            continue
        rows += map(plans.row, strategies)
        points += plans.frontier(frontier) if frontier else []
    if checked.progress:
        checked.progress(1.0)
    least = min((row.cost for row in rows if row.cost is not None), default=0.0)
    return Comparison(
        model=context.model.name,
        objective=checked.objective,
        simulated=simulated,
        rows=[
            row.model_copy(update={"relative": row.cost / least}) if row.cost and least else row
            for row in rows
        ],
        frontier=points,
        assumptions=list(graph.assumptions),
    )


def _check_pins(
    graph: Graph, system: System, options: PlanOptions, systems: Sequence[System]
) -> None:
    """A pin to a device that only some systems have rules the others out, and is no mistake."""
    pins = {op.name: op.pin for op in nested_operations(graph) if op.pin}
    elsewhere = {name for each in systems for name in each.device_names} - {*system.device_names}
    for name, device in (pins | dict(options.pins)).items():
        if device in elsewhere:
            raise NoPlan(f"operation {name!r} is pinned to {device}, which this system lacks")


def _infeasible(system: str, strategy: str, reason: str | None) -> ComparisonRow:
    return ComparisonRow(system=system, strategy=strategy, feasible=False, reason=reason)


class _SystemPlans:
    """One model on one system."""

    def __init__(
        self, label: str, scope: Scope, options: PlanOptions, progress: Progress | None, most: int
    ) -> None:
        self._label, self._scope, self._progress, self._most = label, scope, progress, most
        self._options = replace(options, strategy="search", progress=None)
        self._schedules, self._baselines = baselines_of(scope.problem, options, scope.stranded)
        self._searched: dict[tuple[str, float | None], Solution] = {}

    def reuse(self, plan: Plan) -> None:
        """Planning is deterministic, so a search with the same inputs need not be made again."""
        context, options = self._scope.context, self._options
        graph, system = context.graph, context.system
        asked = graph.input_shapes
        is_same = (
            (plan.planned_with, plan.system.sha256) == (options, system.sha256)
            and plan.model.shapes
            == {name: None if s is None else list(s) for name, s in asked.items()}
            and {name: tuple(hint) for name, hint in plan.model.hints.items()} == graph.hints
            and not (plan.costs or plan.compiler or plan.together or plan.state)
            and not system.measurements
            and all(step.bodies is None for step in plan.steps)
            and plan.placement.keys() == graph.by_name.keys()
        )
        if is_same:
            priced = price(self._scope.problem, schedule_in(plan, self._scope.problem))
            if math.isclose(priced.cost(options.objective), plan.cost):
                found = Solution(self._scope, options, priced, plan.lower_bound, self._baselines)
                self._searched[options.objective, options.deadline_us] = found

    def row(self, strategy: str) -> ComparisonRow:
        options = self._options
        try:
            if strategy == "search":
                solution = self._search(options.objective, options.deadline_us)
            elif self._baselines[strategy].feasible:
                its_options, priced = replace(options, strategy=strategy), self._schedules[strategy]
                solution = as_compiled(
                    Solution(self._scope, its_options, priced, 0.0, self._baselines)
                )
            else:
                return _infeasible(self._label, strategy, self._baselines[strategy].reason)
        except NoPlan as error:
            return _infeasible(self._label, strategy, str(error))
        placed: Counter[str] = Counter()
        for step in solution.seed_steps():
            placed[step.device] += len(step.operations)
        return ComparisonRow(
            system=self._label,
            strategy=strategy,
            feasible=True,
            cost=solution.cost,
            estimate=solution.priced.estimate,
            steps=sum(solution.usage.steps),
            operations={
                t.name: placed[t.name] for t in self._scope.problem.devices if placed[t.name]
            },
            lower_bound=min(solution.lower_bound, solution.cost) if strategy == "search" else None,
        )

    def frontier(self, most: int) -> list[FrontierPoint]:
        """The two ends, then the least energy within a deadline that halves the widest gap."""
        points = [*self._point("latency", None), *self._point("energy", None)]
        # Between ends that take nearly the same energy there is nothing to trade.
        trades = len(points) == 2 and points[1].energy < (1 - _ALIKE) * points[0].energy
        gaps = [(points[0].latency_us, points[1].latency_us)] if trades else []
        for _ in range(most - 2):
            gaps = [(low, high) for low, high in gaps if high - low > max(_ALIKE * high, 0.2)]
            if not gaps:
                break
            low, high = max(gaps, key=lambda gap: gap[1] - gap[0])
            deadline = round((low + high) / 2, 1)
            found = list(self._point("energy", deadline))
            points += found
            gaps.remove((low, high))
            gaps += [(low, point.latency_us) for point in found] + [(deadline, high)]
        frontier, least = [], math.inf
        for point in sorted(points, key=lambda point: (point.latency_us, point.energy)):
            if point.energy < least * (1 - 1e-9):
                frontier.append(point)
                least = point.energy
        return frontier

    def _point(self, objective: str, deadline_us: float | None) -> Iterator[FrontierPoint]:
        with suppress(NoPlan):
            solution = self._search(objective, deadline_us)
            yield FrontierPoint(
                system=self._label,
                latency_us=solution.priced.latency_us,
                energy=solution.priced.energy,
                steps=sum(solution.usage.steps),
                objective=objective,
                deadline_us=deadline_us,
            )

    def _search(self, objective: str, deadline_us: float | None) -> Solution:
        if (objective, deadline_us) not in self._searched:
            done = len(self._searched)
            progress = share_of(self._progress, done / self._most, (done + 1) / self._most)
            options = replace(
                self._options, objective=objective, deadline_us=deadline_us, progress=progress
            )
            self._searched[objective, deadline_us] = as_compiled(solve(self._scope, options))
        return self._searched[objective, deadline_us]
