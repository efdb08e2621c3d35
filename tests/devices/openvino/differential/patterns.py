"""Recipes for what an optimiser fuses or removes, and for near misses that it should leave."""

import numpy as np

from tests.devices.openvino.differential.builder import code
from tests.devices.openvino.differential.layers import IMAGES, filters, quantisation, window
from tests.devices.openvino.differential.recipe import (
    ANY,
    BYTES,
    RANKS,
    RECIPES,
    broadcastable,
    recipe,
)

FLOAT = ("float32",)
_FRAGILE = ("ReduceSum", "ReduceMax", "MatMul", "Gather", "Pad", "Concat", "ScatterND")
_COARSE = ("RandomNormalLike", "RandomUniformLike", "QuantizeLinear", "DynamicQuantizeLinear")


def number(b, value):
    return b.constant(value if b.chance(0.8) else value * b.pick(1.01, 2, -1), "float32")


def then(b, x, *names):
    name = b.pick(*names)
    return RECIPES[name].apply(b, name, x)


@recipe("no-ops", ANY, RANKS[1:-2])
def no_ops(b, name, x):
    def whole(value):
        return b.constant(value, "int64")

    forms = [
        *(lambda x, kind=kind: b.op(kind, x) for kind in ("Identity", "Dropout", "Sum", "Max")),
        lambda x: b.op("Concat", x, axis=0),
        lambda x: b.op("Split", x, axis=0, num_outputs=1),
        lambda x: b.op("Cast", x, to=code(x.dtype)),
        lambda x: b.op("Reshape", x, whole([0] * x.rank)),
        lambda x: b.op("Transpose", x, perm=list(range(x.rank))),
        lambda x: b.op("Transpose", b.op("Transpose", x)),
        lambda x: b.op("Slice", x, starts=whole([0]), ends=whole([2**63 - 1])),
        lambda x: b.op("Pad", x, pads=whole([0] * 2 * x.rank)),
        lambda x: b.op("Expand", x, whole([1])),
        lambda x: b.op("Tile", x, whole([1] * x.rank)),
        lambda x: b.op("Gather", x, whole(range(x.shape[0]))),
        lambda x: b.op("Squeeze", b.op("Unsqueeze", x, axes=whole([0])), axes=whole([0])),
        lambda x: b.op(b.pick("Mul", "Div", "Pow"), x, b.constant(1, x.dtype)),
        lambda x: b.op(b.pick("Add", "Sub"), x, b.constant(0, x.dtype)),
        lambda x: b.op("Where", b.constant(True), x, b.constant(0, x.dtype)),
    ]
    sources = [x]
    for _ in range(b.between(1, 3)):
        sources.append(b.pick(*forms)(b.pick(*sources)))
    return sources[-1]


@recipe("activations", FLOAT)
def written_out_activation(b, name, x):
    kind = b.pick("gelu", "swish", "hard swish", "mish", "leaky", "softplus")
    if kind == "gelu":
        gate = b.op("Add", b.op("Erf", b.op("Div", x, number(b, 2**0.5))), number(b, 1))
        return b.op("Mul", b.op("Mul", x, gate), number(b, 0.5))
    if kind == "swish":
        return b.op("Mul", x, b.op("Sigmoid", b.op("Mul", x, number(b, 1))))
    if kind == "hard swish":
        gate = b.op("Clip", b.op("Add", x, number(b, 3)), min=number(b, 0), max=number(b, 6))
        return b.op("Div", b.op("Mul", x, gate), number(b, 6))
    if kind == "mish":
        return b.op("Mul", x, b.op("Tanh", b.op("Softplus", x)))
    if kind == "leaky":
        return b.op("Max", x, b.op("Mul", x, number(b, b.pick(0.1, 0.9))))
    return b.op("Log", b.op("Add", b.op("Exp", x), number(b, 1)))


@recipe("quotients", FLOAT)
def rounded_quotient(b, name, x):
    """Whole multiples, where an error in the last bit moves the result by 1."""
    divisor = b.pick(3, 7, 41, 47, 55, 255)
    x = b.input(x.shape, x.dtype, lambda shape: b.rng.integers(-40, 40, shape) * divisor)
    return b.op(b.pick("Floor", "Ceil"), b.op("Div", x, b.constant(divisor, x.dtype)))


@recipe("normalisations", FLOAT, (2, 3, 3, 4))
def written_out_normalisation(b, name, x):
    axes = b.pick([-1], [-1], b.axes(x.rank))

    def mean(x):
        return b.op("ReduceMean", x, axes=b.constant(axes if b.chance(0.9) else [0], "int64"))

    centred = b.op("Sub", x, mean(x)) if b.chance() else x
    variance = b.op("Add", mean(b.op("Pow", centred, b.constant(2, x.dtype))), number(b, 0.01))
    scaled = b.op("Div", centred, b.op("Sqrt", variance))
    return b.op("Mul", scaled, b.weight(broadcastable(b, x.shape), x.dtype))


@recipe("attention", FLOAT, (3, 4, 4))
def attention(b, name, x):
    keys, items = (b.operand(x.shape, x.dtype, 0) for _ in range(2))
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    scores = b.op("MatMul", x, b.op("Transpose", keys, perm=order))
    if b.chance(0.8):
        scores = b.op(b.pick("Mul", "Div"), scores, number(b, 0.5))
    if b.chance(0.7):
        scores = then(b, scores, "Add", "Add", "Where")
    weights = b.op("Softmax", scores, axis=b.pick(x.rank - 1, x.rank - 1, x.rank - 2))
    return b.op("MatMul", weights, items)


