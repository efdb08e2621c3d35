"""Computes an operation ahead of time when its result cannot depend on the inputs' values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from partitioner.dtypes import Array, dtype_of
from partitioner.formats.evaluation import evaluate
from partitioner.formats.operators import RANDOM_TYPES, known_types
from partitioner.formats.weights import LARGE_BYTES, Spill
from partitioner.graph import Graph, Operand, Operation

# Folding a DequantizeLinear would turn quantised weights into floats.
_NEVER_FOLDED = {*RANDOM_TYPES, "DequantizeLinear", "com.microsoft:DequantizeLinear"}
# Their size is unknown until they run, but is bounded by their input's.
_BOUNDED_BY_INPUT = {"NonZero", "Unique", "Compress"}
_LARGEST_ITEM_BYTES = 8


class Folder:
    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._spill = Spill()
        # Exporters repeat the same arithmetic in every layer.
        self._results: dict[object, Sequence[Array]] = {}

    def fold(
        self, op: Operation, outputs: Sequence[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand] | None:
        """The outputs as constants, or None if the operation has to run with the model."""
        if op.type == "Identity" and op.reads and known[op.reads[0]].constant:
            return [replace(known[op.reads[0]], name=outputs[0].name)]
        values = _from_shape(op, known) or self._from_values(op, outputs, known, graph)
        if values is None:
            return None
        return [
            Operand(name, dtype_of(array), array.shape, True, self._spill.keep(array))
            for name, array in zip(op.writes, values, strict=True)
        ]

    def _from_values(
        self, op: Operation, outputs: Sequence[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> Sequence[Array] | None:
        # A body or a model-local function may loop for ever, or draw random numbers.
        if op.bodies or op.type in _NEVER_FOLDED or op.type not in known_types():
            return None
        inputs = [known[name] for name in op.inputs if name]
        if not all(o.data for o in inputs) or any(o.kind != "tensor" for o in outputs):
            return None
        if all(operand.static_shape is not None for operand in outputs):
            size = sum(operand.estimated_bytes for operand in outputs)
        elif op.type in _BOUNDED_BY_INPUT:
            shape = inputs[0].estimated_shape
            size = math.prod(shape) * (len(shape) + len(outputs)) * _LARGEST_ITEM_BYTES
        else:
            return None
        if size > self._budget_bytes:
            return None
        self._budget_bytes -= size
        small = size + sum(operand.estimated_bytes for operand in inputs) < LARGE_BYTES
        key = _key(op, inputs) if small else None
        if key not in self._results:
            try:
                values = evaluate(op, known, graph)
            except Exception:  # left in the model, it fails or succeeds just as it would have
                return None
            if any(dtype_of(v) != o.dtype for v, o in zip(values, outputs, strict=True)):
                return None
            if key is None:
                return values
            self._results[key] = values
        return self._results[key]


def _key(op: Operation, inputs: Sequence[Operand]) -> object:
    return (
        op.type,
        op.native.SerializeToString() if op.native is not None else repr(op.attributes),
        tuple(map(bool, op.inputs)),
        tuple(map(bool, op.outputs)),
        tuple((o.dtype, o.shape, o.data and o.data.digest) for o in inputs),
    )


def _from_shape(op: Operation, known: Mapping[str, Operand]) -> list[Array] | None:
    if op.type not in ("Shape", "Size") or (shape := known[op.inputs[0]].shape) is None:
        return None
    dims = shape[op.attributes.get("start", 0) : op.attributes.get("end")]
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) < len(dims):
        return None
    return [np.array(numbers if op.type == "Shape" else math.prod(numbers), np.int64)]
