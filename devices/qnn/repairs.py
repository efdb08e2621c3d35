"""Rewrites a step, on its way to QNN, into forms that it takes and gets right."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from devices.openvino.emitter import Builder
from devices.openvino.forms import Use
from devices.qnn.window_rules import leaves_its_input, pads_of
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import names_in


def repaired(step: Graph) -> Graph:
    b = Builder(step, names_in(step))
    for op in without_dropout(step).operations:
        use = Use(op, step)
        is_float_pool = op.type == "AveragePool" and not op.in_quantised_group
        if is_float_pool and use.result.static_shape and leaves_its_input(use):
            _pool_by_convolving(b, use)
        else:
            b.operations.append(op)
    return replace(step, operands=b.operands, operations=tuple(b.operations))


def without_dropout(graph: Graph) -> Graph:
    """QNN has no Dropout, and counts on the runtime to remove it, which a step's edge prevents."""

    def is_idle(op: Operation) -> bool:
        mask_is_read = any(n in graph.consumers or n in graph.outputs for n in op.writes[1:])
        return op.type == "Dropout" and not any(op.inputs[2:]) and not mask_is_read

    operations = tuple(
        Operation(op.name, "Identity", op.inputs[:1], op.outputs[:1]) if is_idle(op) else op
        for op in graph.operations
    )
    return replace(graph, operations=operations)


def _pool_by_convolving(b: Builder, use: Use) -> None:
    """A depthwise Conv averages whole windows, and a Mul corrects those that hang over an edge."""
    _, channels, *sizes = use.graph.operands[use.op.inputs[0]].estimated_shape
    kernel, dtype = use.attribute("kernel_shape"), use.result.dtype
    strides, rank = use.attribute("strides", [1] * len(kernel)), len(kernel)
    pads, counts_pads = pads_of(use), use.attribute("count_include_pad", 0)
    ends, factors = [], []
    for axis, (size, window) in enumerate(zip(sizes, kernel, strict=True)):
        starts = np.arange(use.result.estimated_shape[2 + axis]) * strides[axis] - pads[axis]
        low, high = (-pads[axis], size + pads[rank + axis]) if counts_pads else (0, size)
        counted = np.minimum(starts + window, high) - np.maximum(starts, low)
        factors.append(window / np.maximum(counted, 1))
        ends.append(max(0, int(starts[-1]) + window - size))
    weights = b.constant(np.full((channels, 1, *kernel), 1 / prod(kernel)), dtype)
    correction = reduce(np.multiply.outer, factors)
    is_exact, result = bool((correction == 1).all()), use.result.name
    means = b.add(
        *("Conv", use.op.inputs[0], weights),
        output=result if is_exact else "",
        group=channels,
        strides=strides,
        pads=[*pads[:rank], *ends],
    )
    if not is_exact:
        b.add("Mul", means, b.constant(correction[None, None], dtype), output=result)
