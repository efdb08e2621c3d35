"""The limits that a schedule must keep."""

from __future__ import annotations

from itertools import accumulate

from partitioner.plan.options import PlanOptions
from partitioner.planning.activations import held_on, weight_bytes_on
from partitioner.planning.pool_layout import PoolLayout, aligned, lay_out_pool
from partitioner.planning.pricing import Priced, crossings, overlap_waits
from partitioner.planning.problem import MODEL_INPUT, Problem

# A plan that meets its deadline but for rounding meets it.
DEADLINE_SLACK = 1 + 1e-9


def pool_of(problem: Problem, priced: Priced, objective: str) -> PoolLayout:
    waits = overlap_waits(priced) if objective == "makespan" else None
    return lay_out_pool(list(crossings(problem, priced).values()), waits)


def pool_bytes(problem: Problem) -> list[int]:
    """By tensor: what it takes in the pool if it crosses steps."""
    return [
        aligned(problem.largest_bytes(tensor))
        if problem.poolable[tensor] and not problem.is_output[tensor] and writer != MODEL_INPUT
        else 0
        for tensor, writer in enumerate(problem.producer)
    ]


def live_pool_bytes(problem: Problem, priced: Priced) -> int:
    """The most that are live in one step, which no layout can beat."""
    change = [0] * (len(priced.steps) + 1)
    for crossing in crossings(problem, priced).values():
        change[crossing.writer] += aligned(crossing.size)
        change[crossing.readers[-1] + 1] -= aligned(crossing.size)
    return max(accumulate(change))


def steps_on(priced: Priced, device: int) -> int:
    return sum(step.device == device for step in priced.steps)


def broken_limit(problem: Problem, priced: Priced, options: PlanOptions) -> str | None:
    """The first limit that the schedule breaks, in words."""
    reason = _broken_apart_from_pool(problem, priced, options)
    if reason is None and options.pool_limit is not None:
        size = pool_of(problem, priced, options.objective).size
        if size > options.pool_limit:
            return f"its pool takes {size} bytes, over the pool limit of {options.pool_limit}"
    return reason


def keeps_limits(problem: Problem, priced: Priced, options: PlanOptions) -> bool:
    """The same answer as broken_limit, without laying out a pool that is plainly too large."""
    if options.pool_limit is not None and live_pool_bytes(problem, priced) > options.pool_limit:
        return False
    return broken_limit(problem, priced, options) is None


def _broken_apart_from_pool(problem: Problem, priced: Priced, options: PlanOptions) -> str | None:
    for device, terms in enumerate(problem.devices):
        if terms.max_steps is not None and (steps := steps_on(priced, device)) > terms.max_steps:
            return f"{terms.name} runs {steps} steps, over its max_steps of {terms.max_steps}"
        if terms.memory_bytes is not None:
            held = weight_bytes_on(problem, priced, device)
            if held > terms.memory_bytes:
                return (
                    f"{terms.name} holds {held} bytes of constants, "
                    f"over its memory_bytes of {terms.memory_bytes}"
                )
        if terms.capacity_bytes is not None:
            in_all = held_on(problem, priced, device)
            if in_all.total > terms.capacity_bytes:
                return (
                    f"{terms.name} holds {in_all.total} bytes, {in_all.activations} of them "
                    f"activations, over its capacity_bytes of {terms.capacity_bytes}"
                )
    if options.deadline_us is not None and priced.latency_us > options.deadline_us * DEADLINE_SLACK:
        return f"it takes {priced.latency_us:.1f} µs, over the deadline of {options.deadline_us:g}"
    return None
