"""Whether a move keeps the limits: memory_bytes, max_steps, the deadline and the pool's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from partitioner.analysis.enclosing_plans import EnclosingPlans, over_the_pool_limit
from partitioner.planning.feasibility import DEADLINE_SLACK, live_pool_bytes, pool_bytes, pool_of
from partitioner.planning.pricing import Priced, crossings
from partitioner.planning.solution import Solution

# A pool's layout in units priced: for each temporary, and for a search that runs to its end.
_UNITS_FOR_A_TEMPORARY, _UNITS_FOR_A_POOL = 50, 20_000
# For no more than these, the search ends early with a proof.
_FEW_TEMPORARIES = 12


class MoveLimits:
    """Each method gives the limit that would be broken, in words, or None."""

    def __init__(self, solution: Solution, around: EnclosingPlans) -> None:
        self._solution, self._around, self._problem = solution, around, solution.scope.problem
        self._held = [around.usage.held_bytes(d) for d in range(len(self._problem.devices))]
        self._pool_bytes = pool_bytes(self._problem)
        limit = solution.options.pool_limit
        self.pool_can_break = limit is not None and sum(self._pool_bytes) > limit

    @cached_property
    def _constant_names(self) -> list[str]:
        return [name for name, o in self._solution.scope.graph.operands.items() if o.constant]

    def memory(self, unit: int, device: int) -> str | None:
        terms, constants = self._problem.devices[device], self._around.usage.constants[device]
        if terms.memory_bytes is None:
            return None
        held = self._held[device] + sum(
            self._problem.weight_bytes[weight]
            for weight in self._problem.weights[unit]
            if self._constant_names[weight] not in constants
        )
        if held <= terms.memory_bytes:
            return None
        return (
            f"{terms.name} would hold {held:,} bytes of constants, "
            f"over its memory_bytes of {terms.memory_bytes:,}"
        )

    def steps(self, added: Mapping[int, int]) -> str | None:
        for device, terms in enumerate(self._problem.devices):
            steps = self._around.usage.steps[device] + added.get(device, 0)
            if terms.max_steps is not None and steps > terms.max_steps:
                return (
                    f"{terms.name} would run {steps} steps, over its max_steps of {terms.max_steps}"
                )
        return None

    def deadline(self, added_us: float) -> str | None:
        deadline = self._around.deadline_us
        if deadline is None:
            return None
        latency = self._around.total_latency(self._solution.priced.latency_us + added_us)
        if latency <= deadline * DEADLINE_SLACK:
            return None
        return f"the plan would take {latency:,.1f} µs, over the deadline of {deadline:,g}"

    def pool(self, priced: Priced) -> tuple[str | None, int]:
        """With the work that it took. The pool is laid out only if its bounds do not decide."""
        problem, options = self._problem, self._solution.options
        assert options.pool_limit is not None
        temporaries = crossings(problem, priced)
        if sum(self._pool_bytes[tensor] for tensor in temporaries) <= options.pool_limit:
            return None, 0
        if broken := over_the_pool_limit(live_pool_bytes(problem, priced), options.pool_limit):
            return broken, 0
        layout = pool_of(problem, priced, options.objective)
        work = _UNITS_FOR_A_TEMPORARY * len(temporaries)
        if layout.size > layout.lower_bound and len(temporaries) > _FEW_TEMPORARIES:
            work = _UNITS_FOR_A_POOL
        return over_the_pool_limit(layout.size, options.pool_limit), min(work, _UNITS_FOR_A_POOL)
