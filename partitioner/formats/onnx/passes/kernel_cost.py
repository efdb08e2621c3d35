"""At most what it takes to run one operation while planning, for the types where that is known.

These are upper bounds for keeping planning short, not the estimates that plans are priced with.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from partitioner.formats.limits import MAX_RANK
from partitioner.graph import Operand, Operation
from partitioner.graph.dtypes import BITS

POOLS = ("MaxPool", "AveragePool", "LpPool")
WINDOWED = (*POOLS, "Conv", "ConvTranspose")

_COPIES = "ConstantOfShape Flatten Identity Reshape Squeeze Unsqueeze"
# They touch no more of their first input than they give.
_SELECTS = ("Gather", "GatherElements", "GatherND", "Slice")
_PLAIN = """
    Abs Add And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil
    CenterCropPad Clip Compress Concat CumSum DepthToSpace Div DynamicQuantizeLinear Equal Expand
    EyeLike Floor GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish
    Hardmax IsInf IsNaN LeakyRelu Less LessOrEqual Max Mean Min Mul Neg NonZero Not OneHot Or PRelu
    Pad QuantizeLinear Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Relu ReverseSequence Round Scatter ScatterElements ScatterND Shrink
    Sign SpaceToDepth Split Sqrt Sub Sum ThresholdedRelu Tile Transpose Trilu Where Xor
    com.microsoft:QuantizeLinear"""
_TRANSCENDENTAL = """
    Acos Acosh AffineGrid Asin Asinh Atan Atanh BatchNormalization BlackmanWindow Celu Cos Cosh Elu
    Erf Exp Gelu GroupNormalization HammingWindow HannWindow InstanceNormalization
    LayerNormalization Log LogSoftmax LpNormalization MelWeightMatrix Mish Pow RMSNormalization
    ReduceLogSum ReduceLogSumExp Selu Sigmoid Sin Sinh Softmax Softplus Softsign StringConcat Tan
    Tanh"""
# Nanoseconds for each element.
_RATES = {
    op_type: rate
    for rate, types in [
        (0, _COPIES),
        (4, " ".join(_SELECTS)),
        (8, _PLAIN),
        (64, _TRANSCENDENTAL),
        (64, "Resize Upsample"),
        (1024, "Mod TopK Unique"),
    ]
    for op_type in types.split()
}
_PRODUCTS = ("MatMul", "MatMulInteger", "Gemm")
# For each multiplication and addition, which take a hundred times longer on subnormal numbers.
_PRODUCT_RATE = 8
# Their size is unknown until they run, but is bounded by their input's.
_BOUNDED_BY_INPUT = ("NonZero", "Unique", "Compress")
_LARGEST_ITEM_BYTES = 8
# A string is held by the runtime and by Python, which may take four bytes for a character.
STRING_OVERHEAD_BYTES, _BYTES_PER_CHARACTER = 128, 8


@dataclass(frozen=True, slots=True)
class KernelCost:
    result_bytes: int
    # With the inputs, and the kernel's own scratch space.
    peak_bytes: int
    # Roughly in nanoseconds.
    work: int


def cost_of(
    op: Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> KernelCost | None:
    """None if it cannot be told. The inputs' shapes are static."""
    item_bytes = _string_bytes(inputs)
    given = _bytes(inputs, item_bytes)
    if op.type in WINDOWED:
        return _windowed(op, inputs, given)
    if (result := result_bytes(op, inputs, outputs)) is None:
        return None
    touched = [*outputs, *(inputs[1:] if op.type in _SELECTS else inputs)]
    elements = max(map(_span, touched))
    if op.type in _RATES:
        rank = max(len(operand.estimated_shape) for operand in touched)
        # Each input is broadcast in a pass of its own, and an index takes a step for each axis.
        passes = 1 if op.type == "Concat" else len(inputs)
        work = elements * passes * (_RATES[op.type] and _RATES[op.type] + rank)
    elif op.type in _PRODUCTS:
        work = _PRODUCT_RATE * elements * max(inputs[0].estimated_shape[-2:], default=1)
    elif op.type == "Einsum":
        elements = math.prod(map(_span, inputs))
        work = 8 * elements
    else:
        return None
    # A kernel may copy its operands, and all but the plainest widen them or index them.
    scratch = result if _RATES.get(op.type, 9) <= 8 else result + 4 * elements * _LARGEST_ITEM_BYTES
    peak = given + result + (scratch if work else 0)
    return KernelCost(result, peak, work + given + 2 * result)


