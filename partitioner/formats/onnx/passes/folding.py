"""Computes an operation ahead of time when its result cannot depend on the inputs' values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from partitioner.formats.onnx.passes.constants import Interner
from partitioner.formats.onnx.passes.evaluation import evaluate, signature
from partitioner.formats.onnx.passes.folding_budget import SESSION_VISITS, FoldingBudget
from partitioner.formats.onnx.passes.kernel_cost import KernelCost, cost_of, result_bytes
from partitioner.formats.weights import MemoryWeights, ScratchWeights
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import Array, dtype_of


class ConstantFolder:
    """Only the types whose cost is known are folded.

    That leaves out those that draw random numbers, and DequantizeLinear, which would turn quantised
    weights into floats.
    """

    def __init__(self, budget: FoldingBudget) -> None:
        self._budget, self._scratch = budget, ScratchWeights()
        self.intern = Interner().intern
        # Exporters repeat the same arithmetic in every layer.
        self._results: dict[object, Sequence[Operand] | None] = {}
        self._sessions: dict[object, Any] = {}

    def fold(
        self,
        op: Operation,
        outputs: Sequence[Operand],
        known: Mapping[str, Operand],
        graph: Graph,
        *,
        forced: bool = False,
    ) -> list[Operand] | None:
        """The outputs as constants, or None if the operation has to run with the model.

        A forced operation is folded whatever the work.
        """
        results: Sequence[Operand] | None
        if op.type == "Identity" and op.reads and known[op.reads[0]].constant:
            results = [known[op.reads[0]]]
        elif (sizes := _from_shape(op, known)) is not None:
            results = [self.intern(Operand("", "int64", sizes.shape, True, MemoryWeights(sizes)))]
        else:
            results = self._from_values(op, outputs, known, graph, forced)
        if results is None:
            return None
        return [
            Operand(name, o.dtype, o.shape, True, o.data)
            for name, o in zip(op.writes, results, strict=True)
        ]

    def _from_values(
        self,
        op: Operation,
        outputs: Sequence[Operand],
        known: Mapping[str, Operand],
        graph: Graph,
        forced: bool,
    ) -> Sequence[Operand] | None:
        inputs = [known[name] for name in op.inputs if name]
        if not (inputs and all(o.data for o in inputs)) or any(o.kind != "tensor" for o in outputs):
            return None
        key = signature(op, inputs, graph)
        if key not in self._results:
            if forced:
                size = result_bytes(op, inputs, outputs)
                cost = None if size is None else KernelCost(size, 0, 0)
            else:
                cost = cost_of(op, inputs, outputs)
            if cost is None or not self._budget.grants_fold(cost):
                return None
            self._budget.visit(SESSION_VISITS)
            self._results[key] = self._evaluated(op, outputs, known, graph)
        return self._results[key]

    def _evaluated(
        self, op: Operation, outputs: Sequence[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand] | None:
        try:
            values = evaluate(op, known, graph, self._sessions)
        except Exception:  # left in the model, it fails or succeeds just as it would have
            return None
        if any(dtype_of(v) != o.dtype for v, o in zip(values, outputs, strict=True)):
            return None
        return [
            self.intern(Operand("", dtype_of(array), array.shape, True, self._scratch.keep(array)))
            for array in values
        ]


def _from_shape(op: Operation, known: Mapping[str, Operand]) -> Array | None:
    if op.type not in ("Shape", "Size") or (shape := known[op.inputs[0]].shape) is None:
        return None
    dims = shape[op.attributes.get("start", 0) : op.attributes.get("end")]
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) < len(dims):
        return None
    return np.array(numbers if op.type == "Shape" else math.prod(numbers), np.int64)
