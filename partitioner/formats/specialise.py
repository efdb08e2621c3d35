"""Makes a loaded model ready to plan: shapes applied, constants folded, sizes known or assumed."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.errors import InvalidInput, InvalidModel, suggest
from partitioner.formats.assumptions import with_assumed_shapes
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.propagation import Propagation
from partitioner.formats.quantised import with_quantised_groups
from partitioner.graph import Dim, Graph, Operand, Shape, format_shape

Shapes = Mapping[str, Sequence[Dim] | None]


def specialise(
    model: Graph,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> Graph:
    """`shapes` binds the inputs' dimensions; `hints` guesses at operands of unknown size."""
    graph = _with_input_shapes(model, shapes or {})
    inputs = {name: graph.operands[name] for name in graph.inputs}
    for operand in inputs.values():
        limits.check_operand(operand)
    if not graph.priced:
        graph = with_quantised_groups(_propagated(model, graph, inputs, limits))
    checked_hints = {name: _hint(name, shape, limits) for name, shape in (hints or {}).items()}
    return with_assumed_shapes(graph, checked_hints, limits)


def _propagated(
    model: Graph, graph: Graph, inputs: Mapping[str, Operand], limits: ModelLimits
) -> Graph:
    try:
        return Propagation(limits).run(graph, inputs)
    except InvalidModel as cause:
        bound = [o for name, o in inputs.items() if o.shape != model.operands[name].shape]
        if not bound:
            raise
        # This raises if the model is at fault whatever the shapes.
        Propagation(limits).run(model, {name: model.operands[name] for name in inputs})
        given = ", ".join(f"{operand.name} {format_shape(operand.shape)}" for operand in bound)
        raise InvalidInput(f"the model cannot take {given}: {cause}") from cause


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
