"""Whether a move keeps the limits: memory, max_steps, the deadline and the pool's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from partitioner.analysis.enclosing_plans import EnclosingPlans, over_the_pool_limit
from partitioner.planning.activations import held_on, least_peaks
from partitioner.planning.control_flow.nested import without_bodies
from partitioner.planning.feasibility import DEADLINE_SLACK, live_pool_bytes, pool_bytes, pool_of
from partitioner.planning.pricing import Priced, crossings
from partitioner.planning.solution import Solution, usage_of

# A pool's layout in units priced: for each temporary, and for a search that runs to its end.
_UNITS_FOR_A_TEMPORARY, _UNITS_FOR_A_POOL = 50, 20_000
# For no more than these, the search ends early with a proof.
_FEW_TEMPORARIES = 12


class MoveLimits:
    """Each method gives the limit that would be broken, in words, or None."""

    def __init__(self, solution: Solution, around: EnclosingPlans) -> None:
        self._solution, self._around, self._problem = solution, around, solution.scope.problem
        self._held = [held.constant_bytes for held in around.usage.held]
        self._pool_bytes = pool_bytes(self._problem)
        limit = solution.options.pool_limit
        self.pool_can_break = limit is not None and sum(self._pool_bytes) > limit
        self._capacities = {
            device: terms.capacity_bytes
            for device, terms in enumerate(self._problem.devices)
            if terms.capacity_bytes is not None
        }
        self.capacity_can_break = bool(self._capacities)

    @cached_property
    def _constant_names(self) -> list[str]:
        return [name for name, o in self._solution.scope.graph.operands.items() if o.constant]

    @cached_property
    def _least_peaks(self) -> list[int]:
        return least_peaks(self._problem)

    @cached_property
    def _other_peaks(self) -> list[int]:
        """By device: the largest step in the plans around and within this one, as far as known."""
        solution, everywhere = self._solution, self._around.usage.held
        within = usage_of(solution.bodies, len(everywhere)).held
        peaks = (
            [held.activation_bytes for held in each]
            for each in (everywhere, solution.usage.held, within)
        )
        return [top if top > own else inner for top, own, inner in zip(*peaks, strict=True)]

    def memory(self, unit: int, device: int) -> str | None:
        """What no other cut of the steps could mend."""
        terms = self._problem.devices[device]
        if terms.memory_bytes is None and terms.capacity_bytes is None:
            return None
        constants, state = self._kept_with(unit, device)
        if terms.memory_bytes is not None and constants > terms.memory_bytes:
            return (
                f"{terms.name} would hold {constants:,} bytes of constants, "
                f"over its memory_bytes of {terms.memory_bytes:,}"
            )
        if device not in self._capacities:
            return None
        return self._over_capacity(device, constants + state, self._least_peaks[unit])

    def capacity(self, unit: int, source: int, target: int, priced: Priced) -> str | None:
        """`priced` is after the move, which may raise a peak where the unit was too."""
        problem = without_bodies(self._problem, self._solution.bodies.keys() - {unit})
        for device in (each for each in (target, source) if each in self._capacities):
            after, everywhere = held_on(problem, priced, device), self._around.usage.held[device]
            if not (self._solution.bodies or self._around.in_body or self._around.is_shared):
                kept = after.constants + after.kept
            elif device == target:
                kept = sum(self._kept_with(unit, device))
            else:
                kept = everywhere.constant_bytes + everywhere.state_bytes
            peak = max(after.activations, self._other_peaks[device])
            if broken := self._over_capacity(device, kept, peak):
                return broken
        return None

    def _kept_with(self, unit: int, device: int) -> tuple[int, int]:
        """The device's constants and state, once it has the unit too."""
        problem, held = self._problem, self._around.usage.held[device]
        added = sum(
            problem.weight_bytes[weight]
            for weight in problem.weights[unit]
            if self._constant_names[weight] not in held.constants
        )
        constants = self._held[device] + added * problem.devices[device].weight_copies
        return constants, held.state_bytes + problem.state_bytes.get(unit, 0)

    def _over_capacity(self, device: int, kept: int, peak: int) -> str | None:
        if kept + peak <= self._capacities[device]:
            return None
        return (
            f"{self._problem.devices[device].name} would hold {kept + peak:,} bytes, {peak:,} of "
            f"them activations, over its capacity_bytes of {self._capacities[device]:,}"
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
