"""What a stored plan says of how its model was specialised, so that it is done the same again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from partitioner.graph import Graph, Operand
from partitioner.graph.rewriting import nested_graphs, nested_operations, with_operands

# 1 believed every inferred shape. 2 believes only those that are known to match the kernel.
REVISION = 2


@dataclass(frozen=True)
class Recorded:
    """Of the plan and its nested plans. The default leaves everything to today's rules."""

    revision: int = REVISION
    placed: frozenset[str] = frozenset()
    folded: frozenset[str] = frozenset()
    # The crossing tensors whose size was not known, each with the hinted shape of its slot, if any.
    unsized: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
    # The crossing tensors whose size was known.
    sized: frozenset[str] = frozenset()

    def left_unfolded(self, graph: Graph) -> set[str]:
        return {op.name for op in nested_operations(graph) if op.name in self.folded}

    def knew_more_than(self, graph: Graph) -> bool:
        """Whether the plan rests on a value or a size that this graph lacks."""
        return bool(self.left_unfolded(graph)) or any(
            inner.operands[name].static_shape is None
            for inner in nested_graphs(graph)
            for name in self.sized.intersection(inner.producers)
        )

    def with_sizes(self, graph: Graph) -> Graph:
        """Forget what is known now of a tensor, where the pool was laid out without it."""
        return with_operands(graph, self._as_it_was) if self.unsized else graph

    def _as_it_was(self, operand: Operand) -> Operand:
        if operand.name not in self.unsized or operand.constant:
            return operand
        slot = self.unsized[operand.name]
        if slot is None and not operand.poolable:
            return operand
        if operand.hinted and slot == operand.largest_shape:
            return operand
        shape = operand.shape
        if operand.static_shape is not None:
            shape = (None,) * len(operand.static_shape) or None
        assumed = operand.estimated_shape if slot is None else slot
        return replace(
            operand, shape=shape, assumed_shape=assumed, hinted=slot is not None, widest_shape=None
        )
