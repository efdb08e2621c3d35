"""Makes a loaded model ready to plan: shapes applied, constants folded, sizes known or assumed."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.errors import InvalidInput, InvalidModel, suggest
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.lookup import format_of
from partitioner.formats.protocol import Hints
from partitioner.formats.recorded import Recorded
from partitioner.graph import Dim, Graph, Operand, Shape, format_shape
from partitioner.graph.rewriting import nested_graphs, with_inputs

Shapes = Mapping[str, Sequence[Dim] | None]


def specialise(
    model: Graph,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
    recorded: Recorded | None = None,
) -> Graph:
    """`shapes` binds the inputs' dimensions; `hints` guesses at operands of unknown size.

    A constant that the file lists as an input too becomes an input if `shapes` names it.
    """
    model, recorded = with_inputs(model, shapes or ()), recorded or Recorded()
    graph = _with_input_shapes(model, shapes or {})
    for name in graph.inputs:
        limits.check_operand(graph.operands[name])
    checked = {name: _hint(name, shape, limits) for name, shape in (hints or {}).items()}
    try:
        graph = format_of(model).specialise(graph, checked, limits, recorded)
    except InvalidModel as cause:
        inputs = (graph.operands[name] for name in graph.inputs)
        bound = [each for each in inputs if each.shape != model.operands[each.name].shape]
        if not bound:
            raise
        # This raises if the model is at fault whatever the shapes.
        format_of(model).specialise(model, {}, limits, Recorded())
        given = ", ".join(f"{operand.name} {format_shape(operand.shape)}" for operand in bound)
        raise InvalidInput(f"the model cannot take {given}: {cause}") from cause
    if checked:
        _check_hinted_operands(checked, graph)
    return recorded.with_sizes(replace(graph, hints=checked))


def fits(declared: Shape | None, shape: Sequence[Dim]) -> bool:
    """Whether the rank, and every dimension that both give as a number, agree."""
    return declared is None or (
        len(declared) == len(shape)
        and all(
            a == b or not isinstance(a, int) or not isinstance(b, int)
            for a, b in zip(declared, shape, strict=True)
        )
    )


def _with_input_shapes(graph: Graph, shapes: Shapes) -> Graph:
    bound: dict[str, Operand] = {}
    named_dims: dict[str, Dim] = {}
    for name, given in shapes.items():
        if name not in graph.inputs:
            raise InvalidInput(f"the model has no input {name!r}{suggest(name, graph.inputs)}")
        operand = graph.operands[name]
        if given is None or operand.kind != "tensor":
            continue
        shape = _dims(name, given)
        if not fits(operand.shape, shape):
            raise InvalidInput(
                f"input {name!r} must have the shape {format_shape(operand.shape)}, "
                f"not {format_shape(shape)}"
            )
        pairs = list(zip(operand.shape or shape, shape, strict=True))
        named_dims |= {
            old: new for old, new in pairs if isinstance(old, str) and isinstance(new, int)
        }
        bound[name] = replace(
            operand,
            shape=tuple(old if new is None or isinstance(old, int) else new for old, new in pairs),
        )
    if not bound:
        return graph

    # A dimension's name carries its size to the operands that were given no shape of their own.
    def with_named_dims(operand: Operand) -> Operand:
        if operand.shape is None or named_dims.keys().isdisjoint(operand.shape):
            return operand
        dims = (named_dims.get(dim, dim) if isinstance(dim, str) else dim for dim in operand.shape)
        return replace(operand, shape=tuple(dims))

    operands = {name: bound.get(name) or with_named_dims(o) for name, o in graph.operands.items()}
    return replace(graph, operands=operands)


def _dims(name: str, shape: Sequence[Dim]) -> Shape:
    try:
        dims = tuple(dim if isinstance(dim, str | None) else operator.index(dim) for dim in shape)
    except TypeError:
        dims = (-1,)
    if isinstance(shape, str) or any(isinstance(dim, int) and not 0 <= dim < 2**63 for dim in dims):
        raise InvalidInput(f"the shape of {name!r} must be a list of sizes, not {shape!r:.80}")
    return dims


def _hint(name: str, shape: Sequence[int], limits: ModelLimits) -> tuple[int, ...]:
    operand = Operand(name, shape=_dims(name, shape))
    if operand.static_shape is None:
        raise InvalidInput(f"the hint for {name!r} must be all numbers, not {shape!r:.80}")
    limits.check_operand(operand)
    return operand.static_shape


def _check_hinted_operands(hints: Hints, graph: Graph) -> None:
    operands = {name: o for inner in nested_graphs(graph) for name, o in inner.operands.items()}
    for name in hints:
        if name not in operands:
            raise InvalidInput(f"there is no operand {name!r} to hint at{suggest(name, operands)}")
        if operands[name].kind != "tensor":
            raise InvalidInput(f"operand {name!r} is not a tensor, and takes no shape hint")
