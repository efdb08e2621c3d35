"""Walks a plan's operations, into the bodies of those that are split and of those that are not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from partitioner.graph import Graph, Operation
from partitioner.plan import PlanStep


def placed(graph: Graph, steps: Sequence[PlanStep]) -> Iterator[tuple[Operation, Graph, str]]:
    """Each operation, with the graph that it is in and its device."""
    for step in steps:
        for op in map(graph.by_name.__getitem__, step.operations):
            yield op, graph, step.device
            for attribute, body in op.bodies.items():
                whole = step.model_copy(update={"operations": list(body.by_name), "bodies": None})
                yield from placed(body, step.bodies[attribute].steps if step.bodies else [whole])
