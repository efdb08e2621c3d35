"""Finds the steps of a graph, and of those bodies that it pays to split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from partitioner.errors import NoPlan
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Baseline
from partitioner.plan.options import BASELINES, PlanOptions, Progress, during, share_of
from partitioner.planning.assemble import estimate_of
from partitioner.planning.baselines import baseline_steps
from partitioner.planning.control_flow.nested import (
    Usage,
    in_steps_of_their_own,
    with_cheaper_host,
    with_controller,
)
from partitioner.planning.control_flow.scope import (
    Scope,
    alone_on_host,
    host_is_limited,
    host_overhead,
)
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import Cost, Priced, price, schedule_of
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.search.bounds import PARALLEL_OBJECTIVES, lower_bound
from partitioner.planning.search.dispatch import search
from partitioner.planning.warm_start import Seed, SeedStep, seeded_schedule

_LEAST_SHARE_OF_EFFORT = 0.01


@dataclass(frozen=True)
class Solution:
    """A plan before its pool is laid out and its names are written."""

    scope: Scope
    options: PlanOptions
    priced: Priced
    lower_bound: float
    baselines: Mapping[str, Baseline]
    # By unit, then attribute.
    bodies: Mapping[int, Mapping[str, Solution]] = field(default_factory=dict)

    @property
    def cost(self) -> float:
        return self.priced.cost(self.options.objective)

    @cached_property
    def nested_costs(self) -> Mapping[int, Cost]:
        return {unit: nested_cost(self.scope, unit, each) for unit, each in self.bodies.items()}

    @cached_property
    def usage(self) -> Usage:
        graph, problem = self.scope.graph, self.scope.problem
        usage = _usage_of(self.bodies, len(problem.devices))
        constants = [operand for operand in graph.operands.values() if operand.constant]
        for step in self.priced.steps:
            if step.units[0] not in self.bodies:
                usage.steps[step.device] += 1
                for weight in (w for unit in step.units for w in problem.weights[unit]):
                    size = problem.weight_bytes[weight]
                    usage.constants[step.device][constants[weight].name] = size
        return usage

    def seed_steps(self) -> Iterator[SeedStep]:
        problem = self.scope.problem
        for step in self.priced.steps:
            bodies = self.bodies.get(step.units[0], {})
            names = [name for unit in step.units for name in problem.members[unit]]
            yield SeedStep(problem.devices[step.device].name, names, bool(bodies))
            for body in bodies.values():
                yield from body.seed_steps()


def solve(
    scope: Scope,
    options: PlanOptions,
    seeds: Sequence[Seed] = (),
    room: Sequence[DeviceTerms] | None = None,
) -> Solution:
    """The search also starts from `seeds`. `room` is what other plans left of the limits."""
    problem = scope.problem if room is None else replace(scope.problem, devices=room)
    schedules, baselines = baselines_of(problem, options, scope.stranded)
    if options.strategy != "search":
        if not baselines[options.strategy].feasible:
            raise NoPlan(
                f"the {options.strategy} strategy gives no valid plan: "
                f"{baselines[options.strategy].reason}. Try the search strategy"
            )
        bound = lower_bound(with_controller(problem, scope.floors), options)
        return Solution(scope, options, schedules[options.strategy], bound, baselines)
    starts = list(schedules.values())
    if not scope.stranded:
        starts += [price(problem, seeded_schedule(problem, seed, problem.host)) for seed in seeds]
    if scope.floors:
        return _Nesting(scope, problem, options, seeds, baselines).best(starts)
    outcome = search(problem, options, starts)
    return Solution(scope, options, outcome.priced, outcome.lower_bound, baselines)


def baselines_of(
    problem: Problem, options: PlanOptions, stranded: str | None
) -> tuple[dict[str, Priced], dict[str, Baseline]]:
    if stranded:
        return {}, dict.fromkeys(BASELINES, Baseline(feasible=False, reason=stranded))
    schedules, records = {}, {}
    for strategy in BASELINES:
        try:
            priced = price(problem, baseline_steps(problem, strategy, options.objective))
        except NoPlan as error:
            records[strategy] = Baseline(feasible=False, reason=str(error))
            continue
        reason = broken_limit(problem, priced, options)
        schedules[strategy] = priced
        records[strategy] = Baseline(
            feasible=reason is None,
            reason=reason,
            cost=priced.cost(options.objective),
            steps=len(priced.steps),
            estimate=estimate_of(priced),
        )
    return schedules, records


def nested_cost(scope: Scope, unit: int, bodies: Mapping[str, Solution]) -> Cost:
    trips, priced = scope.trips(unit), [body.priced for body in bodies.values()]
    return Cost(trips * max(p.latency_us for p in priced), trips * max(p.energy for p in priced))


def _usage_of(bodies: Mapping[int, Mapping[str, Solution]], devices: int) -> Usage:
    usage = Usage(devices)
    for each in bodies.values():
        for body in each.values():
            usage.add(body.usage)
    return usage


def _size(scope: Scope) -> int:
    return 1 + sum(len(graph.operations) for graph in nested_graphs(scope.graph))


class _Nesting:
    """Searches with every operation whole, then with the choice of nested plans too."""

    def __init__(
        self,
        scope: Scope,
        problem: Problem,
        options: PlanOptions,
        seeds: Sequence[Seed],
        baselines: Mapping[str, Baseline],
    ) -> None:
        self._scope, self._problem, self._options = scope, problem, options
        self._seeds, self._baselines = seeds, baselines
        self._floors = dict(scope.floors)
        self._overlaps = options.objective in PARALLEL_OBJECTIVES

    def best(self, starts: list[Priced]) -> Solution:
        scope, options = self._scope, self._options
        found: list[Solution] = []
        failure, whole_bound = NoPlan(scope.stranded), 0.0
        if not scope.stranded:
            try:
                outcome = search(self._problem, during(self._options, 0, 0.3), starts)
                found.append(Solution(scope, options, outcome.priced, 0.0, self._baselines))
                starts, whole_bound = [outcome.priced], outcome.lower_bound
            except NoPlan as error:
                failure = error
        # The controller runs a body's steps in turn. Only faster bodies may meet a deadline.
        aims = ["energy" if options.objective == "energy" else "latency"]
        aims += ["latency"] if options.deadline_us is not None else []
        for turn, aim in enumerate(aims):
            start, middle, end = (0.3 + 0.7 * (turn + x) / len(aims) for x in (0, 0.6, 1))
            if bodies := self._split_bodies(aim, share_of(options.progress, start, middle)):
                found += self._with_choice_of(bodies, starts, middle, end)
        if options.progress:
            options.progress(1.0)
        if not found:
            raise NoPlan(
                f"with each If and Loop whole, {failure}. No plan that splits their bodies within "
                "the limits was found either, but one may exist"
            )
        # Nested plans must gain more than rounding does.
        best = min(found, key=lambda each: each.cost * (1 + 1e-9 * bool(each.bodies)))
        bound = lower_bound(with_controller(self._problem, self._floors), options)
        bound = max(bound, whole_bound - self._slack({}), *(each.lower_bound for each in found))
        return replace(best, lower_bound=bound)

    def _split_bodies(self, aim: str, progress: Progress | None) -> dict[int, dict[str, Solution]]:
        """The dearest have the first call on the devices' limits."""
        scope, problem = self._scope, self._problem
        whole = {unit: alone_on_host(problem, unit) for unit in scope.floors}
        units = sorted(whole, key=lambda unit: -whole[unit].under(aim))
        taken, split = Usage(len(problem.devices)), {}
        total, done = _size(scope), 0.0
        for unit in units:
            trial, solved = Usage(len(problem.devices)), {}
            trial.add(taken)
            bounds = [0.0]
            for key, body in sorted(scope.bodies[unit].items(), key=lambda item: -_work(item[1])):
                share = _size(body) / total
                options = PlanOptions(
                    objective=aim,
                    relaxed=self._options.relaxed,
                    pins=body.pins,
                    effort=self._options.effort * max(share, _LEAST_SHARE_OF_EFFORT),
                    pool_limit=self._options.pool_limit,
                    progress=share_of(progress, min(done, 1), min(done + share, 1)),
                )
                done += share
                room = trial.room_left(problem.devices)
                try:
                    solved[key] = solve(body, options, self._seeds, room)
                except NoPlan:
                    break
                trial.add(solved[key].usage)
                # With less room than the whole, a bound says nothing of other ways to share it.
                bounds += [solved[key].lower_bound] if room == list(problem.devices) else []
            else:
                figure = "energy" if aim == "energy" else "time"
                floor = max(self._floors[unit].under(aim), scope.trips(unit) * max(bounds))
                self._floors[unit] = self._floors[unit]._replace(**{figure: floor})
                if self._pays(unit, solved, aim):
                    split[unit], taken = {key: solved[key] for key in scope.bodies[unit]}, trial
        return split

    def _pays(self, unit: int, bodies: Mapping[str, Solution], aim: str) -> bool:
        problem = self._problem
        usage = _usage_of({unit: bodies}, len(problem.devices))
        leaves_host = sum(usage.steps) > usage.steps[problem.host]
        whole = math.inf if host_is_limited(problem) else alone_on_host(problem, unit).under(aim)
        return leaves_host and nested_cost(self._scope, unit, bodies).under(aim) < whole

    def _with_choice_of(
        self,
        bodies: Mapping[int, Mapping[str, Solution]],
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
        bodies: Mapping[int, Mapping[str, Solution]],
        starts: Sequence[Priced],
        options: PlanOptions,
    ) -> Solution:
        host, controller = self._problem.host, len(self._problem.devices)
        costs = {unit: nested_cost(self._scope, unit, each) for unit, each in bodies.items()}
        room = _usage_of(bodies, controller).room_left(self._problem.devices)
        problem = replace(self._problem, devices=room)
        overlaps = options.objective in PARALLEL_OBJECTIVES
        shown = (with_cheaper_host if overlaps else with_controller)(problem, costs)
        driver = host if overlaps else controller
        if not all(min(row) < math.inf for row in shown.time):
            raise NoPlan(self._scope.stranded)
        schedules = [schedule_of(start) for start in starts]
        for seed in [*self._seeds, []]:
            schedules.append(seeded_schedule(shown, seed, driver))
        outcome = search(shown, options, [price(shown, schedule) for schedule in schedules])
        chosen = {
            unit: costs[unit]
            for step in outcome.priced.steps
            for unit in step.units
            if unit in costs
            and step.device == driver
            and shown.time[unit][step.device] == costs[unit].time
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
        weights = [() if unit in chosen else held for unit, held in enumerate(problem.weights)]
        lighter = replace(problem, devices=devices, weights=weights)
        return broken_limit(lighter, priced, self._options)

    def _slack(self, costs: Mapping[int, Cost]) -> float:
        """The most by which any plan can beat the same steps in the problem that was searched."""
        problem, objective = self._problem, self._options.objective
        # Cheaper nested plans could then allow steps that the searched problem rules out.
        if self._options.deadline_us is not None or host_is_limited(problem):
            return math.inf
        slack = 0.0
        for unit, floor in self._floors.items():
            searched = alone_on_host(problem, unit).under(objective)
            if unit in costs:
                overhead = host_overhead(problem, unit) if self._overlaps else 0.0
                searched = costs[unit].under(objective) + overhead
            slack += max(0.0, searched - floor.under(objective))
        return slack


def _work(scope: Scope) -> float:
    return sum(row[scope.problem.host] for row in scope.problem.time)
