"""How large a model may be. Each limit is checked before the memory is spent."""

from __future__ import annotations

from dataclasses import dataclass

from partitioner.errors import TooLarge
from partitioner.graph import Operand, format_shape

MAX_RANK = 64


@dataclass(frozen=True, slots=True)
class ModelLimits:
    max_operations: int = 2_000_000
    # Bodies within bodies.
    max_nesting: int = 24
    # What one operand's shape may imply.
    max_tensor_bytes: int = 2**48
    # All that folding computes, and all that sparse constants expand to. Past it, an operation is
    # left to run with the model.
    max_folded_bytes: int = 2**31

    def check_operations(self, count: int) -> None:
        if count > self.max_operations:
            raise TooLarge(f"the model has more than {self.max_operations:,} operations, the limit")

    def check_nesting(self, depth: int) -> None:
        if depth > self.max_nesting:
            raise TooLarge(f"bodies are nested more than {self.max_nesting} deep, the limit")

    def check_operand(self, operand: Operand) -> None:
        if len(operand.shape or ()) > MAX_RANK:
            raise TooLarge(f"operand {operand.name!r} has more than {MAX_RANK} dimensions")
        if operand.estimated_bytes > self.max_tensor_bytes:
            raise TooLarge(
                f"operand {operand.name!r} of shape {format_shape(operand.estimated_shape)} would "
                f"take more than {self.max_tensor_bytes:,} bytes, the limit"
            )


DEFAULT_LIMITS = ModelLimits()
