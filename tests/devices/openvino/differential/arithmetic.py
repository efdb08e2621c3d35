"""Recipes for element-wise operations and reductions."""

import numpy as np
from onnx import helper

from tests.devices.openvino.differential.builder import AWKWARD, code, declare
from tests.devices.openvino.differential.recipe import ANY, NUMBERS, RANKS, broadcastable, recipe


@recipe("Sigmoid Tanh Softplus Softsign HardSwish Mish Erf Exp Log Sqrt Reciprocal Floor Ceil")
@recipe("Round Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsNaN com.microsoft:Gelu")
@recipe("Abs Neg Sign Relu", NUMBERS)
@recipe("Not", ("bool",))
def unary(b, name, x):
    return b.op(name, x)


@recipe("LeakyRelu Elu Selu Celu HardSigmoid ThresholdedRelu Gelu IsInf Swish")
def activation(b, name, x):
    return b.op(
        name,
        x,
        alpha=b.maybe(0.1, 1 / 6, 1.0, 2.5, -0.5, 0.0),
        beta=b.maybe(0.5, 0.0, 0.8),
        gamma=b.maybe(1.0, 3.0),
        approximate=b.maybe("none", "tanh"),
        detect_negative=b.maybe(0, 1),
        detect_positive=b.maybe(0, 1),
    )


@recipe("com.microsoft:QuickGelu")
def quick_gelu(b, name, x):
    return b.op(name, x, alpha=b.maybe(1.0, 1.702, 3.0))


@recipe("com.microsoft:BiasGelu com.microsoft:FastGelu", ranks=(1, 2, 3, 4))
def bias_gelu(b, name, x):
    return b.op(name, x, b.weight(x.shape[-1:], x.dtype) if b.chance(0.8) else None)


@recipe("Clip", NUMBERS)
def clip(b, name, x):
    def bound(*choices):
        return b.setting(lambda: b.pick(*choices), x.dtype) if b.chance(0.75) else None

    return b.op(name, x, min=bound(0, 0, 1, 2), max=bound(6, 1, 0))


@recipe("Add Sub Mul Div Pow Mod PRelu Min Max", NUMBERS)
@recipe("Equal Less LessOrEqual Greater GreaterOrEqual", (*NUMBERS, "bool"))
@recipe("And Or Xor", ("bool",))
def binary(b, name, x):
    dtype = "int64" if name == "Pow" and b.chance(0.15) else x.dtype
    if b.chance(0.3):
        shape = [1] * b.pick(0, 0, 1, x.rank, x.rank + 1)
        other = b.constant(np.full(shape, b.pick(0, 1, 1, -1, 2, 2, 3, 0.5, -0.5)).astype(dtype))
    elif x.dtype.kind == "i" and x.dtype.itemsize > 2 and b.chance(0.4):
        other = b.small_integers(broadcastable(b, x.shape), dtype)
    else:
        other = b.operand(broadcastable(b, x.shape), dtype)
    operands = (x, other) if b.chance(0.75) else (other, x)
    return b.op(name, *operands, fmod=b.maybe(0, 1))


@recipe("Sum Mean Min Max", NUMBERS)
def variadic(b, name, x):
    if name in ("Min", "Max") and b.chance():
        return binary(b, name, x)
    others = [b.operand(broadcastable(b, x.shape), x.dtype) for _ in range(b.between(0, 2))]
    return b.op(name, x, *others)


@recipe("Where", ANY)
def where(b, name, x):
    other = b.operand(broadcastable(b, x.shape), x.dtype)
    if x.dtype.kind == "f" and b.chance(0.2):
        other = b.constant(b.pick(-np.inf, np.finfo(x.dtype).min), x.dtype)
    choices = (x, other) if b.chance() else (other, x)
    return b.op(name, b.operand(broadcastable(b, x.shape), bool, 0.2), *choices)


@recipe("Cast CastLike", ANY)
def cast(b, name, x):
    dtype = b.pick(x.dtype, "float32", "float32", "float16", "bool", "int32", "int64", "int8")
    if name == "CastLike":
        return b.op(name, x, b.operand([2], dtype))
    return b.op(name, x, to=code(dtype), saturate=b.maybe(0, 1))


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", NUMBERS)
@recipe("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def reduce(b, name, x):
    axes = b.pick(None, [], *[b.axes(x.rank)] * 6)
    return b.op(name, x, axes=axes, keepdims=b.maybe(0, 1), noop_with_empty_axes=b.maybe(0, 0, 1))


@recipe("ArgMax ArgMin", NUMBERS, RANKS[1:])
@recipe("Softmax LogSoftmax", ranks=RANKS[1:])
def along_an_axis(b, name, x):
    axis = b.maybe(b.axis(x.rank))
    return b.op(name, x, axis=axis, keepdims=b.maybe(0, 1), select_last_index=b.maybe(0, 1))


@recipe("CumSum", NUMBERS, RANKS[1:])
def cumulative_sum(b, name, x):
    axis = b.setting(lambda: b.axis(x.rank), b.pick("int32", "int64"), 0.8)
    return b.op(name, x, axis, exclusive=b.maybe(0, 1), reverse=b.maybe(0, 1))


@recipe("TopK", NUMBERS, RANKS[1:])
def top_k(b, name, x):
    axis = b.axis(x.rank)
    k = b.between(0, x.shape[axis])
    settings = {"axis": axis, "largest": b.maybe(0, 1), "sorted": b.maybe(0, 1, 1)}
    return b.op(name, x, outputs=2, k=k, K=lambda: [b.between(0, x.shape[axis])], **settings)[0]


@recipe("RandomNormalLike RandomUniformLike", ranks=(2, 3))
def random_like(b, name, x):
    spread = {"mean": b.maybe(2.0), "scale": b.maybe(0.5, 3.0)}
    spread |= {"low": b.maybe(-4.0), "high": b.maybe(3.0)}
    like = b.operand([3, 4000], x.dtype)
    return b.op(name, like, dtype=b.maybe(1, 1, 10), seed=b.pick(None, None, None, 3.0), **spread)


@recipe("If", ANY)
def branch(b, name, x):
    """Each branch computes, picks by index, hands x on, or gives a constant."""
    constant = b.constant(np.resize(AWKWARD[:5], x.shape).astype(x.dtype))
    indices = b.input([2], "int64", lambda shape: b.rng.integers(-2, 3, shape))
    count = b.pick(1, 1, 2)

    def body():
        kinds = [("Identity", x), ("Identity", constant), ("Dropout", x), ("Add", x, x)]
        kinds += [("Gather", x, indices), ("Softmax", x), ("ReduceMax", x), ("Transpose", x)]
        nodes = [
            helper.make_node(kind, [tensor.name for tensor in reads], [b.name()])
            for kind, *reads in (b.pick(*kinds) for _ in range(count))
        ]
        outputs = [declare(node.output[0], x.dtype, None) for node in nodes]
        return helper.make_graph(nodes, b.name(), [], outputs)

    condition = b.setting(b.pick(b.chance, lambda: [b.chance()]), bool, 0.1)
    outputs = [b.name() for _ in range(count)]
    node = helper.make_node(name, [condition.name], outputs, then_branch=body(), else_branch=body())
    return b.add(node, [condition, x, constant, indices])[0]
