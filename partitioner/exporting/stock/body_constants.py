"""Copies a constant that providers would share across a body's boundary.

Within one graph, ONNX Runtime gives each provider its own copy. Across graphs it keeps one, in the
first reader's memory, and a node of another provider then silently reads garbage.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import body_constants, names_in, nested_graphs, with_bodies

# The writer hands a body's constant output over through a node that no plan places.
_ANY_PROVIDER = ""


def with_constants_apart(graph: Graph, provider_of: Mapping[str, str]) -> tuple[Graph, list[str]]:
    """Also the names of those that were copied."""
    if len(set(provider_of.values())) < 2:
        return graph, []
    readers: dict[str, dict[str, None]] = defaultdict(dict)
    for inner in nested_graphs(graph):
        read = [(name, provider_of[op.name]) for op in inner.operations for name in op.inputs]
        for name, provider in [*read, *((name, _ANY_PROVIDER) for name in inner.outputs)]:
            if name and inner.operands[name].constant:
                readers[name][provider] = None
        if inner is graph:
            outermost = {name: list(providers) for name, providers in readers.items()}
    _, names = names_in(graph)
    copies: dict[tuple[str, str], Operand] = {}

    def own(name: str, provider: str, body: Graph) -> Operand:
        # The original serves the outermost graph's readers, or else the first provider's.
        keepers = outermost.get(name) or list(readers.get(name, [provider]))[:1]
        if keepers == [provider]:
            return body.operands[name]
        if (name, provider) not in copies:
            copies[name, provider] = replace(body.operands[name], name=names.claim(name))
        return copies[name, provider]

    def with_own_bodies(op: Operation) -> Operation:
        bodies = {attribute: rewritten(body) for attribute, body in op.bodies.items()}
        return with_bodies(op, bodies) if bodies else op

    def rewritten(body: Graph) -> Graph:
        operands = {name: each for name, each in body.operands.items() if not each.constant}

        def renamed(listed: tuple[str, ...], provider: str) -> tuple[str, ...]:
            found = {name: own(name, provider, body) for name in listed if name}
            operands.update((each.name, each) for each in found.values())
            return tuple(name and found[name].name for name in listed)

        operations = tuple(
            with_own_bodies(replace(op, inputs=renamed(op.inputs, provider_of[op.name])))
            for op in body.operations
        )
        outputs = renamed(body.outputs, _ANY_PROVIDER)
        operands |= body_constants(operations)
        return replace(body, operands=operands, operations=operations, outputs=outputs)

    operations = tuple(map(with_own_bodies, graph.operations))
    operands = {**graph.operands, **body_constants(operations)}
    copied = list(dict.fromkeys(name for name, _ in copies))
    return replace(graph, operands=operands, operations=operations), copied
