"""Where the HTP's compiler is not taken at its word."""

from __future__ import annotations

from dataclasses import replace

from partitioner.graph import Graph, Operation


def without_dropout(graph: Graph) -> Graph:
    """QNN has no Dropout, and counts on the runtime to remove it, which a step's edge prevents."""

    def is_idle(op: Operation) -> bool:
        mask_is_read = any(n in graph.consumers or n in graph.outputs for n in op.writes[1:])
        return op.type == "Dropout" and not any(op.inputs[2:]) and not mask_is_read

    operations = tuple(
        Operation(op.name, "Identity", op.inputs[:1], op.outputs[:1]) if is_idle(op) else op
        for op in graph.operations
    )
    return replace(graph, operations=operations)


def mistaken(graph: Graph) -> dict[str, str]:
    return {}
