"""Asks stock ONNX Runtime where it would put each operation, left to itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from partitioner.exporting.stock.provider import StockProvider
from partitioner.exporting.stock.sessions import assignment, original_name, step_file
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs


def at_inputs_of(model: Graph, graph: Graph) -> Graph:
    """As a user would fix its shapes for the runtime: at the inputs, with nothing folded."""
    inputs = {name: graph.operands[name] for name in model.inputs if name in graph.operands}
    return replace(model, operands={**model.operands, **inputs})


def own_placement(
    model: Graph, graph: Graph, providers: Mapping[str, StockProvider]
) -> dict[str, str]:
    """Each operation's device, in bodies too. Raises DeviceFailed unless the model opens.

    `graph` is the model as specialised. `providers` go by device, in order, with the host's last.
    """
    graphs, devices = list(nested_graphs(graph)), {p.name: name for name, p in providers.items()}
    known, host = {name for each in graphs for name in each.by_name}, list(providers)[-1]
    with step_file(model) as path:
        assigned = assignment(path, list(providers.values()))
    placed = {original_name(node, known): devices[provider] for node, provider in assigned}
    if len(used := set(placed.values())) == 1:
        return dict.fromkeys(sorted(known), used.pop())
    for each in graphs:
        _place_the_vanished(each, placed, host)
    operations = (op for each in graphs for op in each.operations)
    return {op.name: placed[op.group.name if op.group else op.name] for op in operations}


def _place_the_vanished(graph: Graph, placed: dict[str, str], host: str) -> None:
    """A node that the runtime fuses away or renames goes with the one before it, or else after."""
    for op in graph.operations:
        before = (graph.producers[name].name for name in op.reads if name in graph.producers)
        if device := next(filter(None, map(placed.get, before)), None):
            placed.setdefault(op.name, device)
    for op in reversed(graph.operations):
        after = (reader.name for name in op.writes for reader in graph.consumers.get(name, ()))
        placed.setdefault(op.name, next(filter(None, map(placed.get, after)), host))
