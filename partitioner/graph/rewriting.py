"""Small tools for making one graph from another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import InvalidInput, suggest
from partitioner.graph import Graph, Operand, Operation, Weights


class Names:
    """Hands out unique names: `name`, then `name#2`, `name#3`..."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next_number = dict.fromkeys(taken, 2)

    def reserve(self, names: Iterable[str]) -> None:
        for name in names:
            self._next_number.setdefault(name, 2)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._next_number:
            name = f"{wanted}#{self._next_number[wanted]}"
            self._next_number[wanted] += 1
        self._next_number[name] = 2
        return name

    def claim_all(self, wanted: Sequence[str], stand_ins: Iterable[str]) -> list[str]:
        """Names that are free are granted first, so that no invented name displaces a user's."""
        granted = [
            self.claim(name) if name and name not in self._next_number else "" for name in wanted
        ]
        return [
            name or self.claim(wish or stand_in)
            for name, wish, stand_in in zip(granted, wanted, stand_ins, strict=True)
        ]


def nested_graphs(graph: Graph) -> Iterator[Graph]:
    """The graph and all the bodies within it."""
    yield graph
    for op in graph.operations:
        for body in op.bodies.values():
            yield from nested_graphs(body)


def nested_operations(graph: Graph) -> Iterator[Operation]:
    return (op for inner in nested_graphs(graph) for op in inner.operations)


def misleads_inference(graph: Graph) -> bool:
    """Whether a runtime that is told the inputs' sizes may infer wrong ones from them."""
    return any(
        inner.operands[name].defies_inference
        for inner in nested_graphs(graph)
        for name in inner.producers
    )


def with_operands(graph: Graph, changed: Callable[[Operand], Operand]) -> Graph:
    """The graph with each operand replaced by one of the same name, in its bodies too."""
    operands = {name: changed(operand) for name, operand in graph.operands.items()}
    operations = tuple(
        replace(op, bodies={key: with_operands(body, changed) for key, body in op.bodies.items()})
        if op.bodies
        else op
        for op in graph.operations
    )
    return replace(graph, operands=operands, operations=operations)


def with_weights(graph: Graph, weights_of: Callable[[Operand], Weights | None]) -> Graph:
    """The graph with each constant's values replaced, in its bodies too."""
    return with_operands(graph, lambda o: replace(o, data=weights_of(o)) if o.constant else o)


def with_inputs(model: Graph, names: Iterable[str]) -> Graph:
    """The model with its overridable constants among `names` as inputs that have defaults."""
    fed = {
        name: model.overridable[name]
        for name in names
        if name in model.overridable and name not in model.inputs
    }
    if not fed:
        return model

    def rewritten(graph: Graph) -> Graph:
        operations = tuple(
            with_bodies(op, {key: as_body(rewritten(body)) for key, body in op.bodies.items()})
            if op.bodies
            else op
            for op in graph.operations
        )
        operands = {name: fed.get(name, operand) for name, operand in graph.operands.items()}
        return replace(graph, operands=operands, operations=operations)

    added = [name for name in model.overridable if name in fed]
    defaults = {name: data for name in added if (data := model.operands[name].data)}
    return replace(
        rewritten(model), inputs=(*model.inputs, *added), defaults={**model.defaults, **defaults}
    )


def with_declared_ranks(part: Graph, source: Graph) -> Graph:
    """ONNX wants a rank for each output. Where none can be inferred, the author's will do."""
    operands = dict(part.operands)
    for name in part.outputs:
        declared = source.operands[name].shape if name in source.operands else None
        if operands[name].shape is None and declared is not None:
            operands[name] = replace(operands[name], shape=(None,) * len(declared))
    return replace(part, operands=operands)


def with_signature(model: Graph, name: str | None) -> Graph:
    """Another entry point of the same file. With no name, the model as it is."""
    if name is None or name == model.signature:
        return model
    if name not in model.signatures:
        known = suggest(name, model.signatures) if model.signatures else ": it has none"
        raise InvalidInput(f"the model has no signature {name!r:.200}{known}")
    return replace(model.signatures[name], name=model.name, signatures=model.signatures)


def with_constants_renamed(graph: Graph, renamed: Mapping[str, Operand]) -> Graph:
    """Operations, in bodies too, read these constants in place of the ones named."""

    def new(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(renamed[name].name if name in renamed else name for name in names)

    def rewritten(graph: Graph, outputs: tuple[str, ...]) -> Graph:
        if renamed.keys().isdisjoint(graph.operands):
            return graph
        operations = []
        for op in graph.operations:
            if op.bodies:
                bodies = {k: rewritten(b, new(b.outputs)) for k, b in op.bodies.items()}
                op = with_bodies(op, bodies)
            if not renamed.keys().isdisjoint(op.inputs):
                op = replace(op, inputs=new(op.inputs))
            operations.append(op)
        kept = (renamed.get(name, operand) for name, operand in graph.operands.items())
        operands = {o.name: o for o in [*kept, *map(graph.operands.get, outputs)] if o}
        return replace(graph, operands=operands, operations=tuple(operations), outputs=outputs)

    # The model's own outputs keep their names.
    return rewritten(graph, graph.outputs)


def names_in(graph: Graph) -> tuple[Names, Names]:
    """Name givers for new operations and for new operands."""
    graphs = list(nested_graphs(graph))
    operations = (name for g in graphs for name in (*g.by_name, *g.folded, *g.dropped))
    return Names(operations), Names(name for g in graphs for name in g.operands)


def as_body(graph: Graph) -> Graph:
    """List, after the parameters, what the graph takes from the one around it."""
    parameters = graph.parameters
    mentioned = dict.fromkeys([*(n for op in graph.operations for n in op.reads), *graph.outputs])
    captured = tuple(
        name
        for name in mentioned
        if not (name in graph.producers or name in parameters or graph.operands[name].constant)
    )
    return replace(graph, inputs=parameters + captured, captured=captured)


def with_bodies(op: Operation, bodies: Mapping[str, Graph]) -> Operation:
    op = replace(op, bodies=bodies)
    captured = [name for body in bodies.values() for name in body.captured]
    return replace(op, captures=tuple(dict.fromkeys([*captured, *body_constants([op])])))


def body_constants(operations: Iterable[Operation]) -> dict[str, Operand]:
    """They belong to the outermost graph too: that is where they are counted and written."""
    return {
        name: operand
        for op in operations
        for body in op.bodies.values()
        for name, operand in body.operands.items()
        if operand.constant
    }


def without_unused(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph without what no output needs, and the names of the operations removed."""
    needed = {*graph.outputs, *graph.inputs}
    kept, removed = [], []
    for op in reversed(graph.operations):
        if needed.isdisjoint(op.writes):
            removed.append(op.name)
        else:
            kept.append(op)
            needed.update(op.reads, op.writes)
    operands = {name: operand for name, operand in graph.operands.items() if name in needed}
    return replace(graph, operands=operands, operations=tuple(kept[::-1])), tuple(removed[::-1])
