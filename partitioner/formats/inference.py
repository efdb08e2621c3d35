"""The types and shapes of one operation's outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from partitioner.dtypes import dtype_of
from partitioner.errors import InvalidModel, suggest
from partitioner.formats.doubtful_shapes import as_the_kernel_has_them, has_doubtful_shape
from partitioner.formats.evaluation import evaluate_on_ones, runtime_message, runtime_types
from partitioner.formats.onnx_types import operand_from_type, type_of
from partitioner.formats.onnx_writer import node_proto
from partitioner.formats.operators import find_schema, known_types
from partitioner.graph import Graph, Operand, Operation, format_shape

# Shapes, axes and pads are short. Longer constants only lend their type.
_MAX_TELLING_ELEMENTS = 256
_MAX_TRIAL_BYTES = 16 << 20
# Before opset 16, ONNX infers no shape for these; the strict comparisons broadcast alike.
_INFERRED_AS = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}


def infer_outputs(op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
    """One operand for each of `op.writes`. Raises InvalidModel if the inputs do not suit it.

    A shape that the file declares is believed only of a vendor operation: they go stale.
    """
    declared = [graph.operands[name] for name in op.writes]
    if op.vendor:
        for operand in declared:
            if operand.dtype is None:
                raise InvalidModel(
                    f"operation {op.name!r} has the unknown type {op.type!r}. If it is a vendor "
                    f"operation, declare its output {operand.name!r}"
                    f"{suggest(op.type, known_types())}"
                )
        return declared
    inferred = {}
    if all(known[name].dtype for name in op.reads):
        inferred = {operand.name: operand for operand in _infer(op, known, graph) if operand.dtype}
    for operand in declared:
        found = inferred.setdefault(operand.name, replace(operand, shape=None))
        if operand.dtype not in (None, found.dtype):
            raise InvalidModel(
                f"operand {operand.name!r} is declared as {operand.dtype}, but operation "
                f"{op.name!r} ({op.type}) gives {found.dtype}"
            )
    outputs = [inferred[name] for name in op.writes]
    if op.type == "Dropout":  # early opsets infer no shape for the mask
        return [replace(operand, shape=outputs[0].shape) for operand in outputs]
    if has_doubtful_shape(op, known):
        actual = as_the_kernel_has_them(op, outputs, known, graph)
        pairs = zip(actual, outputs, strict=True)
        return [replace(new, defies_inference=new.shape != old.shape) for new, old in pairs]
    return outputs


def _infer(op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
    if op.type in _INFERRED_AS and find_schema(op.type, graph.opsets):
        return _infer(replace(op, type=_INFERRED_AS[op.type]), known, graph)
    schema, complaint = find_schema(op.type, graph.opsets), None
    if schema is not None and schema.has_type_and_shape_inference_function:
        try:
            operands = _by_onnx(schema, op, known, graph)
            if all(operand.dtype for operand in operands):
                return operands
        # Both libraries raise many kinds of error from native code, with no common base.
        except Exception as error:
            complaint = error
    try:
        return runtime_types(op, known, graph)
    except Exception as error:
        # Without a kernel on this processor, another device may still take the operation.
        if complaint is None and "NOT_IMPLEMENTED" in str(error):
            return []
        if not op.bodies and (operands := _by_trial(op, known, graph)):
            return operands
        inputs = ", ".join(
            f"{name!r} {known[name].dtype} {format_shape(known[name].shape)}"
            for name in filter(None, op.inputs)
        )
        raise InvalidModel(
            f"operation {op.name!r} ({op.type}) is invalid with {inputs or 'no inputs'}: "
            f"{runtime_message(complaint or error)}"
        ) from error


def _by_trial(op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
    """Some kernels take what inference rejects, such as Range's bounds as one-element vectors."""
    inputs = [known[name] for name in op.reads]
    if (
        op.type not in known_types()
        or any(operand.static_shape is None or operand.dtype == "string" for operand in inputs)
        or sum(operand.estimated_bytes for operand in inputs) > _MAX_TRIAL_BYTES
    ):
        return []
    values = evaluate_on_ones(op, known, graph)
    constant = all(operand.data for operand in inputs)
    return [
        Operand(name, dtype_of(value), value.shape if constant else None)
        for name, value in zip(op.writes, values or (), strict=False)
        if isinstance(value, np.ndarray)
    ]


def _by_onnx(
    schema: onnx.defs.OpSchema, op: Operation, known: Mapping[str, Operand], graph: Graph
) -> list[Operand]:
    values = {
        name: numpy_helper.from_array(data.array(), name)
        for name in op.reads
        if (data := known[name].data)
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
