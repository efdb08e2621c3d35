"""Operators that real models need and OpenVINO gets wrong, written in ones that it gets right."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from devices.base import RefusedAtPrepare
from devices.openvino.emitter import Builder
from devices.openvino.forms import Use
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import is_float
from partitioner.graph.rewriting import names_in

# Adds what stands for the operation, and writes its outputs.
Repair = Callable[[Builder, Use], object]

_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
_SUMS = ("Add", "Sub", "Sum", "Mean")


def unchanged(b: Builder, use: Use) -> None:
    b.operations.append(use.op)


def in_need_of_repair(graph: Graph) -> dict[str, str]:
    """Reasons to refuse, for a runtime that hands OpenVINO the model as it is."""
    b = Builder(graph, names_in(graph))
    reasons: dict[str, str] = {}
    for op in graph.operations:
        REPAIRS.get(op.type, unchanged)(b, Use(op, graph))
        if b.operations[-1] is not op or any(map(in_need_of_repair, op.bodies.values())):
            reasons[op.name] = RefusedAtPrepare(
                f"only the `openvino` driver gets this {op.type} right"
            )
    return reasons


def _range(b: Builder, use: Use) -> None:
    """OpenVINO counts the distance from the start to the limit whichever way it lies."""
    start, limit, delta = use.op.inputs
    bounded = b.add("Max" if use.numbers(2)[0] > 0 else "Min", start, limit)
    b.operations.append(replace(use.op, inputs=(start, bounded, delta)))


def _extreme(b: Builder, use: Use) -> None:
    """It starts from the last finite number, so the maximum of a masked row is not -inf."""
    op, dtype = use.op, use.result.dtype
    if not is_float(dtype):
        return unchanged(b, use)
    infinity = b.constant(math.inf if op.type == "ReduceMin" else -math.inf, dtype)
    differs = b.add("Cast", b.add("Not", b.add("Equal", op.inputs[0], infinity)), to=dtype)
    any_does = b.add("ReduceMax", differs, *op.inputs[1:], **op.attributes)
    finite = b.add(op.type, *op.inputs, **op.attributes)
    b.add("Where", b.add("Cast", any_does, to="bool"), finite, infinity, output=op.outputs[0])
    return None


def _clip(b: Builder, use: Use) -> None:
    """An attribute that is left out stands for the last finite number, and not for an infinity."""
    op, dtype = use.op, str(use.result.dtype)
    if use.opset >= 11 or len(op.attributes) == 2:
        return unchanged(b, use)
    last = float(np.finfo(dtype).max)
    raised = b.add("Max", *op.inputs, b.constant(op.attributes.get("min", -last), dtype))
    b.add("Min", raised, b.constant(op.attributes.get("max", last), dtype), output=op.outputs[0])
    return None


def _widened(b: Builder, use: Use) -> Operation:
    """It takes one element for a scalar, and so loses the axes that only such an operand has."""
    operands = [use.graph.operands[name] for name in use.op.inputs]
    rank = len(use.result.shape or ())
    lacking = {each.name: rank - len(each.shape or ()) for each in operands}
    widest = [each for each in operands if not lacking[each.name]]
    narrow = [each.name for each in operands if lacking[each.name] and not each.constant]
    if not narrow or any(set(each.shape or ()) != {1} for each in widest):
        return use.op
    widened = {}
    for name in narrow:
        axes = list(range(lacking[name]))
        widened[name] = (
            b.add("Unsqueeze", name, axes=axes)
            if use.opset < 13
            else b.add("Unsqueeze", name, b.constant(axes))
        )
    return replace(use.op, inputs=tuple(widened.get(n, n) for n in use.op.inputs))


def _broadcast(b: Builder, use: Use) -> None:
    b.operations.append(_widened(b, use))


def _power(b: Builder, use: Use) -> None:
    """It takes a square root for a power of a half, and so minds the sign of -inf and -0."""
    op, dtype = _widened(b, use), use.result.dtype
    if is_float(dtype) and {abs(each) for each in use.numbers(1)} == {0.5}:
        base, exponent = op.inputs
        for size in (math.inf, 0.0):
            is_edge = b.add("Equal", base, b.constant(-size, dtype))
            base = b.add("Where", is_edge, b.constant(size, dtype), base)
        op = replace(op, inputs=(base, exponent))
    b.operations.append(op)


def _sum(b: Builder, use: Use) -> None:
    """On a free shape it makes a convolution add to the other term in place, and at some sizes
    then loses the convolution. A tensor that is read twice is not fused in that way.
    """
    op = _widened(b, use)
    terms = [at for at in range(len(op.inputs)) if use.is_variable(at)]
    if len(terms) > 1 and use.result.static_shape is None:
        inputs = list(op.inputs)
        for at in terms:
            if _is_convolved(use.graph, use.op.inputs[at]):
                inputs[at] = b.add("Max", inputs[at], inputs[at])
                op = replace(op, inputs=tuple(inputs))
    b.operations.append(op)


def _is_convolved(graph: Graph, name: str) -> bool:
    """Whether it is a convolution's result, but for operations that may be folded into that."""
    while (op := graph.producers.get(name)) and op.type not in _CONVOLUTIONS:
        read = [each for each in op.reads if not graph.operands[each].constant]
        if not read or (len(read) > 1 and op.type in _SUMS):
            return False
        name = read[0]
    return op is not None


