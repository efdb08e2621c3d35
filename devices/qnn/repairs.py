"""Rewrites a step, on its way to QNN, into forms that it takes and gets right."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from devices.openvino.emitter import Builder
from devices.openvino.forms import Use
from devices.qnn.rules import scalar_exponent
from devices.qnn.window_rules import leaves_its_input, pads_of
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import names_in

_FLOAT16_MAX = 65504
_LAYER_NORMALISATION = ["Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]


def repaired(step: Graph) -> Graph:
    b = Builder(step, names_in(step))
    for op in without_dropout(step).operations:
        use = Use(op, step)
        can_change = (
            not op.in_quantised_group
            and op.type in _REPAIRS
            and use.result.static_shape is not None
        )
        if not (can_change and _REPAIRS[op.type](b, use)):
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


def _clip_by_comparing(b: Builder, use: Use) -> bool:
    """QNN ignores bounds that are attributes, as they are before opset 11."""
    if use.opset >= 11:
        return False
    # The defaults are float32's limits, which float16 does not reach.
    bounds = np.clip([use.attribute("min"), use.attribute("max")], -_FLOAT16_MAX, _FLOAT16_MAX)
    low, high = (b.constant(bound, use.result.dtype) for bound in bounds)
    b.add("Min", b.add("Max", use.op.inputs[0], low), high, output=use.result.name)
    return True


def _pow_without_logarithm(b: Builder, use: Use) -> bool:
    """QNN's square of -0, or of a negative number too small for float16, is -4."""
    base, exponent = use.op.inputs[0], scalar_exponent(use)
    if exponent == 0.5:
        b.add("Sqrt", base, output=use.result.name)
    elif exponent == 2 and not _is_in_layer_normalisation(use):
        b.add("Mul", base, base, output=use.result.name)
    else:
        return False
    return True


def _is_in_layer_normalisation(square: Use) -> bool:
    """That is fused into one operation, which is right, only while its square is a Pow."""
    graph, chain = square.graph, [square.graph.producers.get(square.op.inputs[0]), square.op]
    while len(chain) < len(_LAYER_NORMALISATION) and (last := chain[-1]):
        readers = graph.consumers.get(last.outputs[0], ())
        is_private = len(readers) == 1 and last.outputs[0] not in graph.outputs
        chain.append(readers[0] if is_private else None)
    if [op and op.type for op in chain] != _LAYER_NORMALISATION or not chain[2]:
        return False
    return Use(chain[2], graph).setting("axes", 1) in ([-1], [square.rank - 1])


def _pool_by_convolving(b: Builder, use: Use) -> bool:
    """A depthwise Conv averages whole windows, and a Mul corrects those that hang over an edge."""
    if not leaves_its_input(use):
        return False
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
    return True


# Each adds what stands for the operation, and says whether it did.
_REPAIRS = {
    "AveragePool": _pool_by_convolving,
    "Clip": _clip_by_comparing,
    "Pow": _pow_without_logarithm,
}
