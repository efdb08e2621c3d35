"""Applies the shapes that a caller gives to a model's inputs."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from partitioner.errors import InvalidInput, suggest
from partitioner.graph import Dim, Graph, Operand, Shape, format_shape
from partitioner.graph.ranges import Varying, as_varying

# A collection of sizes lists the only ones that the dimension has.
GivenDim = Dim | Varying | Collection[int]
Shapes = Mapping[str, Sequence[GivenDim] | None]

ASSUMED_LENGTH = 128
ASSUMED_IMAGE_SIDE = 224


def fits(declared: Shape | None, shape: Sequence[object]) -> bool:
    """Whether the rank, and every dimension that both give as a number, agree."""
    return declared is None or (
        len(declared) == len(shape)
        and all(
            a == b or not isinstance(a, int) or not isinstance(b, int)
            for a, b in zip(declared, shape, strict=True)
        )
    )


def assumed_size(dim: Dim, axis: int, rank: int) -> int:
    """For an input's dimension of which nothing is known."""
    if (axis == 0 and rank > 1) or "batch" in str(dim).lower():
        return 1
    return ASSUMED_IMAGE_SIDE if rank == 4 else ASSUMED_LENGTH


def checked_dims(name: str, shape: Sequence[GivenDim]) -> tuple[Dim | Varying, ...]:
    def checked(dim: GivenDim) -> Dim | Varying:
        if varying := as_varying(dim):
            return varying.low if varying.low == varying.high else varying
        return dim if isinstance(dim, str | None) else operator.index(dim)  # type: ignore[arg-type]

    try:
        dims = tuple(map(checked, shape))
    except TypeError:
        dims = (-1,)
    except InvalidInput as cause:
        raise InvalidInput(f"the shape of {name!r}: {cause}") from cause
    if isinstance(shape, str) or any(isinstance(dim, int) and not 0 <= dim < 2**63 for dim in dims):
        raise InvalidInput(f"the shape of {name!r} must be a list of sizes, not {shape!r:.80}")
    return dims


def with_input_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """A dimension that varies stays free in its operand, and is listed in the graph's `ranges`."""
    bound: dict[str, Operand] = {}
    ranges: dict[str, dict[int, Varying]] = {}
    named: dict[Dim, int | Varying] = {}
    for name, given in shapes.items():
        if name not in graph.inputs:
            raise InvalidInput(f"the model has no input {name!r}{suggest(name, graph.inputs)}")
        operand = graph.operands[name]
        if given is None or operand.kind != "tensor":
            continue
        dims = checked_dims(name, given)
        declared = (None,) * len(dims) if operand.shape is None else operand.shape
        if not fits(declared, dims) or any(
            isinstance(old, int) and isinstance(new, Varying)
            for old, new in zip(declared, dims, strict=True)
        ):
            raise InvalidInput(
                f"input {name!r} must have the shape {format_shape(declared)}, "
                f"not {format_shape(dims)}"
            )
        shape = list(declared)
        for axis, (old, new) in enumerate(zip(declared, dims, strict=True)):
            if isinstance(old, str) and isinstance(new, int | Varying):
                named[old] = new
            if isinstance(new, Varying):
                ranges.setdefault(name, {})[axis] = new
            elif new is not None and not isinstance(old, int):
                shape[axis] = new
        bound[name] = replace(operand, shape=tuple(shape))
    if not bound:
        return graph

    # A dimension's name carries its size to the operands that were given no shape of their own.
    sizes = {dim: size for dim, size in named.items() if isinstance(size, int)}

    def with_named_dims(operand: Operand) -> Operand:
        if operand.shape is None or sizes.keys().isdisjoint(operand.shape):
            return operand
        return replace(operand, shape=tuple(sizes.get(dim, dim) for dim in operand.shape))

    for operand in (graph.operands[name] for name in graph.inputs if name not in bound):
        for axis, dim in enumerate(operand.shape or () if operand.kind == "tensor" else ()):
            if isinstance(varying := named.get(dim), Varying):
                ranges.setdefault(operand.name, {})[axis] = varying
    operands = {name: bound.get(name) or with_named_dims(o) for name, o in graph.operands.items()}
    in_order = {name: ranges[name] for name in graph.inputs if name in ranges}
    return replace(graph, operands=operands, ranges=in_order)
