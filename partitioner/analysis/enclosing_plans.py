"""What a body's plan shares with the plans around it: the devices' limits and the deadline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from partitioner.plan import Plan
from partitioner.plan.options import for_bodies
from partitioner.planning.control_flow.nested import Usage, in_steps_of_their_own
from partitioner.planning.feasibility import pool_of
from partitioner.planning.pricing import Priced, Step, price, schedule_of
from partitioner.planning.problem import Problem
from partitioner.planning.solution import Solution, nested_cost

# Stands for all their constants.
_OTHER_MODELS = object()


@dataclass(frozen=True)
class EnclosingPlans:
    # What the outermost plan, with all within it, takes of the devices' limits.
    usage: Usage
    deadline_us: float | None
    # From this plan's latency to the outermost plan's.
    total_latency: Callable[[float], float] = float
    # A limit that is broken by splitting the bodies around this plan, before anything moves.
    broken_limit: str | None = None
    in_body: bool = False
    # Other models take some of the devices' memory.
    is_shared: bool = False

    @classmethod
    def of(cls, outermost: Solution, plan: Plan) -> EnclosingPlans:
        usage = Usage(len(outermost.usage.steps))
        usage.add(outermost.usage)
        joint = plan.together.memory if plan.together else {}
        for terms, own in zip(outermost.scope.problem.devices, usage.held, strict=True):
            if held := joint.get(terms.name):
                own.constants[_OTHER_MODELS] = held.constant_bytes - own.constant_bytes
                own.state_bytes, own.activation_bytes = held.state_bytes, held.activation_bytes
        return cls(usage, outermost.options.deadline_us, is_shared=bool(joint))

    def after_splitting(self, whole: Solution, split: Solution) -> EnclosingPlans:
        usage = Usage(len(self.usage.steps))
        usage.add(self.usage)
        usage.add(split.usage)
        usage.steps = [n - gone for n, gone in zip(usage.steps, whole.usage.steps, strict=True)]
        limit, broken = split.options.pool_limit, self.broken_limit
        if limit is not None and broken is None:
            size = pool_of(split.scope.problem, split.priced, split.options.objective).size
            broken = over_the_pool_limit(size, limit)
        return replace(self, usage=usage, broken_limit=broken)

    def inside(self, outer: Solution, unit: int, attribute: str) -> EnclosingPlans:
        trips = outer.scope.trips(unit)
        rest = outer.priced.latency_us - outer.nested_costs[unit].time
        others = [b.priced.latency_us for key, b in outer.bodies[unit].items() if key != attribute]
        return replace(
            self,
            total_latency=lambda own: self.total_latency(rest + trips * max([own, *others])),
            in_body=True,
        )


def over_the_pool_limit(size: int, limit: int) -> str | None:
    return (
        f"the pool would take {size:,} bytes, over its limit of {limit:,}" if size > limit else None
    )


def split_on_host(solution: Solution, unit: int) -> Solution | None:
    """The plan with nested plans for the unit, all on the host: where a move out of it starts."""
    scope, bodies = solution.scope, {}
    for attribute, body in scope.bodies[unit].items():
        if (on_host := _all_on_host(body.problem)) is None:
            return None
        bodies[attribute] = Solution(body, for_bodies(solution.options), on_host, 0.0, {})
    costs = {**solution.nested_costs, unit: nested_cost(scope, unit, bodies)}
    steps = in_steps_of_their_own(schedule_of(solution.priced), [unit], scope.problem.host)
    priced = price(scope.problem, steps, costs)
    return replace(solution, priced=priced, bodies={**solution.bodies, unit: bodies})


def last_off_the_host(solution: Solution, unit: int) -> Sequence[str]:
    """The members of the only unit that a split unit's bodies have on another device, if so."""
    away = [
        body.scope.problem.members[inner]
        for body in _nested(solution.bodies.get(unit, {}).values())
        for step in body.priced.steps
        if step.device != body.scope.problem.host
        for inner in step.units
    ]
    return away[0] if len(away) == 1 else ()


def _nested(solutions: Iterable[Solution]) -> Iterator[Solution]:
    for solution in solutions:
        yield solution
        for bodies in solution.bodies.values():
            yield from _nested(bodies.values())


def _all_on_host(problem: Problem) -> Priced | None:
    if any(row[problem.host] == math.inf for row in problem.time):
        return None
    steps = [Step(problem.host, range(problem.unit_count))] if problem.unit_count else []
    return price(problem, steps)
