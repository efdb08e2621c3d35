"""Searches a graph with every branch and loop whole, then with the choice of nested plans too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from partitioner.errors import NoPlan
from partitioner.plan import Baseline
from partitioner.plan.options import PlanOptions, during, for_bodies
from partitioner.planning.control_flow.body_planner import BodyPlanner, SolveBody, SplitBodies
from partitioner.planning.control_flow.nested import (
    in_steps_of_their_own,
    with_cheaper_host,
    with_virtual_device,
    without_bodies,
)
from partitioner.planning.control_flow.scope import (
    Scope,
    alone_on_host,
    host_is_limited,
    host_overhead,
)
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import Cost, Priced, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.search.bounds import PARALLEL_OBJECTIVES, lower_bound
from partitioner.planning.search.dispatch import search
from partitioner.planning.solution import Solution, nested_cost, usage_of
from partitioner.planning.warm_start import Seed, seeded_schedule

# Of the progress bar: the first search's share, and in each later turn that of the bodies.
_WHOLE_SHARE, _BODIES_SHARE = 0.3, 0.6


class NestedSearch:
    def __init__(
        self,
        scope: Scope,
        problem: Problem,
        options: PlanOptions,
        seeds: Sequence[Seed],
        baselines: Mapping[str, Baseline],
        solve_body: SolveBody,
    ) -> None:
        self._scope, self._problem, self._options = scope, problem, options
        self._seeds, self._baselines = seeds, baselines
        self._bodies = BodyPlanner(scope, problem, solve_body)
        self._overlaps = options.objective in PARALLEL_OBJECTIVES

    def best(self, starts: Sequence[Priced]) -> Solution:
        options = self._options
        try:
            whole = self._all_whole(starts)
        except NoPlan as failure:
            found, whole_bound = list(self._with_splits(starts)), 0.0
            if not found:
                raise NoPlan(
                    f"with each If and Loop whole, {failure}. No plan that splits their bodies "
                    "within the limits was found either, but one may exist"
                ) from None
        else:
            found = [replace(whole, lower_bound=0.0), *self._with_splits([whole.priced])]
            whole_bound = whole.lower_bound
        if options.progress:
            options.progress(1.0)

        # Nested plans must gain more than rounding does.
        best = min(found, key=lambda each: each.cost * (1 + 1e-9 * bool(each.bodies)))
        bounds = [
            lower_bound(with_virtual_device(self._problem, self._bodies.nested_bounds), options),
            whole_bound - self._slack({}),
            *(each.lower_bound for each in found),
        ]
        return replace(best, lower_bound=max(bounds))

    def _all_whole(self, starts: Sequence[Priced]) -> Solution:
        scope, options = self._scope, self._options
        if scope.stranded:
            raise NoPlan(scope.stranded)
        outcome = search(self._problem, during(options, 0, _WHOLE_SHARE), starts)
        return Solution(scope, options, outcome.priced, outcome.lower_bound, self._baselines)

    def _with_splits(self, starts: Sequence[Priced]) -> Iterator[Solution]:
        turns = [for_bodies(self._options)]
        # Only faster bodies may meet a deadline.
        if self._options.deadline_us is not None:
            turns.append(replace(turns[0], objective="latency"))
        span = (1 - _WHOLE_SHARE) / len(turns)
        for turn, options in enumerate(turns):
            start, middle, end = (_WHOLE_SHARE + span * (turn + x) for x in (0, _BODIES_SHARE, 1))
            if bodies := self._bodies.split(during(options, start, middle)):
                yield from self._with_choice_of(bodies, starts, middle, end)

    def _with_choice_of(
        self,
        bodies: SplitBodies,
        starts: Sequence[Priced],
        start: float,
        end: float,
    ) -> Iterator[Solution]:
        middle = (start + end) / 2 if self._overlaps else end
        with suppress(NoPlan):
            yield self._with_bodies(bodies, starts, during(self._options, start, middle))
        # Only the search for latency knows that a step with nested plans has no launch.
        if self._overlaps:
            options = replace(during(self._options, middle, end), objective="latency")
            with suppress(NoPlan):
                yield replace(self._with_bodies(bodies, starts, options), lower_bound=0.0)

    def _with_bodies(
        self,
        bodies: SplitBodies,
        starts: Sequence[Priced],
        options: PlanOptions,
    ) -> Solution:
        host, virtual = self._problem.host, len(self._problem.devices)
        costs = {unit: nested_cost(self._scope, unit, each) for unit, each in bodies.items()}
        room = usage_of(bodies, virtual).room_left(self._problem.devices)
        problem = self._problem.with_costs(devices=room)
        overlaps = options.objective in PARALLEL_OBJECTIVES
        searched = (with_cheaper_host if overlaps else with_virtual_device)(problem, costs)
        # The device on which the search is shown a unit with its bodies split.
        splits_on = host if overlaps else virtual
        if not all(min(row) < math.inf for row in searched.time):
            raise NoPlan(self._scope.stranded)
        schedules = [schedule_of(start) for start in starts]
        for seed in [*self._seeds, []]:
            schedules.append(seeded_schedule(searched, seed, splits_on))
        outcome = search(searched, options, [price(searched, schedule) for schedule in schedules])
        chosen = {
            unit: costs[unit]
            for step in outcome.priced.steps
            for unit in step.units
            if unit in costs
            and step.device == splits_on
            and searched.time[unit][step.device] == costs[unit].time
        }
        steps = in_steps_of_their_own(schedule_of(outcome.priced), chosen, host)
        priced = price(problem, steps, chosen)
        if reason := self._broken_limit(problem, priced, chosen):
            raise NoPlan(reason)
        had_all_room = room == list(self._problem.devices)
        bound = outcome.lower_bound - self._slack(costs) if had_all_room else 0.0
        used = {unit: bodies[unit] for unit in chosen}
        return Solution(self._scope, self._options, priced, bound, self._baselines, used)

    def _broken_limit(
        self, problem: Problem, priced: Priced, chosen: Mapping[int, Cost]
    ) -> str | None:
        """A step with nested plans takes nothing of the host's limits beyond what those take."""
        devices = list(problem.devices)
        if (most := devices[problem.host].max_steps) is not None:
            devices[problem.host] = replace(devices[problem.host], max_steps=most + len(chosen))
        lighter = replace(without_bodies(problem, chosen), devices=devices)
        return broken_limit(lighter, priced, self._options)

    def _slack(self, costs: Mapping[int, Cost]) -> float:
        """The most by which any plan can beat the same steps in the problem that was searched."""
        problem, objective = self._problem, self._options.objective
        # Cheaper nested plans could then allow steps that the searched problem rules out.
        if self._options.deadline_us is not None or host_is_limited(problem):
            return math.inf
        slack = 0.0
        for unit, bound in self._bodies.nested_bounds.items():
            searched = alone_on_host(problem, unit).under(objective)
            if unit in costs:
                overhead = host_overhead(problem, unit) if self._overlaps else 0.0
                searched = costs[unit].under(objective) + overhead
            slack += max(0.0, searched - bound.under(objective))
        return slack