def _seed() -> float:
    """Without one, all its generators give the same sequence."""
    return float(1 + secrets.randbelow(2**22))


def _uniform(b: Builder, use: Use) -> None:
    op = use.op
    b.add(op.type, *op.inputs, output=op.outputs[0], seed=_seed(), **op.attributes)


def _normal(b: Builder, use: Use) -> None:
    """The Box-Muller transform. OpenVINO's own feeds it one uniform sequence twice."""

    def apply(op_type: str, number: float, name: str, output: str = "") -> str:
        return b.add(op_type, b.constant(number, "float32"), name, output=output)

    first, second = (b.add("RandomUniformLike", *use.op.inputs, seed=_seed()) for _ in range(2))
    radius = b.add("Sqrt", apply("Mul", -2, b.add("Log", apply("Sub", 1, first))))
    standard = b.add("Mul", radius, b.add("Cos", apply("Mul", 2 * math.pi, second)))
    scaled = apply("Mul", use.attribute("scale"), standard)
    apply("Add", use.attribute("mean"), scaled, use.op.outputs[0])


def _to_steps(b: Builder, real: str, scale: str, zero: str, dtype: str, output: str) -> None:
    limits = np.iinfo(dtype)
    steps = b.add("Add", b.add("Round", b.add("Div", real, scale)), zero)
    raised = b.add("Max", steps, b.constant(limits.min, "float32"))
    b.add("Cast", b.add("Min", raised, b.constant(limits.max, "float32")), to=dtype, output=output)


def _quantise(b: Builder, use: Use) -> None:
    """With a run-time scale it rounds ties another way. Constants are left for it to fuse."""
    if not use.is_variable(1) and not use.is_variable(2):
        return unchanged(b, use)
    real, scale, *given = filter(None, use.op.inputs)
    zero = b.add("Cast", *given, to="float32") if given else b.constant(0, "float32")
    return _to_steps(b, real, scale, zero, str(use.result.dtype), use.op.outputs[0])


def _quantise_dynamically(b: Builder, use: Use) -> None:
    """It also gives a tensor of zeros a scale of 0, and divides by that."""
    (real,), (result, scale, zero) = use.op.inputs, use.op.outputs
    nought, one = (b.constant(number, "float32") for number in (0, 1))
    low = b.add("Min", b.add("ReduceMin", real, keepdims=0), nought)
    width = b.add("Sub", b.add("Max", b.add("ReduceMax", real, keepdims=0), nought), low)
    step = b.add("Div", width, b.constant(255, "float32"))
    scale = b.add("Where", b.add("Equal", width, nought), one, step, output=scale)
    offset = b.add("Round", b.add("Div", b.add("Neg", low), scale))
    b.add("Cast", offset, to="uint8", output=zero)
    _to_steps(b, real, scale, offset, "uint8", result)


_BROADCASTING = "Mul Div Mod Min Max And Or Xor Where Equal Less LessOrEqual Greater GreaterOrEqual"

REPAIRS: dict[str, Repair] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    **dict.fromkeys(_SUMS, _sum),
    "Pow": _power,
    "Range": _range,
    "Clip": _clip,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
    "RandomUniformLike": _uniform,
    "RandomNormalLike": _normal,
    "QuantizeLinear": _quantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
}
