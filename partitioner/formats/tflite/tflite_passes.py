"""The passes that specialise a TFLite graph, in their order."""

from __future__ import annotations

from dataclasses import replace

from partitioner.errors import InvalidInput
from partitioner.formats.limits import ModelLimits
from partitioner.formats.protocol import Hints
from partitioner.formats.recorded import Recorded
from partitioner.formats.tflite.groups import with_groups
from partitioner.formats.tflite.kernel_shapes import KernelShapes
from partitioner.formats.tflite.native import is_variable, operations_within, record_of
from partitioner.formats.tflite.stored_weights import with_weights_unpacked
from partitioner.graph import Graph, Operand, Operation, format_shape
from partitioner.graph.rewriting import without_unused

_MAX_ASSUMPTIONS = 20


def specialise_tflite(graph: Graph, hints: Hints, limits: ModelLimits, recorded: Recorded) -> Graph:
    declared = [graph.operands[name] for name in graph.inputs]
    inputs = [_bound(operand, hints) for operand in declared]
    is_resized = any(each.shape != record_of(each).declared_shape for each in inputs)
    graph, dropped = _pruned(with_weights_unpacked(graph, keep=recorded.placed))
    inference = KernelShapes(
        hints, limits, is_resized, any(None in (each.shape or ()) for each in declared)
    )
    graph = _folded(inference.run(graph, inputs), inference, recorded)
    graph, unread = _pruned(graph)
    assumptions = [
        f"{given.name!r} is {format_shape(bound.shape)}, "
        + ("as hinted" if given.name in hints else "the size that the file starts it with")
        for given, bound in zip(declared, inputs, strict=True)
        if None in (given.shape or ()) and given.name not in graph.ranges
    ]
    if others := [repr(key) for key in graph.signatures if key != graph.signature]:
        which = repr(graph.signature) if graph.signature else "of the first subgraph"
        assumptions.append(f"the signature is {which}; the file also has {', '.join(others)}")
    assumptions += list(inference.assumptions.values())[:_MAX_ASSUMPTIONS]
    return with_groups(replace(graph, dropped=dropped + unread, assumptions=tuple(assumptions)))


def _bound(operand: Operand, hints: Hints) -> Operand:
    """A resizable input has a size all the same, at which every runtime starts."""
    hint = hints.get(operand.name, ())
    if operand.shape is None:
        return replace(operand, shape=hint)
    if operand.static_shape is not None:
        return operand
    sizes = hint if len(hint) == len(operand.shape) else record_of(operand).declared_shape
    if len(sizes) != len(operand.shape):
        raise InvalidInput(f"the file has no size for {operand.name!r}; give all its dimensions")
    pairs = zip(operand.shape, sizes, strict=True)
    return replace(operand, shape=tuple(d if isinstance(d, int) else size for d, size in pairs))


def _folded(graph: Graph, inference: KernelShapes, recorded: Recorded) -> Graph:
    """Only at the top. A body is written back whole."""
    folded = [
        op
        for op in graph.operations
        if op.name not in recorded.placed
        and all(name in inference.known and name not in graph.outputs for name in op.writes)
    ]
    names = [op.name for op in folded]
    constants = {name: inference.known[name] for op in folded for name in op.writes}
    return replace(
        graph,
        operands={**graph.operands, **constants},
        operations=tuple(op for op in graph.operations if op.writes[0] not in constants),
        folded=(*graph.folded, *names),
    )


def _pruned(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """An operation that changes state stays, although no output needs it in this run."""
    effects = [name for op in graph.operations if _has_effect(op, graph) for name in op.writes]
    pruned, dropped = without_unused(replace(graph, outputs=(*graph.outputs, *effects)))
    return replace(pruned, outputs=graph.outputs), dropped


def _has_effect(op: Operation, graph: Graph) -> bool:
    operands = map(graph.operands.__getitem__, op.reads + op.writes)
    return any(is_variable(each) or record_of(each).is_token for each in operands) or any(
        each.type in ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT") for each in operations_within(op)
    )
