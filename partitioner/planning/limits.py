"""The limits that a schedule must keep."""

from __future__ import annotations

from partitioner.planning.cost import Priced, crossings, overlap_waits
from partitioner.planning.options import PlanOptions
from partitioner.planning.pool import PoolLayout, lay_out_pool
from partitioner.planning.problem import Problem


def pool_of(problem: Problem, priced: Priced, objective: str) -> PoolLayout:
    waits = overlap_waits(priced) if objective == "makespan" else None
    return lay_out_pool(list(crossings(problem, priced).values()), waits)


def broken_limit(problem: Problem, priced: Priced, options: PlanOptions) -> str | None:
    """The first limit that the schedule breaks, in words."""
    for device, terms in enumerate(problem.devices):
        steps = [step for step in priced.steps if step.device == device]
        if terms.max_steps is not None and len(steps) > terms.max_steps:
            return f"{terms.name} runs {len(steps)} steps, over its max_steps of {terms.max_steps}"
        if terms.memory_bytes is not None:
            weights = {w for step in steps for unit in step.units for w in problem.weights[unit]}
            held = sum(problem.weight_bytes[weight] for weight in weights)
            if held > terms.memory_bytes:
                return (
                    f"{terms.name} holds {held} bytes of constants, "
                    f"over its memory_bytes of {terms.memory_bytes}"
                )
    if options.deadline_us is not None and priced.latency_us > options.deadline_us * (1 + 1e-9):
        return f"it takes {priced.latency_us:.1f} µs, over the deadline of {options.deadline_us:g}"
    if options.pool_limit is not None:
        size = pool_of(problem, priced, options.objective).size
        if size > options.pool_limit:
            return f"its pool takes {size} bytes, over the pool limit of {options.pool_limit}"
    return None
