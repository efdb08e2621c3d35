"""Asks ONNX Runtime about one operation: the types of its outputs, or their values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partitioner.formats.onnx.type_protos import normal_dim, operand_from_type, parse_type
from partitioner.formats.onnx.writer import write_onnx
from partitioner.formats.weights import LARGE_BYTES, MemoryWeights
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import Array, numpy_dtype

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: |\[\w+InferenceError\] "
    r"|\S+\.(?:cc|h):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
)


def runtime_message(error: BaseException) -> str:
    """An error of ONNX or ONNX Runtime on one line, without their source locations."""
    return " ".join(_NOISE.sub("", str(error)).split())[:1000]


def signature(
    op: Operation, inputs: Sequence[Operand], graph: Graph, *, with_values: bool = True
) -> object:
    """Equal for operations that give the same results. Constants go by identity."""
    return (
        op.type,
        op.native.SerializeToString() if op.native is not None else repr(op.attributes),
        tuple(graph.opsets.items()),
        tuple(map(bool, op.inputs)),
        tuple(map(bool, op.outputs)),
        tuple([(o.dtype, o.shape, o.kind, with_values and o.data) for o in inputs]),
    )


def runtime_types(op: Operation, known: Mapping[str, Operand], graph: Graph) -> list[Operand]:
    """Infers what ONNX itself cannot, such as the runtime's own operators."""
    try:
        session = _session(op, known, graph, embed=True)
    except Exception:  # the runtime's errors have no common base
        # It infers no type for some optional outputs, and takes the file's word for them.
        declared = [replace(graph.operands[name], shape=None) for name in op.writes]
        if not any(operand.dtype for operand in declared):
            raise
        session = _session(op, known, graph, embed=True, outputs=declared)
    operands = []
    for output in session.get_outputs():
        operand = operand_from_type(output.name, parse_type(output.type))
        # The runtime reports a scalar and an unknown rank alike.
        if operand.kind == "tensor" and output.shape:
            operand = replace(operand, shape=tuple(map(normal_dim, output.shape)))
        operands.append(operand)
    return operands


def evaluate(
    op: Operation,
    known: Mapping[str, Operand],
    graph: Graph,
    sessions: dict[object, Any] | None = None,
) -> Sequence[Array]:
    """The outputs of an operation whose inputs all have data.

    Opening a session takes far longer than folding a shape, so `sessions` keeps one for each form.
    """
    reads, sessions = op.reads, {} if sessions is None else sessions
    # Without shapes, the kernel alone judges the inputs.
    vague = {
        n: Operand(n, known[n].dtype, kind=known[n].kind, native=known[n].native) for n in reads
    }
    wiring = tuple(reads.index(name) for name in op.inputs if name)
    key = signature(op, list(vague.values()), graph), wiring
    if key not in sessions:
        sessions[key] = _session(op, vague, graph, embed=False), reads
    session, names = sessions[key]
    given = zip(names, reads, strict=True)
    feeds = {name: data.array() for name, read in given if (data := known[read].data)}
    outputs: Sequence[Array] = session.run(None, feeds)
    return outputs


def evaluate_on_ones(
    op: Operation, known: Mapping[str, Operand], graph: Graph
) -> Sequence[Array] | None:
    """With ones for the inputs that have no data. None if the kernel refuses them."""

    def filled(operand: Operand) -> Operand:
        ones = np.ones(operand.estimated_shape, numpy_dtype(str(operand.dtype)))
        return replace(operand, data=MemoryWeights(ones))

    try:
        inputs = {
            name: known[name] if known[name].data else filled(known[name]) for name in op.reads
        }
        return evaluate(op, inputs, graph)
    except Exception:  # the runtime's errors have no common base
        return None


def _session(
    op: Operation,
    known: Mapping[str, Operand],
    graph: Graph,
    *,
    embed: bool,
    outputs: Sequence[Operand] = (),
) -> Any:
    import onnxruntime

    operands = {operand.name: operand for operand in outputs or map(Operand, op.writes)}
    for name in op.reads:
        operand = known[name]
        stays = embed and operand.data and operand.estimated_bytes < LARGE_BYTES
        operands[name] = operand if stays else replace(operand, constant=False)
    inputs = tuple(name for name in op.reads if not operands[name].constant)
    alone = replace(graph, operands=operands, operations=(op,), inputs=inputs, outputs=op.writes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        write_onnx(alone).content, options, ["CPUExecutionProvider"], enable_fallback=False
    )
