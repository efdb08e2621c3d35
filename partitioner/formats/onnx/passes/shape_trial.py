"""Learns an operation's output shapes by running its kernel on ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from partitioner.errors import InvalidModel
from partitioner.formats.onnx.passes.evaluation import evaluate_on_ones, signature
from partitioner.formats.onnx.passes.folding_budget import SESSION_VISITS, FoldingBudget
from partitioner.formats.onnx.passes.kernel_cost import POOLS, WINDOWED, cost_of
from partitioner.graph import Dim, Graph, Operand, Operation, Shape

_STAND_IN_SIZE = 16
_KEEPS_RANK = ("Resize", "Upsample", "Slice", "Concat", "Einsum")

Sizes = tuple[int, ...]


class ShapeTrials:
    def __init__(self, budget: FoldingBudget) -> None:
        self._budget = budget
        # An empty list where the kernel refused.
        self._results: dict[object, list[Sizes]] = {}

    def shapes(
        self,
        op: Operation,
        inferred: list[Operand],
        known: Mapping[str, Operand],
        graph: Graph,
        infer: Callable[[Operation, Mapping[str, Operand], Graph], list[Operand]],
    ) -> list[Shape | None] | None:
        """None if it takes too much work, or too little is known of the inputs."""
        inputs = [known[name] for name in op.inputs if name]
        if any(operand.shape is None for operand in inputs):
            return None
        if op.type in WINDOWED:
            return self._of_window(op, inputs, inferred, graph)
        if any(operand.shape is None for operand in inferred):
            return None
        certain = all(operand.static_shape is not None for operand in inputs)
        filled = [_sized(operand, _STAND_IN_SIZE) for operand in inputs]
        try:
            expected = inferred if certain else infer(op, {o.name: o for o in filled}, graph)
        except InvalidModel:  # the stand-ins do not suit the operation
            return None
        # A size that follows from values, which are ones, is no larger than the inputs' sizes.
        longest = max((size for o in filled for size in o.estimated_shape), default=1)
        actual = self._run(op, filled, [_sized(o, longest) for o in expected], graph)
        if not actual:
            # Without a kernel for these very inputs, there is nothing to disagree with.
            return [o.shape for o in inferred] if certain and actual is not None else None
        return [
            _corrected(operand.shape or (), sizes, certain)
            for operand, sizes in zip(inferred, actual, strict=True)
        ]

    def _of_window(
        self, op: Operation, inputs: list[Operand], inferred: list[Operand], graph: Graph
    ) -> list[Shape | None] | None:
        """Each spatial axis goes by itself, so one channel of one item tells all."""
        image, filters = inputs[0].shape or (), () if op.type in POOLS else inputs[1].shape or ()
        kernel: Sequence[Any] = filters[2:] or op.attributes.get("kernel_shape", ())
        if len(image) < 3 or not all(isinstance(size, int) for size in kernel):
            return None
        channels = filters[0] if filters else image[1]
        if op.type == "ConvTranspose":
            group = op.attributes.get("group", 1)
            channels = filters[1] * group if isinstance(filters[1], int) else None
        stand_in = _STAND_IN_SIZE + max(kernel, default=1) * max(
            op.attributes.get("dilations") or [1]
        )
        small = [_sized(Operand("image", "float32", (1, 1, *image[2:])), stand_in)]
        small += [Operand("filter", "float32", (1, 1, *kernel))] if filters else []
        attributes = {name: value for name, value in op.attributes.items() if name != "group"}
        names = tuple(operand.name for operand in small)
        alone = replace(op, inputs=names, outputs=("result",), attributes=attributes, native=None)
        actual = self._run(alone, small, [], graph)
        if not actual:
            return None
        fixed = "output_shape" in op.attributes
        sizes = [
            size if fixed or isinstance(dim, int) else None
            for dim, size in zip(image[2:], actual[0][2:], strict=True)
        ]
        return [(image[0], channels, *sizes)] * len(inferred)

    def _run(
        self, op: Operation, inputs: list[Operand], expected: list[Operand], graph: Graph
    ) -> list[Sizes] | None:
        key = signature(op, inputs, graph)
        if key not in self._results:
            cost = cost_of(op, inputs, expected)
            if cost is None or not self._budget.grants_trial(cost):
                return None
            self._budget.visit(SESSION_VISITS)
            values = evaluate_on_ones(op, {operand.name: operand for operand in inputs}, graph)
            self._results[key] = [value.shape for value in values or ()]
        return self._results[key]


def without_trial(op: Operation, inferred: Operand, first_input: Operand) -> Shape | None:
    """What is certain of an unreliable shape all the same."""
    shape, source = inferred.shape, first_input.shape
    if op.type in WINDOWED and source is not None:
        return (*(shape or ())[:2], *[None] * len(source))[: len(source)]
    if shape is None or op.type not in _KEEPS_RANK:
        return None
    return (None,) * len(shape)


def _sized(operand: Operand, stand_in: int) -> Operand:
    sizes = (dim if isinstance(dim, int) else stand_in for dim in operand.shape or ())
    return replace(operand, shape=tuple(sizes))


def _corrected(inferred: Sequence[Dim], actual: Sizes, certain: bool) -> Shape | None:
    """`certain` is false if the trial ran on stand-ins for unknown sizes."""
    if len(inferred) != len(actual):
        return actual if certain and None not in inferred else None
    return tuple(
        dim if not isinstance(dim, int) or dim == size else size if certain else None
        for dim, size in zip(inferred, actual, strict=True)
    )
