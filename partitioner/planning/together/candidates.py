"""The plans that are known for each model, and the best choice among them that fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from partitioner.errors import NoPlan
from partitioner.plan.options import PlanOptions
from partitioner.planning.feasibility import keeps_limits
from partitioner.planning.planner import solve
from partitioner.planning.pricing import Schedule, price
from partitioner.planning.problem import DeviceTerms
from partitioner.planning.search.dispatch import best_schedule
from partitioner.planning.solution import Solution
from partitioner.planning.together.members import Candidate, Member, joint_loads, overfull

_MOST_CHOICES_TRIED = 5000


class Candidates:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.alone = [Candidate(member, member.alone) for member in members]
        # By model, then by its steps.
        self._known = [{_steps_of(each.solution): each} for each in self.alone]
        self.best: list[Candidate] | None = None
        # Of the best: the objective, and then all the work, which breaks a tie under `throughput`.
        self._rank = (math.inf, math.inf)

    @property
    def cost(self) -> float:
        return self._rank[0]

    def offer(self, chosen: Sequence[Candidate]) -> bool:
        """Whether they are the new best."""
        if not self._beaten_by(chosen) or any(overfull(chosen)):
            return False
        loads = joint_loads(chosen)
        self.best, self._rank = list(chosen), (max(loads), sum(loads))
        return True

    def priced(self, model: int, schedule: Schedule) -> Candidate | None:
        """None if it breaks one of the model's own limits."""
        alone = self.members[model].alone
        priced = price(alone.scope.problem, schedule)
        if not keeps_limits(alone.scope.problem, priced, alone.options):
            return None
        return self._add(model, replace(alone, priced=priced, bodies={}))

    def within(
        self, model: int, room: Sequence[DeviceTerms], asked: PlanOptions
    ) -> Candidate | None:
        """The model's best plan in that room. Only the effort and progress of `asked` count."""
        alone, known = self.members[model].alone, self._known[model].values()
        options = replace(alone.options, effort=asked.effort, progress=asked.progress)
        if not alone.scope.nested_bounds:
            seeds = [each.solution.priced for each in known]
            priced, _ = best_schedule(replace(alone.scope.problem, devices=room), options, seeds)
            return self._add(model, replace(alone, priced=priced)) if priced else None
        try:
            starts = [list(self.best[model].solution.seed_steps())] if self.best else []
            found = solve(alone.scope, options, starts, room)
        except NoPlan:
            return None
        return self._add(model, replace(alone, priced=found.priced, bodies=found.bodies))

    def recombine(self) -> None:
        """Depth first through the models, the cheapest plans first. Cost and use only grow."""
        ranked = [sorted(each.values(), key=lambda c: max(c.loads)) for each in self._known]
        tries_left = _MOST_CHOICES_TRIED

        def extend(chosen: list[Candidate]) -> None:
            nonlocal tries_left
            for candidate in ranked[len(chosen)]:
                longer = [*chosen, candidate]
                if tries_left <= 0 or not self._beaten_by(longer):
                    continue
                tries_left -= 1
                if len(longer) == len(ranked):
                    self.offer(longer)
                elif not any(overfull(longer)):
                    extend(longer)

        extend([])

    def _beaten_by(self, chosen: Sequence[Candidate]) -> bool:
        loads, (cost, work) = joint_loads(chosen), self._rank
        if math.isclose(max(loads), cost, rel_tol=1e-12):
            return sum(loads) < work * (1 - 1e-9)
        return max(loads) < cost

    def _add(self, model: int, solution: Solution) -> Candidate:
        candidate = Candidate(self.members[model], solution)
        return self._known[model].setdefault(_steps_of(solution), candidate)


def _steps_of(solution: Solution) -> tuple[object, ...]:
    return tuple((step.device, *step.operations) for step in solution.seed_steps())
