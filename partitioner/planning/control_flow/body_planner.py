"""Plans the bodies of each branch and loop alone, and keeps those that it pays to split."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import NoPlan
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan.options import PlanOptions, share_of
from partitioner.planning.control_flow.nested import Usage
from partitioner.planning.control_flow.scope import Scope, alone_on_host, host_is_limited
from partitioner.planning.pricing import Cost
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.solution import Solution, nested_cost, usage_of

# Solves one body, given what other plans have left of the devices' limits.
SolveBody = Callable[[Scope, PlanOptions, Sequence[DeviceTerms]], Solution]
# By unit, then attribute.
SplitBodies = dict[int, dict[str, Solution]]

_LEAST_SHARE_OF_EFFORT = 0.01


class BodyPlanner:
    def __init__(self, scope: Scope, problem: Problem, solve: SolveBody) -> None:
        self._scope, self._problem, self._solve = scope, problem, solve
        # By unit: the least that its nested plans can cost. Solving them raises these.
        self.nested_bounds: dict[int, Cost] = dict(scope.nested_bounds)
        self._size = _size(scope)
        self._done = 0.0

    def split(self, options: PlanOptions) -> SplitBodies:
        """The dearest units have the first call on the devices' limits."""
        scope, problem, objective = self._scope, self._problem, options.objective
        split: SplitBodies = {}
        taken, self._done = Usage(len(problem.devices)), 0.0
        for unit in sorted(
            scope.nested_bounds, key=lambda u: -alone_on_host(problem, u).under(objective)
        ):
            try:
                bodies = self._bodies_of(unit, options, taken)
            except NoPlan:
                continue
            usage = usage_of({unit: bodies}, len(problem.devices))
            if self._pays(unit, bodies, usage, objective):
                split[unit] = bodies
                taken.add(usage)
        return split

    def _bodies_of(self, unit: int, options: PlanOptions, taken: Usage) -> dict[str, Solution]:
        scopes, devices = self._scope.bodies[unit], list(self._problem.devices)
        usage, solved, bound = Usage(len(devices)), {}, 0.0
        usage.add(taken)
        for key in sorted(scopes, key=lambda key: -_host_time(scopes[key])):
            room = usage.room_left(devices)
            solved[key] = self._solve(scopes[key], self._options_for(scopes[key], options), room)
            usage.add(solved[key].usage)
            # With less room than the whole, a bound says nothing of other ways to share it.
            if room == devices:
                bound = max(bound, solved[key].lower_bound)
        raised = max(
            self.nested_bounds[unit].under(options.objective), self._scope.trips(unit) * bound
        )
        figure = "energy" if options.objective == "energy" else "time"
        self.nested_bounds[unit] = self.nested_bounds[unit]._replace(**{figure: raised})
        return {key: solved[key] for key in scopes}

    def _options_for(self, body: Scope, options: PlanOptions) -> PlanOptions:
        """A body gets its share of the effort, and of the progress bar."""
        share, start = _size(body) / self._size, self._done
        self._done += share
        return replace(
            options,
            pins=body.pins,
            effort=options.effort * max(share, _LEAST_SHARE_OF_EFFORT),
            progress=share_of(options.progress, min(start, 1), min(self._done, 1)),
        )

    def _pays(
        self, unit: int, bodies: Mapping[str, Solution], usage: Usage, objective: str
    ) -> bool:
        problem = self._problem
        if sum(usage.steps) == usage.steps[problem.host]:
            return False
        whole = (
            math.inf if host_is_limited(problem) else alone_on_host(problem, unit).under(objective)
        )
        return nested_cost(self._scope, unit, bodies).under(objective) < whole


def _size(scope: Scope) -> int:
    return 1 + sum(len(graph.operations) for graph in nested_graphs(scope.graph))


def _host_time(scope: Scope) -> float:
    return sum(row[scope.problem.host] for row in scope.problem.time)
