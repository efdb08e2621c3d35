"""The types and shapes of one operation's outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from partitioner.errors import InvalidModel, suggest
from partitioner.formats.onnx.caches import GROUP_QUERY_ATTENTION, cache_shapes
from partitioner.formats.onnx.operators import find_schema, known_types
from partitioner.formats.onnx.passes.evaluation import (
    evaluate_on_ones,
    runtime_message,
    runtime_types,
    signature,
)
from partitioner.formats.onnx.passes.folding_budget import SESSION_VISITS, FoldingBudget
from partitioner.formats.onnx.passes.kernel_cost import worst_case_cost
from partitioner.formats.onnx.passes.shape_trial import ShapeTrials, without_trial
from partitioner.formats.onnx.passes.unreliable_shapes import (
    TRIED_TYPES,
    needs_trial,
    reliable_part,
)
from partitioner.formats.onnx.type_protos import operand_from_type, type_of
from partitioner.formats.onnx.writer import node_proto
from partitioner.graph import Graph, Operand, Operation, format_shape
from partitioner.graph.dtypes import dtype_of

# Shapes, axes and pads are short. Of longer constants, only the type matters.
_MAX_TELLING_ELEMENTS = 256
# Before opset 16, ONNX infers no shape for these; the strict comparisons broadcast alike.
_INFERRED_AS = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}

# Their constants are weights, which differ from layer to layer and decide no shape.
_BLIND_TO_VALUES = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Where", "PRelu", "Clip", "MatMul", "Gemm", "Conv"),
    *("BatchNormalization", "LayerNormalization", "InstanceNormalization", "MatMulInteger"),
    *("QuantizeLinear", "DequantizeLinear", "com.microsoft:MatMulNBits"),
    *("SimplifiedLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization"),
}

# Their kernels end the process on inputs that inference rejects.
_ABORT_ON_A_WRONG_RANK = (
    *("GridSample", "MaxRoiPool", "Multinomial", "QLinearWhere"),
    *("ReverseSequence", "RoiAlign", "Upsample"),
)


class Inference:
    """If `unverified`, it keeps the shapes that are neither reliable nor tried."""

    def __init__(
        self, budget: FoldingBudget, trials: ShapeTrials, *, unverified: bool = False
    ) -> None:
        self._budget, self._trials, self._unverified = budget, trials, unverified
        # Most of a network repeats a few layers.
        self._answers: dict[object, list[Operand]] = {}

    def outputs(self, op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
        """One operand for each of `op.writes`. Raises InvalidModel if the inputs do not suit it.

        A shape that the file declares is believed only of a vendor operation: they go stale.
        """
        if op.vendor:
            return _as_declared(op, graph)
        key = _question(op, known, graph)
        if answer := self._answers.get(key):
            return [
                Operand(name, each.dtype, each.shape, defies_inference=each.defies_inference)
                for name, each in zip(op.writes, answer, strict=True)
            ]
        inferred = []
        if all(known[name].dtype for name in op.reads):
            inferred = self._infer(op, known, graph)
        outputs = self._reliable(op, inferred, known, graph)
        if key and inferred and all(each.dtype and each.kind == "tensor" for each in inferred):
            self._answers[key] = outputs
        return outputs

    def _reliable(
        self, op: Operation, inferred: list[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand]:
        outputs = with_declared_types(op, inferred, graph)
        if op.type == "Dropout":  # early opsets infer no shape for the mask
            return [replace(operand, shape=outputs[0].shape) for operand in outputs]
        shapes = [o.shape for o in (outputs if self._unverified else reliable_part(op, outputs))]
        if op.type == GROUP_QUERY_ATTENTION:
            shapes = list(map(cache_shapes(op, known).get, op.writes, shapes))
        if inferred and op.type in TRIED_TYPES and needs_trial(op, known):
            tried = self._trials.shapes(op, outputs, known, graph, self._infer)
            if tried or not self._unverified:
                shapes = tried or [without_trial(op, o, known[op.inputs[0]]) for o in outputs]
        return [
            operand
            if shape == operand.shape
            else replace(operand, shape=shape, defies_inference=True)
            for operand, shape in zip(outputs, shapes, strict=True)
        ]

    def _infer(self, op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
        if op.type in _INFERRED_AS and find_schema(op.type, graph.opsets):
            return self._infer(replace(op, type=_INFERRED_AS[op.type]), known, graph)
        schema, complaint = find_schema(op.type, graph.opsets), None
        if schema is not None and schema.has_type_and_shape_inference_function:
            try:
                operands = _by_onnx(schema, op, known, graph)
                if all(operand.dtype for operand in operands):
                    return operands
            # Both libraries raise many kinds of error from native code, with no common base.
            except Exception as error:
                complaint = error
        self._budget.visit(SESSION_VISITS)
        try:
            return runtime_types(op, known, graph)
        except Exception as error:
            # Without a kernel on this processor, another device may still take the operation.
            if complaint is None and "NOT_IMPLEMENTED" in str(error):
                return []
            if operands := self._in_spite_of_inference(op, known, graph):
                return operands
            inputs = ", ".join(
                f"{name!r} {known[name].dtype} {format_shape(known[name].shape)}"
                for name in filter(None, op.inputs)
            )
            raise InvalidModel(
                f"operation {op.name!r} ({op.type}) is invalid with {inputs or 'no inputs'}: "
                f"{runtime_message(complaint or error)}"
            ) from error

    def _in_spite_of_inference(
        self, op: Operation, known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand]:
        """Some kernels take what inference rejects, such as Range's bounds as vectors of one."""
        inputs = [known[name] for name in op.reads]
        if op.bodies or op.type.rpartition(":")[2] in _ABORT_ON_A_WRONG_RANK:
            return []
        if any(o.static_shape is None or o.dtype == "string" for o in inputs):
            return []
        cost = worst_case_cost(op, inputs)
        if op.type not in known_types() or cost is None or not self._budget.grants_trial(cost):
            return []
        self._budget.visit(SESSION_VISITS)
        values = evaluate_on_ones(op, known, graph)
        constant = all(operand.data for operand in inputs)
        return [
            Operand(name, dtype_of(value), value.shape if constant else None)
            for name, value in zip(op.writes, values or (), strict=False)
            if isinstance(value, np.ndarray)
        ]