@recipe("blocks", FLOAT, IMAGES)
def block(b, name, x):
    """A layer with what may be folded into it, before and after."""
    if b.chance(0.4):
        pads = [n for _ in "ab" for n in (0, 0, *b.between(0, 2, x.rank - 2))]
        x = b.op("Pad", x, pads=b.constant(pads, "int64"))
    elif b.chance():
        x = then(b, x, "Mul", "Add", "Transpose")
    layers = ("Conv", "Conv", "ConvTranspose", "MatMul", "MaxPool", "AveragePool")
    x = then(b, x, *layers, *layers, "ReduceMean", "Resize", "InstanceNormalization")
    for _ in range(b.between(0, 3)):
        x = then(b, x, "Add", "Add", "Mul", "Relu", "Clip", "PRelu", "BatchNormalization", "Sub")
    if b.chance(0.4):
        x = then(b, x, "Div", "Div", "Reciprocal", "Pow", "Max", "Neg", "Elu", "Mod", "Round")
    return x


@recipe("residuals", FLOAT, IMAGES)
def residual(b, name, x):
    """Few channels and narrow images, for which several layouts are the same bytes."""
    shape = [x.shape[0], b.pick(1, 1, 3, x.shape[1]), *x.shape[2:-1], b.pick(1, 1, x.shape[-1])]
    x = then(b, b.input(shape, x.dtype), "Conv", "Conv", "Conv", "ConvTranspose")
    if b.chance(0.4):
        x = then(b, x, "BatchNormalization", "Mul", "Neg", "Relu", "no-ops")
    terms = [x, b.input(x.shape, x.dtype)]
    x = b.op(b.pick("Add", "Add", "Sub", "Sum", "Mean"), *terms[:: b.pick(1, -1)])
    return b.op("Relu", x) if b.chance(0.3) else x


@recipe("sizes", FLOAT, (2, 3, 4))
def from_sizes(b, name, x):
    """Tensors that shape arithmetic or a mask sizes, and so may leave empty, and their readers."""
    size = b.op("Gather", b.op("Shape", x), b.constant(b.axis(x.rank), "int64"))
    size = b.op(b.pick("Sub", "Div", "Mod"), size, b.constant(b.between(1, 3), "int64"))
    kind = b.pick("mask", "slice", "range", "rest")
    if kind == "rest":
        shape, cut = b.op("Shape", x), b.constant([b.between(0, x.rank)], "int64")
        head = b.op("Slice", shape, b.constant([0], "int64"), cut)
        rest = b.op("Slice", shape, cut, b.constant([2**63 - 1], "int64"))
        return b.op("Reshape", x, b.op("Concat", head, rest, axis=0))
    if kind == "mask":
        mask = b.input(x.shape[:1], bool)
        x = b.op("GatherND", x, b.op("Transpose", b.op("NonZero", mask)))
    elif kind == "slice":
        end = b.op("Reshape", size, b.constant([1], "int64"))
        x = b.op("Slice", x, b.constant([0], "int64"), end, b.constant([b.axis(x.rank)], "int64"))
    else:
        count = b.op("Range", b.constant(0, "int64"), size, b.constant(1, "int64"))
        x = b.op("Gather", x, count, axis=b.axis(x.rank))
    for _ in range(b.between(1, 2)):
        fitting = [
            name
            for name, (_, dtypes, ranks) in RECIPES.items()
            if x.rank in ranks and str(x.dtype) in dtypes and name[0].isupper()
        ]
        if x.dtype == "float32" and x.rank:
            x = then(b, x, *[name for name in fitting if name not in _COARSE], *_FRAGILE * 4)
    return x


@recipe("quantised", FLOAT, (2, 3, 4, 4, 4))
def quantised_group(b, name, x):
    dtype = b.pick(*BYTES, *BYTES, *BYTES, "uint16")

    def rounded(x, parameters):
        return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *parameters), *parameters)

    def weights(shape, axis):
        stored = b.operand(shape, b.pick("int8", "int8", "uint8"), 1)
        each = [shape[axis]] if b.opset >= 13 and b.chance() else ()
        return b.op("DequantizeLinear", stored, *quantisation(b, stored.dtype, each), axis=axis)

    # Values on the grid, or beyond its ends, so that no rounding is in doubt before the last.
    step, zero = b.constant(2**-5, "float32"), b.constant(b.pick(0, 0, 3, 100), dtype)
    x = rounded(
        b.input(x.shape, x.dtype, lambda s: b.rng.integers(-300, 300, s) / 32), (step, zero)
    )
    kind = b.pick("Conv", "Conv", "MatMul", "MatMul", "Pool", "other", "other")
    if kind == "Conv" and x.rank > 2:
        shape, settings = filters(b, x)
        x = b.op(kind, x, weights(shape, 0), b.maybe(b.weight(shape[:1], x.dtype)), **settings)
    elif kind == "MatMul":
        x = b.op(kind, x, weights([x.shape[-1], *b.sizes(1)], 1))
    elif kind == "Pool" and x.rank > 2:
        x = b.op(b.pick("MaxPool", "AveragePool"), x, **window(b, x))
    elif b.chance():
        other = b.op("DequantizeLinear", b.input(x.shape, dtype), *quantisation(b, dtype))
        kind = b.pick("Add", "Mul", "Sub", "Concat")
        x = b.op(kind, x, other, axis=b.axis(x.rank))
    else:
        x = then(
            b, x, "Relu", "Clip", "Pad", "Transpose", "ReduceMean", "Sigmoid", "Softmax", "Mul"
        )
    if b.chance(0.3):
        x = b.op("Relu", x)
    if b.chance(0.2):
        return x
    step = b.constant(max(np.abs(x.value).max(initial=0), 0.1) / b.pick(100, 300), "float32")
    return rounded(x, (step, b.constant(b.pick(0, 0, 3, 100), dtype)))
