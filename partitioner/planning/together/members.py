"""The models as the joint search sees them, and what a choice of their plans costs and holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from partitioner.graph import Operand
from partitioner.plan.holdings import Holding, content_key
from partitioner.planning.context import PlanningContext
from partitioner.planning.problem import DeviceTerms
from partitioner.planning.solution import Solution

# By a constant's name: what it is known by among all the models.
Keys = Mapping[str, Hashable]


@dataclass(frozen=True)
class Member:
    # Its best plan with all the memory to itself.
    alone: Solution
    factor: float
    keys: Keys

    @cached_property
    def weight_keys(self) -> list[Hashable]:
        """By weight of its problem."""
        return [
            self.keys[name] for name, o in self.alone.scope.graph.operands.items() if o.constant
        ]


@dataclass(frozen=True, eq=False)
class Candidate:
    """One plan for one model."""

    member: Member
    solution: Solution

    @cached_property
    def held(self) -> list[Holding]:
        """By device."""
        return [keyed(holding, self.member.keys) for holding in self.solution.usage.held]

    @cached_property
    def loads(self) -> list[float]:
        """Its share of the objective: by device under `throughput`, and otherwise one figure."""
        solution, factor = self.solution, self.member.factor
        if solution.options.objective != "throughput":
            return [factor * solution.cost]
        loads = [0.0] * len(solution.scope.problem.devices)
        for step in solution.priced.steps:
            loads[step.device] += factor * step.time_us
        return loads


def keyed(holding: Holding, keys: Keys) -> Holding:
    return replace(holding, constants={keys[str(n)]: size for n, size in holding.constants.items()})


def constant_keys(contexts: Sequence[PlanningContext]) -> list[Keys]:
    """Only constants that have a like in another model are read, to compare their content.

    A model whose weights are copied for each listed size shares none: those copies are its own.
    """

    def form(operand: Operand) -> tuple[str | None, int]:
        return operand.dtype, operand.estimated_bytes

    constants = [[o for o in each.graph.operands.values() if o.constant] for each in contexts]
    models_with = Counter(each for operands in constants for each in set(map(form, operands)))
    keys: list[Keys] = []
    for index, (context, operands) in enumerate(zip(contexts, constants, strict=True)):
        shares = all(context.weight_copies(name) == 1 for name in context.system.device_names)
        keys.append(
            {
                o.name: content_key(context.graph, o)
                if shares and models_with[form(o)] > 1
                else (index, o.name)
                for o in operands
            }
        )
    return keys


def joint_loads(chosen: Sequence[Candidate]) -> list[float]:
    return [sum(each) for each in zip(*(candidate.loads for candidate in chosen), strict=True)]


def joint_cost(chosen: Sequence[Candidate]) -> float:
    return max(joint_loads(chosen))


def held_together(chosen: Sequence[Candidate], device: int) -> Holding:
    return Holding.together(candidate.held[device] for candidate in chosen)


def overfull(chosen: Sequence[Candidate]) -> Iterator[tuple[int, int]]:
    """Each device that these plans do not fit together, and by how many bytes."""
    for device, terms in limited_devices(chosen[0].member):
        if excess := held_together(chosen, device).excess(terms.memory_bytes, terms.capacity_bytes):
            yield device, excess


def limited_devices(member: Member) -> list[tuple[int, DeviceTerms]]:
    return [
        (device, terms)
        for device, terms in enumerate(member.alone.scope.problem.devices)
        if terms.memory_bytes is not None or terms.capacity_bytes is not None
    ]
