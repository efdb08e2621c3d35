"""Resource extension functions: what an arc adds to a label's cost, Lagrangian cost and use."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul

from partitioner.planning.problem import Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.resources import Resource, forced_weights, weight_readers

Use = tuple[float, ...]
# What an arc adds to a label's cost, Lagrangian cost and use of each resource.
Arc = tuple[float, float, list[float]]


class ResourceExtension:
    """Good for one pass. Unlike `Resource.use`, it counts shared weights exactly."""

    def __init__(
        self,
        problem: Problem,
        cost_fn: CostFunction,
        lagrangian: CostFunction,
        resources: Sequence[Resource],
    ) -> None:
        self.cost_fn, self.lagrangian = cost_fn, lagrangian
        self._uses = [resource.use for resource in resources]
        # What the units not yet run must use at the least is set aside from the start.
        self._least = [[min(row) for row in use.compute] for use in self._uses]
        self.capacities = [resource.capacity for resource in resources]
        self._per_capacity = [1 / (capacity or 1) for capacity in self.capacities]
        at_start = [sum(least) for least in self._least]
        # By unit and device: which resource is its memory, and each weight's mask and size.
        # Only a shared weight has a bit.
        self._loads: dict[tuple[int, int], tuple[int, list[tuple[int, int]]]] = {}
        self._unread: dict[int, int] = {}
        self._shared_by_unit: dict[int, list[int]] = {}
        for index, resource in enumerate(resources):
            if resource.memory_of is not None:
                self._least[index] = [0.0] * problem.unit_count
                at_start[index] = self._list_weights(problem, index, resource.memory_of)
        self.at_start: Use = tuple(at_start)
        self._still_needed = -1

    def _list_weights(self, problem: Problem, index: int, device: int) -> int:
        """Returns the bytes that the device must hold whatever the schedule."""
        forced = forced_weights(problem, device)
        for weight, units in weight_readers(problem, device).items():
            mask = 1 << len(self._unread) if len(units) > 1 and weight not in forced else 0
            if mask:
                self._unread[mask] = len(units)
            for unit in units:
                loads = self._loads.setdefault((unit, device), (index, []))[1]
                loads.append((mask, 0 if weight in forced else problem.weight_bytes[weight]))
                if mask:
                    self._shared_by_unit.setdefault(unit, []).append(mask)
        return sum(problem.weight_bytes[weight] for weight in forced)

    def running(
        self, unit: int, device: int, moved: int, loaded: int
    ) -> tuple[float, float, list[float], int]:
        """Also gives the shared weights loaded afterwards."""
        cost = self.cost_fn.compute[unit][device] + self.cost_fn.per_byte[device] * moved
        lagrangian = (
            self.lagrangian.compute[unit][device] + self.lagrangian.per_byte[device] * moved
        )
        use = [
            each.compute[unit][device] - least[unit] + each.per_byte[device] * moved
            for each, least in zip(self._uses, self._least, strict=True)
        ]
        if (unit, device) in self._loads:
            index, weights = self._loads[unit, device]
            use[index] = 0
            for mask, size in weights:
                if not loaded & mask:
                    use[index] += size
                    loaded |= mask
        return cost, lagrangian, use, loaded & self._still_needed

    def moving(self, device: int, size: int) -> Arc:
        use = [each.per_byte[device] * size for each in self._uses]
        return self.cost_fn.per_byte[device] * size, self.lagrangian.per_byte[device] * size, use

    def launching(self, device: int) -> Arc:
        cost, lagrangian = self.cost_fn.launch[device], self.lagrangian.launch[device]
        return cost, lagrangian, [each.launch[device] for each in self._uses]

    def finish(self, units: Sequence[int]) -> None:
        """Forgets the weights that nothing else reads, so that more labels can be compared."""
        for unit in units:
            for mask in self._shared_by_unit.get(unit, ()):
                self._unread[mask] -= 1
                if not self._unread[mask]:
                    self._still_needed &= ~mask

    def share_used(self, use: Use) -> float:
        total: float = sum(map(mul, use, self._per_capacity))
        return total
