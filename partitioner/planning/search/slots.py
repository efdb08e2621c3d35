"""Small numbers for the operands that are live, so that masks and arrays stay short."""

from __future__ import annotations


class Slots:
    def __init__(self) -> None:
        # By slot: the operand that took it last.
        self.operands: list[int] = []
        self._free: list[int] = []
        self._taken: dict[int, int] = {}

    def of(self, operand: int) -> int:
        slot = self._taken.get(operand)
        if slot is None:
            if not self._free:
                self._free.append(len(self.operands))
                self.operands.append(operand)
            slot = self._taken[operand] = self._free.pop()
            self.operands[slot] = operand
        return slot

    def release(self, operand: int) -> None:
        self._free.append(self._taken.pop(operand))
