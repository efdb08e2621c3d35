"""Float16, quantised and sparse weights, which reach their readers through an operator."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from partitioner.formats.tflite import buffer_values
from partitioner.formats.tflite.native import is_variable, record_of
from partitioner.graph import Graph, Operand, Operation


def with_weights_unpacked(graph: Graph, keep: Collection[str]) -> Graph:
    """DEQUANTIZE and DENSIFY become part of the constant, and are written into each reader's step.

    The file stays as small as it was, and a delegate sees the pattern that it knows.
    """
    operands, operations, folded = dict(graph.operands), [], []
    for op in graph.operations:
        source = operands[op.inputs[0]] if len(op.inputs) == 1 and op.inputs[0] else None
        if op.name in keep or source is None or not _unpacks(op, source, graph):
            operations.append(op)
            continue
        result, data = operands[op.outputs[0]], source.data
        if data and op.type == "DEQUANTIZE":
            data = buffer_values.DequantisedWeights(data, record_of(source).tensor.quantization)
        record = replace(record_of(result), recipe=(op, source))
        operands[result.name] = Operand(
            result.name, result.dtype, source.shape, True, data, native=record
        )
        folded.append(op.name)
    return replace(
        graph, operands=operands, operations=tuple(operations), folded=(*graph.folded, *folded)
    )


def _unpacks(op: Operation, source: Operand, graph: Graph) -> bool:
    """Even a model's output: XNNPACK would take it for a weight, and never write it."""
    if op.type not in ("DEQUANTIZE", "DENSIFY") or len(op.outputs) != 1:
        return False
    result, is_sparse = graph.operands[op.outputs[0]], bool(record_of(source).tensor.sparsity)
    if op.type == "DENSIFY":
        fits = is_sparse and result.dtype == source.dtype
    else:
        fits = not is_sparse and result.dtype == "float32" and source.dtype in _STORED_DTYPES
    return fits and source.constant and not is_variable(source)


_STORED_DTYPES = ("float16", "int4", "int8", "uint8", "int16")
