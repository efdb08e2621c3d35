"""Chooses a plan for each model, so that all fit at once and the joint cost is least."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from partitioner.errors import NoPlan
from partitioner.plan.holdings import Holding
from partitioner.plan.options import MAX_EFFORT, PlanOptions, during
from partitioner.planning.pricing import Priced, Schedule, Step, price, schedule_of
from partitioner.planning.problem import DeviceTerms, Problem
from partitioner.planning.search.dispatch import best_schedule, search
from partitioner.planning.search.incumbent import as_good_as
from partitioner.planning.together.candidates import Candidates
from partitioner.planning.together.divisions import search_divisions
from partitioner.planning.together.joining import Joined, Part, background
from partitioner.planning.together.members import (
    Candidate,
    Member,
    held_together,
    joint_cost,
    joint_loads,
    overfull,
)

# A trial of one division has this share of the effort. Small models get more, which are quick.
_TRIAL_EFFORT = 0.15
_FEWEST_TRIALS, _MOST_TRIALS, _UNITS_IN_ALL_TRIALS = 24, 400, 12_000
_MOST_ROUNDS = 3


def best_together(
    members: Sequence[Member], options: PlanOptions, bound: float
) -> tuple[list[Candidate], float]:
    """With a bound that is at least the given one. Raises NoPlan if it finds none that fit."""
    return _JointSearch(members, options, bound).run()


class _JointSearch:
    def __init__(self, members: Sequence[Member], options: PlanOptions, bound: float) -> None:
        self._members, self._bound = members, bound
        # These two limits are each model's own, and are checked once its steps are apart.
        self._options = replace(options, pool_limit=None, deadline_us=None)
        self._candidates = Candidates(members)
        self._top = max(member.factor for member in members)
        self._parts = [
            Part(member.alone.scope.problem, member.factor / self._top, member.weight_keys)
            for member in members
        ]
        # Otherwise some plans are no schedules of the joined problem.
        self._covers_all_plans = not any(
            member.alone.scope.nested_bounds or member.alone.scope.graph.resident
            for member in members
        )

    def run(self) -> tuple[list[Candidate], float]:
        candidates, options = self._candidates, self._options
        candidates.offer(candidates.alone)
        stages = [self._join, self._give_first_call, self._divide, self._descend]
        for index, stage in enumerate(stages):
            if not as_good_as(candidates.cost, self._bound):
                stage(during(options, index / len(stages), index / len(stages)))
                candidates.recombine()
        if candidates.best is None:
            self._say_what_to_raise(during(options, 1, 1))
        if candidates.best is None:
            raise NoPlan("no plans that fit together were found, but they may exist")
        return candidates.best, min(self._bound, candidates.cost)

    def _join(self, options: PlanOptions) -> None:
        effort = min(options.effort * len(self._members), MAX_EFFORT)
        bound = self._solve_joined(min, replace(options, effort=effort))
        if self._covers_all_plans:
            self._bound = max(self._bound, bound * self._top)
        if bound < math.inf and any(part.scale < 1 for part in self._parts):
            self._solve_joined(max, replace(options, effort=effort))

    def _solve_joined(
        self, pick: Callable[[Iterable[float]], float], options: PlanOptions
    ) -> float:
        joined = Joined(self._parts, pick)
        choices = (each for each in (self._candidates.best, self._candidates.alone) if each)
        seeds = [
            price(joined.problem, joined.schedule([schedule_of(c.solution.priced) for c in chosen]))
            for chosen in choices
            if not any(candidate.solution.bodies for candidate in chosen)
        ]
        found, bound = best_schedule(joined.problem, options, seeds)
        self._offer_apart(joined, found)
        return bound

    def _offer_apart(self, joined: Joined, found: Priced | None) -> None:
        schedules = joined.apart(schedule_of(found)) if found else []
        chosen = [self._candidates.priced(model, steps) for model, steps in enumerate(schedules)]
        if chosen and all(chosen):
            self._candidates.offer([each for each in chosen if each])

    def _give_first_call(self, options: PlanOptions) -> None:
        """Each model in turn keeps its own best plan, and the others take what is left."""
        count, quick = len(self._members), replace(options, effort=options.effort * _TRIAL_EFFORT)
        for first in range(count):
            chosen = {first: self._candidates.alone[first]}
            for model in (each % count for each in range(first + 1, first + count)):
                found = self._beside(model, list(chosen.values()), quick)
                if not found:
                    break
                chosen[model] = found[0]
            else:
                self._candidates.offer([chosen[model] for model in range(count)])

    def _divide(self, options: PlanOptions) -> None:
        units = max(part.problem.unit_count for part in self._parts) + 1
        trials = min(max(_UNITS_IN_ALL_TRIALS / units, _FEWEST_TRIALS), _MOST_TRIALS)
        if options.objective in ("throughput", "makespan"):  # whose searches take longer
            trials /= 3
        quick = replace(options, effort=options.effort * _TRIAL_EFFORT)
        search_divisions(self._candidates, quick, math.ceil(trials * options.effort**0.5))

    def _descend(self, options: PlanOptions) -> None:
        """Block coordinate descent: plans each model again beside the others, while that gains."""
        candidates, count = self._candidates, len(self._members)
        settled = 0
        for turn in range(_MOST_ROUNDS * count):
            if candidates.best is None or settled == count:
                return
            model, settled = turn % count, settled + 1
            before, after = candidates.best[:model], candidates.best[model + 1 :]
            for found in self._beside(model, [*before, *after], options):
                if candidates.offer([*before, found, *after]):
                    settled = 1

    def _beside(
        self, model: int, others: Sequence[Candidate], options: PlanOptions
    ) -> list[Candidate]:
        """Plans for one model while the others' stay as they are."""
        member, candidates = self._members[model], self._candidates
        problem = member.alone.scope.problem
        held = [held_together(others, device) for device in range(len(problem.devices))]
        is_throughput, found = options.objective == "throughput", []
        shared = {key for key in member.weight_keys if any(key in its.constants for its in held)}
        if is_throughput or shared:
            part = Part(problem, 1.0, member.weight_keys)
            loads = joint_loads(others) if is_throughput else [0.0] * len(held)
            fixed = background(part, held, [load / member.factor for load in loads])
            start = candidates.best[model] if candidates.best else None
            steps = self._after(fixed, part, start, options)
            found.append(None if steps is None else candidates.priced(model, steps))
        if member.alone.scope.nested_bounds or not any(found):
            found.append(candidates.within(model, _room(problem, held, ()), options))
        if member.alone.scope.nested_bounds and shared:
            # Right if the model puts those weights where the others have them.
            found.append(candidates.within(model, _room(problem, held, shared), options))
        fitting = (each for each in found if each and not any(overfull([*others, each])))
        return sorted(fitting, key=lambda each: joint_cost([*others, each]))

    @staticmethod
    def _after(
        fixed: Part, part: Part, start: Candidate | None, options: PlanOptions
    ) -> Schedule | None:
        joined, seeds = Joined([fixed, part], max), []
        if start and not start.solution.bodies:
            pinned = [Step(device, [device]) for device in range(fixed.problem.unit_count)]
            steps = joined.schedule([pinned, schedule_of(start.solution.priced)])
            seeds.append(price(joined.problem, steps))
        found, _ = best_schedule(joined.problem, options, seeds)
        return joined.apart(schedule_of(found))[1] if found else None

    def _say_what_to_raise(self, options: PlanOptions) -> None:
        """By the joined problem's NoPlan, unless it would speak of the sum of `max_steps`."""
        joined = Joined(self._parts, min)
        if any(terms.max_steps is not None for terms in joined.problem.devices):
            return
        try:
            self._offer_apart(joined, search(joined.problem, options).priced)
        except NoPlan as cause:
            if self._covers_all_plans:
                raise
            raise NoPlan(f"with bodies whole and state where it is alone, {cause}") from None


def _room(
    problem: Problem, held: Sequence[Holding], but: Collection[Hashable]
) -> list[DeviceTerms]:
    """What is left beside all that is held, but for those constants."""
    return [
        terms.beside(
            sum(size for key, size in its.constants.items() if key not in but),
            its.state_bytes,
            its.activation_bytes,
        )
        for terms, its in zip(problem.devices, held, strict=True)
    ]