def _question(op: Operation, known: Mapping[str, Operand], graph: Graph) -> object:
    """Equal for operations whose outputs are inferred alike. None if it takes more to tell."""
    inputs = [known[name] for name in op.inputs if name]
    if op.bodies or any(each.kind != "tensor" for each in inputs):
        return None
    declared = tuple(graph.operands[name].dtype for name in op.writes)
    return signature(op, inputs, graph, with_values=op.type not in _BLIND_TO_VALUES), declared


def with_declared_types(op: Operation, found: Iterable[Operand], graph: Graph) -> list[Operand]:
    """One for each of `op.writes`: the one found, if the file agrees, or else the file's."""
    typed = {operand.name: operand for operand in found if operand.dtype}
    for declared in (graph.operands[name] for name in op.writes):
        operand = typed.setdefault(declared.name, replace(declared, shape=None))
        if declared.dtype not in (None, operand.dtype):
            raise InvalidModel(
                f"operand {declared.name!r} is declared as {declared.dtype}, but operation "
                f"{op.name!r} ({op.type}) gives {operand.dtype}"
            )
    return [typed[name] for name in op.writes]


def _as_declared(op: Operation, graph: Graph) -> list[Operand]:
    declared = [graph.operands[name] for name in op.writes]
    for operand in declared:
        if operand.dtype is None:
            raise InvalidModel(
                f"operation {op.name!r} has the unknown type {op.type!r}. If it is a vendor "
                f"operation, declare its output {operand.name!r}{suggest(op.type, known_types())}"
            )
    return declared


def _by_onnx(
    schema: onnx.defs.OpSchema, op: Operation, known: Mapping[str, Operand], graph: Graph
) -> list[Operand]:
    values = {
        name: numpy_helper.from_array(data.array(), name)
        for name in op.reads
        if op.type not in _BLIND_TO_VALUES
        and (data := known[name].data)
        and math.prod(known[name].estimated_shape) <= _MAX_TELLING_ELEMENTS
    }
    types = onnx.shape_inference.infer_node_outputs(
        schema,
        node_proto(op, graph.opsets),
        {name: type_of(known[name]) for name in op.reads},
        values,
        opset_imports=[helper.make_opsetid(*entry) for entry in graph.opsets.items()],
        ir_version=graph.native.ir_version,
    )
    return [operand_from_type(name, types.get(name, onnx.TypeProto())) for name in op.writes]
