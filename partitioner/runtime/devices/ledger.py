"""The bytes of constants that a device holds, against its `memory_bytes`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from partitioner.graph import Graph

Step = TypeVar("Step", bound=Hashable)


class Charge(NamedTuple):
    """One constant. As in planning, the steps of one owner hold it once between them."""

    # Stands for one plan at one set of shapes.
    owner: object
    name: str
    size_bytes: int


def charges_of(sub_model: Graph, owner: object) -> list[Charge]:
    constants = (operand for operand in sub_model.operands.values() if operand.constant)
    return [Charge(owner, operand.name, operand.estimated_bytes) for operand in constants]


class Ledger(Generic[Step]):
    """It only counts. Its device locks it, and closes the steps that it strikes off."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self.held_bytes = limit_bytes, 0
        self._steps: dict[Step, list[Charge]] = {}
        self._holders: Counter[Charge] = Counter()

    def fits(self, charges: list[Charge]) -> bool:
        return self.held_bytes + self._added_bytes(charges) <= self.limit_bytes

    def add(self, step: Step, charges: list[Charge]) -> None:
        self.held_bytes += self._added_bytes(charges)
        self._steps[step] = charges
        self._holders.update(charges)

    def remove(self, step: Step) -> None:
        for charge in self._steps.pop(step, ()):
            self._holders[charge] -= 1
            if not self._holders[charge]:
                del self._holders[charge]
                self.held_bytes -= charge.size_bytes

    def holders(self) -> Iterator[tuple[Step, object]]:
        """The steps that hold anything, each with its owner."""
        return ((step, charges[0].owner) for step, charges in self._steps.items() if charges)

    def _added_bytes(self, charges: list[Charge]) -> int:
        return sum(charge.size_bytes for charge in charges if charge not in self._holders)
