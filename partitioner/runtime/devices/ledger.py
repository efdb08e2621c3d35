"""What a device holds, against its `memory_bytes` and its `capacity_bytes`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.holdings import content_key

Step = TypeVar("Step", bound=Hashable)


@dataclass(frozen=True)
class _PlannedTogether:
    sha256: str


def owner_of(plan: Plan) -> object:
    """Plans that were made together have one owner, which holds equal constants once."""
    return _PlannedTogether(plan.together.sha256) if plan.together else object()


class OwnCopy(NamedTuple):
    """An owner within a plan, whose constants are apart from the plan's others."""

    plan: object
    size: object


def plan_of(owner: object) -> object:
    return owner.plan if isinstance(owner, OwnCopy) else owner


class Constant(NamedTuple):
    """As in planning, the steps of one owner hold it once between them."""

    owner: object
    key: Hashable
    size_bytes: int


class Charge(NamedTuple):
    """What one prepared step takes."""

    # Stands for one plan at one set of shapes, or for plans that were made together.
    owner: object = None
    constants: frozenset[Constant] = frozenset()
    constant_bytes: int = 0
    peak_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return self.constant_bytes + self.peak_bytes


def charge_of(sub_model: Graph, owner: object, peak_bytes: int = 0) -> Charge:
    by_content = isinstance(owner, _PlannedTogether)
    constants = frozenset(
        Constant(owner, content_key(sub_model, o) if by_content else o.name, o.estimated_bytes)
        for o in sub_model.operands.values()
        if o.constant
    )
    return Charge(owner, constants, sum(each.size_bytes for each in constants), peak_bytes)


class Ledger(Generic[Step]):
    """It only counts. Its device locks it, and closes the steps that it strikes off."""

    def __init__(self, memory_bytes: int | None, capacity_bytes: int | None) -> None:
        self.memory_bytes = math.inf if memory_bytes is None else memory_bytes
        self.capacity_bytes = math.inf if capacity_bytes is None else capacity_bytes
        self.constant_bytes = self.state_bytes = 0
        self._steps: dict[Step, Charge] = {}
        self._holders: Counter[Constant] = Counter()

    @property
    def steps(self) -> Mapping[Step, Charge]:
        return self._steps

    @property
    def total_bytes(self) -> int:
        return self.constant_bytes + self.state_bytes + _largest_peak(self._steps.values())

    def fits(self, charge: Charge, state_bytes: int = 0) -> bool:
        """Beside all that it holds."""
        added = sum(each.size_bytes for each in charge.constants if each not in self._holders)
        peak = _largest_peak([charge, *self._steps.values()])
        return self._within(self.constant_bytes + added, state_bytes + peak)

    def fit_alone(self, charges: list[Charge], state_bytes: int = 0) -> bool:
        """If every other step made way."""
        constants = frozenset[Constant]().union(*(charge.constants for charge in charges))
        size = sum(constant.size_bytes for constant in constants)
        return self._within(size, state_bytes + _largest_peak(charges))

    def why_no_room(self, charge: Charge, pinned: list[Charge], device: str) -> str | None:
        """None if evicting makes room. The `pinned` steps cannot be evicted."""
        if self.fit_alone([charge, *pinned]):
            return None
        if charge.constant_bytes > self.memory_bytes:
            return (
                f"the step has {charge.constant_bytes:,} bytes of constants, and the memory_bytes "
                f"of {device} is {self.memory_bytes:,}"
            )
        if not self.fit_alone([charge]):
            return (
                f"the step has {charge.constant_bytes:,} bytes of constants and "
                f"{charge.peak_bytes:,} of activations, and the capacity_bytes of {device} is "
                f"{self.capacity_bytes:,}"
                + f", of which sessions hold {self.state_bytes:,}"
                * bool(self.state_bytes)
            )
        return (
            f"{sum(each.total_bytes for each in pinned):,} bytes of {device} are held by steps "
            "with state, which cannot be prepared again"
        )

    def add(self, step: Step, charge: Charge) -> None:
        new = (each for each in charge.constants if each not in self._holders)
        self.constant_bytes += sum(each.size_bytes for each in new)
        self._steps[step] = charge
        self._holders.update(charge.constants)

    def remove(self, step: Step) -> None:
        for constant in self._steps.pop(step, Charge()).constants:
            self._holders[constant] -= 1
            if not self._holders[constant]:
                del self._holders[constant]
                self.constant_bytes -= constant.size_bytes

    def _within(self, constant_bytes: int, other_bytes: int) -> bool:
        total = constant_bytes + self.state_bytes + other_bytes
        return constant_bytes <= self.memory_bytes and total <= self.capacity_bytes


def _largest_peak(charges: Iterable[Charge]) -> int:
    return max((charge.peak_bytes for charge in charges), default=0)