def worst_case_cost(op: Operation, inputs: Sequence[Operand]) -> KernelCost | None:
    """Without the outputs' shapes, any number that the operation is given may be a size."""
    numbers = [
        number
        for name, value in op.attributes.items()
        for number in (value if isinstance(value, list) else [value])
        if isinstance(number, int) or name == "scales"
    ]
    for operand in () if op.type in _SELECTS else inputs:
        if operand.data and _span(operand) <= MAX_RANK:
            numbers += operand.data.array().reshape(-1).tolist()
    if op.type == "Range" and numbers and numbers[-1]:
        numbers = [sum(map(abs, numbers)) / numbers[-1]]
    growth = math.prod(max(1.0, abs(number)) for number in numbers)
    if not growth < 2**64:
        return None
    span = max(map(_span, inputs), default=1)
    result = int(growth * span) * _LARGEST_ITEM_BYTES
    # As in a product of square matrices.
    return KernelCost(result, 4 * result, result * max(8, math.isqrt(span) // 8))


def result_bytes(
    op: Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> int | None:
    item_bytes = _string_bytes(inputs)
    if all(operand.static_shape is not None for operand in outputs):
        return _bytes(outputs, item_bytes)
    if op.type not in _BOUNDED_BY_INPUT:
        return None
    if inputs[0].dtype != "string":
        item_bytes = _LARGEST_ITEM_BYTES
    shape = inputs[0].estimated_shape
    return math.prod(shape) * (len(shape) + len(outputs)) * item_bytes


def _windowed(op: Operation, inputs: Sequence[Operand], given: int) -> KernelCost | None:
    """From the attributes, since it is the output's inferred shape that may be in doubt."""

    def largest(name: str) -> int:
        values = op.attributes.get(name)
        return max(map(abs, values), default=0) if isinstance(values, list) else 0

    shape = [max(1, size) for size in inputs[0].estimated_shape]
    weights = () if op.type in POOLS else inputs[1].estimated_shape
    kernel = weights[2:] or op.attributes.get("kernel_shape", ())
    if len(shape) < 3 or len(kernel) != len(shape) - 2:
        return None
    batch, channels, *sizes = shape
    strides = op.attributes.get("strides") or [1] * len(sizes)
    taps, margin = math.prod(max(1, size) for size in kernel), 2 * largest("pads") + 1
    if op.type == "ConvTranspose":
        margin += largest("output_padding") + largest("output_shape")
        reach = [size * max(1, largest("dilations")) + margin for size in kernel]
        written = math.prod(
            size * abs(stride) + extra
            for size, stride, extra in zip(sizes, strides, reach, strict=False)
        )
        windows, filters = math.prod(sizes), weights[1] * abs(op.attributes.get("group", 1))
    else:
        pairs = zip(sizes, strides, strict=False)
        written = windows = math.prod((size + margin) // max(1, step) + 1 for size, step in pairs)
        filters = weights[0] if weights else channels
    result = batch * filters * written * _LARGEST_ITEM_BYTES
    columns = windows * taps * max(channels, filters) * _LARGEST_ITEM_BYTES if weights else 0
    products = batch * windows * taps * (math.prod(weights[:2]) if weights else channels)
    rate = _PRODUCT_RATE if weights else 64 if op.type == "LpPool" else 4
    return KernelCost(result, given + 2 * result + columns, rate * products + given + 2 * result)


def _span(operand: Operand) -> int:
    """A kernel may walk the other axes of an empty tensor."""
    return math.prod(max(1, size) for size in operand.estimated_shape)


def _bytes(operands: Iterable[Operand], string_bytes: int) -> int:
    """Types narrower than a byte are unpacked."""
    return sum(
        math.prod(operand.estimated_shape)
        * (string_bytes if operand.dtype == "string" else -(-BITS[operand.dtype or "int64"] // 8))
        for operand in operands
    )


def _string_bytes(inputs: Sequence[Operand]) -> int:
    """Of the longest string that an operation can make of these."""
    texts = [o.data.array().flat for o in inputs if o.dtype == "string" and o.data]
    characters = sum(max(map(len, strings), default=0) for strings in texts)
    return STRING_OVERHEAD_BYTES + _BYTES_PER_CHARACTER * characters
