"""Gives every operand of unknown size a shape for estimates to use, and says what was taken."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from partitioner.errors import InvalidModel
from partitioner.formats.input_shapes import ASSUMED_LENGTH, assumed_size
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.caches import updated_caches
from partitioner.formats.onnx.passes.propagation import Evaluator, Propagation
from partitioner.formats.protocol import Hints
from partitioner.graph import Graph, Operand, Operation, format_shape
from partitioner.graph.rewriting import nested_graphs, with_operands

# Only shape arithmetic needs its values here.
_MAX_FOLDED_BYTES = 8 << 20
_MAX_LISTED = 20


def with_assumed_shapes(
    graph: Graph, hints: Hints, evaluator: Evaluator, limits: ModelLimits
) -> Graph:
    operands = {name: o for inner in nested_graphs(graph) for name, o in inner.operands.items()}
    if all(operand.static_shape is not None for operand in operands.values()):
        return graph
    guessing = _Guessing(operands, hints, evaluator, limits)
    inputs = {name: guessing.settle(graph.operands[name], None) for name in graph.inputs}
    if graph.priced:
        for name, operand in operands.items():
            if name not in inputs:
                guessing.settle(operand, None)
    else:
        guessing.run(graph, inputs)
    notes = [note for name, note in guessing.notes.items() if name not in graph.ranges]
    if len(notes) > _MAX_LISTED:
        notes[_MAX_LISTED:] = [
            f"{len(notes) - _MAX_LISTED} more shapes are assumed in the same way"
        ]
    return replace(guessing.annotate(graph), assumptions=tuple(notes))


def _hinted_dims(hints: Hints, operands: Mapping[str, Operand]) -> dict[str, int]:
    """A dimension's name carries its size to the inputs that have no hint of their own."""
    return {
        dim: size
        for name, sizes in hints.items()
        if name in operands and len(dims := operands[name].shape or ()) == len(sizes)
        for dim, size in zip(dims, sizes, strict=True)
        if isinstance(dim, str)
    }


class _Guessing(Propagation):
    """The same pass, but wherever a dimension is unknown it takes one and goes on."""

    def __init__(
        self,
        certain: Mapping[str, Operand],
        hints: Hints,
        evaluator: Evaluator,
        limits: ModelLimits,
    ) -> None:
        # A guess that comes out absurdly large is no fault of the model.
        super().__init__(evaluator, replace(limits, max_tensor_bytes=2**200), unverified=True)
        self._certain, self._hints = certain, hints
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._hinted_dims = _hinted_dims(hints, certain)
        self._named_dims = dict(self._hinted_dims)
        # Operands whose shape or value rests on a guess of ours rather than on the user's hints.
        self._guessed: set[str] = set()
        self.notes: dict[str, str] = {}

    def branch_taken(self, op: Operation, known: Mapping[str, Operand]) -> Graph | None:
        return None

    def fold(
        self, op: Operation, outputs: list[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand] | None:
        if sum(operand.estimated_bytes for operand in outputs) > _MAX_FOLDED_BYTES:
            return None
        return super().fold(op, outputs, known, graph)

    def visit(
        self, op: Operation, known: Mapping[str, Operand], graph: Graph
    ) -> tuple[Operation, list[Operand]]:
        try:
            op, outputs = super().visit(op, known, graph)
        except InvalidModel:  # the guesses or the hints do not suit this operation
            outputs = [graph.operands[name] for name in op.writes]
        rests_on_guess = bool(op.bodies) or not self._guessed.isdisjoint(op.reads)
        first = known[op.reads[0]] if op.reads else Operand("")
        for operand in outputs:
            varies = operand.constant or self._certain[operand.name].static_shape is None
            if rests_on_guess and varies:
                self._guessed.add(operand.name)
        return op, [self.settle(operand, (op, first)) for operand in outputs]

    def settle(self, operand: Operand, source: tuple[Operation, Operand] | None) -> Operand:
        """`source` is the operation that writes the operand, with that operation's first input."""
        name, certain = operand.name, self._certain[operand.name]
        shape = operand.static_shape
        is_cache = source and name in updated_caches(source[0])  # whose shape is our own work
        if certain.static_shape is not None:
            shape = certain.static_shape
        elif name in self._hints:
            shape = self._hints[name]
            self._guessed.discard(name)
            self.notes[name] = f"{name!r} is taken to be {format_shape(shape)}, as hinted"
        elif shape is None and not source and self._follows_from_hints(operand):
            shape = self._guess_input(operand)
            self.notes[name] = f"{name!r} is taken to be {format_shape(shape)}, as hinted by name"
        elif shape is None or (certain.defies_inference and not is_cache):
            if shape is None:
                shape = self._guess(operand, *source) if source else self._guess_input(operand)
            self._guessed.add(name)
            why = "is known only at run time" if source else f"is {format_shape(operand.shape)}"
            self.notes[name] = f"the shape of {name!r} {why}; assumed {format_shape(shape)}"
        self._shapes[name] = shape
        return (
            operand
            if operand.constant or operand.kind != "tensor"
            else replace(operand, shape=shape)
        )

    def annotate(self, graph: Graph) -> Graph:
        return with_operands(graph, self._annotated)

    def _annotated(self, operand: Operand) -> Operand:
        if operand.static_shape is not None:
            return operand
        return replace(
            operand,
            assumed_shape=self._shapes.get(operand.name, self._guess_input(operand)),
            hinted=operand.name in self._shapes and operand.name not in self._guessed,
        )

    def _follows_from_hints(self, operand: Operand) -> bool:
        return operand.shape is not None and all(
            isinstance(dim, int) or dim in self._hinted_dims for dim in operand.shape
        )

    def _guess_input(self, operand: Operand) -> tuple[int, ...]:
        shape = (None,) if operand.shape is None else operand.shape
        dims = []
        for axis, dim in enumerate(shape):
            guess = assumed_size(dim, axis, len(shape))
            if isinstance(dim, str):
                guess = self._named_dims.setdefault(dim, guess)
            dims.append(dim if isinstance(dim, int) else guess)
        return tuple(dims)

    def _guess(self, operand: Operand, op: Operation, first: Operand) -> tuple[int, ...]:
        """Most operations of unknown output size select from their first input."""
        like = first.static_shape or self._shapes.get(first.name, ())
        if operand.shape is None:
            return like
        if op.type == "NonZero":
            like = (len(like), math.prod(like))
        elif len(like) != len(operand.shape):
            like = (ASSUMED_LENGTH,) * len(operand.shape)
        pairs = zip(operand.shape, like, strict=True)
        return tuple(dim if isinstance(dim, int) else stand_in for dim, stand_in in pairs)
