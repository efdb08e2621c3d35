"""Makes a loaded model ready to plan: shapes applied, constants folded, sizes known or assumed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.collector import collecting_rarely
from partitioner.errors import InvalidInput, InvalidModel, suggest
from partitioner.formats.input_shapes import Shapes, assumed_size, checked_dims, with_input_shapes
from partitioner.formats.input_shapes import fits as fits
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.lookup import format_of
from partitioner.formats.protocol import Hints
from partitioner.formats.recorded import Recorded
from partitioner.graph import Dim, Graph, Operand, format_shape
from partitioner.graph.rewriting import nested_graphs, with_inputs, with_operands

_MAX_RANGES_SHOWN = 3


@collecting_rarely()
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
    shaped = with_input_shapes(model, shapes or {})
    for name in shaped.inputs:
        limits.check_operand(shaped.operands[name])
    checked = {name: _hint(name, shape, limits) for name, shape in (hints or {}).items()}
    typical, largest = _typical_and_largest(shaped, checked)
    for name, shape in largest.items():
        limits.check_operand(replace(shaped.operands[name], shape=shape))

    def at(sizes: Hints) -> Graph:
        try:
            return format_of(model).specialise(shaped, {**checked, **sizes}, limits, recorded)
        except InvalidModel as cause:
            given = ", ".join(
                f"{name} {format_shape(shape)}"
                for name, shape in shaped.input_shapes.items()
                if shape != model.operands[name].shape
            )
            if not given:
                raise
            # This raises if the model is at fault whatever the shapes.
            format_of(model).specialise(model, {}, limits, Recorded())
            raise InvalidInput(f"the model cannot take {given}: {cause}") from cause

    graph = at(typical)
    if checked:
        _check_hinted_operands(checked, graph)
    if shaped.ranges:
        graph = _with_largest_shapes(graph, at(largest) if largest != typical else graph)
        graph = replace(graph, assumptions=(_taken_as(typical, largest), *graph.assumptions))
    return recorded.with_sizes(replace(graph, hints=checked))


def _typical_and_largest(graph: Graph, hints: Hints) -> tuple[Hints, Hints]:
    """Of the inputs that have ranges. A hint at one says what is typical, and a name carries it."""
    hinted: dict[Dim, int] = {}
    for name in filter(hints.__contains__, graph.ranges):
        dims, hint = graph.operands[name].shape or (), hints[name]
        if not fits(dims, hint) or any(hint[a] not in v for a, v in graph.ranges[name].items()):
            raise InvalidInput(
                f"the hint for {name!r} is {format_shape(hint)}, which is not among its shapes, "
                f"{format_shape(graph.input_shapes[name])}"
            )
        hinted |= {dim: size for dim, size in zip(dims, hint, strict=True) if isinstance(dim, str)}
    typical, largest = {}, {}
    for name, varying in graph.ranges.items():
        dims = graph.operands[name].shape or ()
        typical[name] = hints.get(name) or tuple(
            dim
            if isinstance(dim, int)
            else hinted.get(
                dim, varying[at].typical if at in varying else assumed_size(dim, at, len(dims))
            )
            for at, dim in enumerate(dims)
        )
        sizes = enumerate(typical[name])
        largest[name] = tuple(varying[at].high if at in varying else size for at, size in sizes)
    return typical, largest


def _with_largest_shapes(graph: Graph, at_largest: Graph) -> Graph:
    found = {name: o for inner in nested_graphs(at_largest) for name, o in inner.operands.items()}

    def widened(operand: Operand) -> Operand:
        other = found.get(operand.name, operand)
        if operand.constant or other.estimated_bytes <= operand.estimated_bytes:
            return operand
        return replace(operand, widest_shape=other.estimated_shape)

    return with_operands(graph, widened)


def _taken_as(typical: Hints, largest: Hints) -> str:
    def listed(shapes: Hints) -> str:
        shown = [f"{name} {format_shape(shape)}" for name, shape in shapes.items()]
        more = len(shown) - _MAX_RANGES_SHOWN
        return ", ".join(shown[:_MAX_RANGES_SHOWN]) + f" and {more} more" * (more > 0)

    return f"costs are for {listed(typical)}; support and memory are for {listed(largest)}"


def _hint(name: str, shape: Sequence[int], limits: ModelLimits) -> tuple[int, ...]:
    dims = checked_dims(name, shape)
    operand = Operand(name, shape=tuple(dim if isinstance(dim, int) else None for dim in dims))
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
