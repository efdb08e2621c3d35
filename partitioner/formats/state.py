"""Joins outputs to the next run's inputs, and settles where and how that state is kept."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from partitioner.errors import InvalidInput, suggest
from partitioner.formats.input_shapes import fits
from partitioner.formats.lookup import format_of
from partitioner.graph import Graph, Operand, Operation, StateLink, format_shape
from partitioner.graph.grouping import is_placed_as_one, tied_units, with_units_grouped

# Outputs by input.
StatePairs = Mapping[str, str]
CACHE_PREFIX = "past_key_values."


def cache_pairs(graph: Graph) -> dict[str, str]:
    """A decoder's cache, by the names that exporters give it."""
    pairs = {
        name: "present." + name.removeprefix(CACHE_PREFIX)
        for name in graph.inputs
        if name.startswith(CACHE_PREFIX)
    }
    return {name: new for name, new in pairs.items() if new in graph.outputs}


def state_pairs(graph: Graph, given: StatePairs | None) -> dict[str, str]:
    """Those given, checked. With None, a decoder's cache if it could be carried at these shapes."""
    if given is None:
        found = cache_pairs(graph)
        return {} if any(_mismatch(graph, *pair) for pair in found.items()) else found
    for name, output in given.items():
        if name not in graph.inputs:
            raise InvalidInput(
                f"state: the model has no input {name!r}{suggest(name, graph.inputs)}"
                + "; the input comes first, then the output" * (name in graph.outputs)
            )
        if output not in graph.outputs:
            nearest = suggest(output, graph.outputs)
            raise InvalidInput(f"state: the model has no output {output!r}{nearest}")
        if reason := _mismatch(graph, name, output):
            raise InvalidInput(f"state: {reason}")
    return {name: given[name] for name in graph.inputs if name in given}


def with_state(graph: Graph, pairs: StatePairs, tied: Collection[str]) -> Graph:
    """For a specialised graph. `tied` names the state whose users are to be grouped for it.

    State that one operation or group both reads and writes is resident in any case.
    """
    if not pairs:
        return graph
    outputs = list(pairs.values())
    users = {
        name: [*graph.consumers[name], graph.producers[output]]
        for name, output in pairs.items()
        # A value that is handed on, or that feeds two inputs, has no one home.
        if name in graph.consumers
        and output in graph.producers
        and name not in graph.outputs
        and outputs.count(output) == 1
        and graph.operands[name].dtype != "string"
    }
    apart = {n: ops for n, ops in users.items() if n in tied and not is_placed_as_one(ops)}
    graph, resident = _grouped(graph, apart)
    resident |= {name for name, ops in users.items() if is_placed_as_one(ops)}
    links = tuple(
        StateLink(
            name, output, name in resident, name in resident and _in_place(graph, name, output)
        )
        for name, output in pairs.items()
    )
    fixed = {
        link.output: replace(graph.operands[link.output], shape=graph.operands[link.input].shape)
        for link in links
        if link.in_place
    }
    return replace(graph, operands={**graph.operands, **fixed}, state=links)


def with_state_of(graph: Graph, links: Iterable[StateLink], *, checked: bool = True) -> Graph:
    """As another graph of the same model has it. Unless `checked`, none if the shapes forbid it."""
    pairs, tied = {}, set()
    for link in links:
        pairs[link.input] = link.output
        tied |= {link.input} if link.resident else set()
    if not checked and any(_mismatch(graph, *pair) for pair in pairs.items()):
        return graph
    return with_state(graph, state_pairs(graph, pairs), tied)


def _grouped(graph: Graph, ties: Mapping[str, list[Operation]]) -> tuple[Graph, set[str]]:
    """A quantised group must stay what it is, so a tie that would take one in is left out."""
    while ties:
        units = tied_units(graph, ties.values())
        mixed = {
            op.name
            for unit in units
            if not is_placed_as_one(unit) and any(op.in_quantised_group for op in unit)
            for op in unit
        }
        if not mixed:
            return with_units_grouped(graph, units), set(ties)
        ties = {name: ops for name, ops in ties.items() if ops[0].name not in mixed}
    return graph, set()


def _in_place(graph: Graph, name: str, output: str) -> bool:
    old, new, writer = graph.operands[name], graph.operands[output], graph.producers[output]
    return (
        old.array_type is not None
        and _is_sized(new)
        and new.largest_shape == old.static_shape
        and [op.name for op in graph.consumers[name]] == [writer.name]
        and writer.inputs.count(name) == 1
        and format_of(graph).overwrites(writer, name, output)
    )


def _is_sized(operand: Operand) -> bool:
    return operand.static_shape is not None or operand.hinted


def _mismatch(graph: Graph, name: str, output: str) -> str | None:
    old, new = graph.operands[name], graph.operands[output]
    if old.kind != "tensor" or new.kind != "tensor":
        return f"{name!r} and {output!r} must both be tensors"
    if new.dtype not in (None, old.dtype):
        return f"{output!r} is {new.dtype}, and {name!r} takes {old.dtype}"
    shape = new.largest_shape if _is_sized(new) else new.shape
    if shape is not None and not fits(old.shape, shape):
        return (
            f"{output!r} comes out as {format_shape(shape)}, and {name!r} is planned as "
            f"{format_shape(old.shape)}; give a dimension that grows a range, such as 0..1024"
        )
    return None
