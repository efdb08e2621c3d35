"""Recipes for the layers of neural networks, in floats and quantised."""

import numpy as np

from tests.devices.openvino.differential.builder import code
from tests.devices.openvino.differential.recipe import BYTES, broadcastable, recipe

IMAGES = (3, 4, 4, 4, 5)


def window(b, x):
    count = x.rank - 2
    settings = {
        "kernel_shape": [b.between(1, min(4, n + 1)) for n in x.shape[2:]],
        "strides": b.maybe(b.between(1, 3, count)),
        "dilations": b.pick(None, None, [1] * count, b.between(1, 2, count)),
    }
    if b.chance(0.3):
        return settings | {"auto_pad": b.pick("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET")}
    widest = settings["kernel_shape"] * 2
    return settings | {"pads": b.maybe([b.between(0, k - b.chance(0.9)) for k in widest])}


def filters(b, x):
    """The shape of a convolution's weights, and its attributes."""
    settings, channels = window(b, x), x.shape[1]
    if b.chance(0.15):
        settings["strides"] = [*[1] * (x.rank - 3), b.between(2, 3)]
    group = b.pick(1, 1, channels or 1, 2 - channels % 2)
    shape = [group * b.pick(1, 1, 2, 3, 16), channels // group, *settings["kernel_shape"]]
    if b.only_size:
        shape[0] = channels
    settings["kernel_shape"] = b.maybe(settings["kernel_shape"])
    return shape, settings | {"group": group}


def positive(b, shape, dtype, constant=0.85):
    return b.operand(shape, dtype, constant, lambda shape: b.rng.uniform(0.2, 2, shape))


@recipe("Conv", ranks=IMAGES)
def convolution(b, name, x):
    shape, settings = filters(b, x)
    return b.op(
        name, x, b.weight(shape, x.dtype), b.maybe(b.weight(shape[:1], x.dtype)), **settings
    )


@recipe("ConvTranspose", ranks=IMAGES)
def transposed_convolution(b, name, x):
    (maps, _, *kernel), settings = filters(b, x)
    strides = settings["strides"] or [1] * len(kernel)
    settings["output_padding"] = b.maybe([b.between(0, stride - 1) for stride in strides])
    if b.chance(0.1):
        settings["output_shape"] = [n * s for n, s in zip(x.shape[2:], strides, strict=True)]
    weights = b.weight([x.shape[1], maps // settings["group"], *kernel], x.dtype)
    return b.op(name, x, weights, b.maybe(b.weight([maps], x.dtype)), **settings)


@recipe("MaxPool AveragePool", ranks=IMAGES)
def pool(b, name, x):
    settings = window(b, x) | {"ceil_mode": b.maybe(0, 1), "count_include_pad": b.maybe(0, 1)}
    if name == "MaxPool" and b.chance(0.1):
        return b.op(name, x, outputs=2, storage_order=b.maybe(0, 1), **settings)[0]
    return b.op(name, x, storage_order=b.maybe(0), **settings)


@recipe("GlobalAveragePool GlobalMaxPool", ranks=IMAGES)
def global_pool(b, name, x):
    return b.op(name, x)


@recipe("BatchNormalization", ranks=(2, *IMAGES))
@recipe("InstanceNormalization GroupNormalization", ranks=IMAGES)
def channel_normalisation(b, name, x):
    channels = x.shape[1:2]
    parameters = [b.weight(channels, x.dtype) for _ in range(2)]
    if name == "BatchNormalization":
        parameters += [b.weight(channels, x.dtype), positive(b, channels, x.dtype)]
    settings = {"momentum": b.maybe(0.5), "spatial": b.maybe(1), "training_mode": b.maybe(0)}
    groups = b.pick(1, x.shape[1], 2 - x.shape[1] % 2)
    # ONNX defines a group's variance as a difference of squares, which is noisy near 0.
    epsilon = (b.pick if name == "GroupNormalization" else b.maybe)(1e-2, 0.5)
    return b.op(name, x, *parameters, epsilon=epsilon, num_groups=groups, **settings)


@recipe("LayerNormalization RMSNormalization", ranks=(1, 2, 3, 3, 4))
def layer_normalisation(b, name, x):
    axis = b.pick(-1, -1, b.axis(x.rank))
    shape = b.pick(x.shape[axis:], x.shape[axis:], broadcastable(b, x.shape[axis:]))
    bias = b.maybe(b.weight(shape, x.dtype)) if name == "LayerNormalization" else None
    settings = {"axis": axis, "epsilon": b.maybe(1e-3, 0.5), "stash_type": b.maybe(1)}
    return b.op(name, x, b.weight(shape, x.dtype), bias, **settings)


@recipe("com.microsoft:SkipLayerNormalization", ranks=(2, 3, 3))
def skip_layer_normalisation(b, name, x):
    parameters = [b.weight(x.shape[-1:], x.dtype) for _ in range(b.between(1, 3))]
    return b.op(name, x, b.operand(x.shape, x.dtype, 0.1), *parameters, epsilon=b.pick(1e-3, 0.5))


@recipe("LRN", ranks=(4,))
def local_response(b, name, x):
    settings = {"alpha": b.maybe(0.5), "beta": b.maybe(0.5, 0.75, 1.0), "bias": b.maybe(2.0)}
    return b.op(name, x, size=b.pick(1, 3, 5, 7), **settings)


@recipe("MatMul", ranks=(1, 2, 2, 3, 3, 4, 5))
def product(b, name, x):
    batch, other = b.pick([], broadcastable(b, x.shape[:-2])), b.sizes(1)
    if x.rank > 1 and b.chance(0.2):
        return b.op(name, b.operand([*batch, *other, x.shape[-2]], x.dtype), x)
    shape = [x.shape[-1]] if b.chance(0.1) else [*batch, x.shape[-1], *other]
    return b.op(name, x, b.operand(shape, x.dtype))


@recipe("Gemm", ranks=(2,))
def general_product(b, name, x):
    flip_a, flip_b, width = b.between(0, 1), b.between(0, 1), b.sizes(1)[0]
    rows, depth = x.shape[:: 1 - 2 * flip_a]
    weights = b.weight([depth, width][:: 1 - 2 * flip_b], x.dtype)
    bias = b.weight(broadcastable(b, [rows, width]), x.dtype) if b.chance(0.8) else None
    factors = {"alpha": b.maybe(1.0, 0.5, 0.0), "beta": b.maybe(1.0, 2.0, 0.0)}
    return b.op(name, x, weights, bias, transA=flip_a, transB=flip_b, **factors)


@recipe("com.microsoft:FusedMatMul", ("float32",), (2, 3, 4))
def fused_product(b, name, x):
    size = b.pick(3, 4)
    flags = {key: b.maybe(0, 0, 1) for key in ("transA", "transB", "transBatchA", "transBatchB")}
    x, other = (b.operand([size] * x.rank, x.dtype, chance) for chance in (0, 0.5))
    return b.op(name, x, other, alpha=b.maybe(0.5), **flags)


@recipe("Einsum", ranks=(2, 3, 4))
def einsum(b, name, x):
    own = "abcd"[: x.rank]
    sizes = dict(zip(own, x.shape, strict=True)) | {"e": b.sizes(1)[0]}
    terms = [own, "".join(b.rng.permutation(list(sizes))[: b.between(1, 3)])][: b.pick(1, 2, 2, 2)]
    labels = sorted(set("".join(terms)))
    kept = "".join(b.rng.permutation(labels)[: b.between(0, len(labels))])
    others = [b.operand([sizes[label] for label in term], x.dtype) for term in terms[1:]]
    return b.op(name, x, *others, equation=",".join(terms) + "->" + kept)


@recipe("Resize", ranks=(2, 3, 4, 4, 4, 5))
def resize(b, name, x):
    kept, factors = b.pick(2, 2, 2, 2, 1) * (x.rank > 2), (1, 2, 2, 3, 4, 0.5, 1.5, 0.7, 1 / 3)

    def scales():
        return [1] * kept + [b.pick(*factors) for _ in x.shape[kept:]]

    def sizes():
        return [*x.shape[:kept], *b.between(1, 12, x.rank - kept)]

    nothing = b.constant([], "float32") if b.opset in (11, 12) else None
    target = {"scales": nothing, "sizes": sizes}
    if b.opset < 11 or b.chance(0.6):
        target = {"scales": b.setting(scales, "float32", 0.85)}
    return b.op(
        name,
        x,
        roi=nothing,
        mode=b.maybe("nearest", "linear", "linear", "cubic"),
        coordinate_transformation_mode=b.maybe(
            "half_pixel", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
        nearest_mode=b.maybe("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_coeff_a=b.maybe(-0.75, -0.5),
        exclude_outside=b.pick(None, None, None, 0, 1),
        antialias=b.pick(None, None, None, 0, 1),
        **target,
    )


@recipe("GridSample", ("float32",), (4,))
def grid_sample(b, name, x):
    grid = b.operand([x.shape[0], *b.sizes(2), 2], x.dtype, 0.2)
    modes = ("linear", "nearest", "cubic") if b.opset >= 20 else ("bilinear", "nearest", "bicubic")
    padding = b.maybe("zeros", "border", "reflection")
    return b.op(name, x, grid, mode=b.maybe(*modes), padding_mode=padding, align_corners=b.maybe(1))


@recipe("LSTM GRU RNN", ("float32",), (3,))
def recurrent(b, name, x):
    gates, hidden = {"LSTM": 4, "GRU": 3, "RNN": 1}[name], b.sizes(1)[0]
    direction = b.maybe("forward", "reverse", "bidirectional")
    ways, (steps, batch, width) = 1 + (direction == "bidirectional"), x.shape

    def weight(*shape):
        return b.operand([ways, *shape], x.dtype, 0.9, lambda shape: b.rng.normal(0, 0.3, shape))

    def rarely(value):
        return value if b.chance(0.1) else None

    return b.op(
        name,
        x,
        weight(gates * hidden, width),
        weight(gates * hidden, hidden),
        outputs=b.pick(2, 2 + (name == "LSTM")),
        B=b.maybe(weight(2 * gates * hidden)),
        sequence_lens=rarely(b.setting(lambda: b.between(0, steps, batch), "int32")),
        initial_h=b.maybe(b.operand([ways, batch, hidden], x.dtype)),
        initial_c=b.maybe(b.operand([ways, batch, hidden], x.dtype)),
        P=rarely(weight(3 * hidden)),
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=b.maybe(0, 1),
        clip=rarely(0.5),
        input_forget=rarely(1),
    )[0]


def quantisation(b, dtype, shape=()):
    """A scale and a zero point."""
    limits, constant = np.iinfo(dtype), b.pick(1, 1, 1, 1, 0)
    middle = (limits.min + limits.max + 1) // 2
    zero = b.pick(0, middle, middle, limits.min, None) if limits.bits < 32 else 0
    step = b.pick(0.004, 0.02, 0.03125, 0.05)

    def zeros(shape):
        return (
            b.rng.integers(limits.min, limits.max, shape) if zero is None else np.full(shape, zero)
        )

    return (
        b.operand(shape, "float32", constant, lambda shape: step * b.rng.uniform(1, 2, shape)),
        b.operand(shape, dtype, constant, zeros),
    )


@recipe("QuantizeLinear", ("float32",))
@recipe("DequantizeLinear", (*BYTES, *BYTES, "int32", "uint16"))
def quantise(b, name, x):
    dtype = b.pick(*BYTES, *BYTES, "uint16", "int16") if name == "QuantizeLinear" else x.dtype
    axis = b.axis(x.rank) if x.rank and b.opset >= 13 and b.chance(0.4) else None
    scale, zero = quantisation(b, dtype, b.pick((), (), (1,)) if axis is None else [x.shape[axis]])
    if b.chance(0.2):
        return b.op(name, x, scale, axis=axis, output_dtype=b.pick(None, None, code(dtype)))
    return b.op(name, x, scale, zero, axis=axis, saturate=b.maybe(1))


@recipe("DynamicQuantizeLinear", ("float32",))
def quantise_dynamically(b, name, x):
    return b.op(name, x, outputs=3)[0]


def seven_bits(b, shape, dtype):
    """Without VNNI, ONNX Runtime's own sums of products saturate on larger weights."""
    low = -64 if dtype == "int8" else 0
    return b.operand(shape, dtype, 0.85, lambda shape: b.rng.integers(low, low + 128, shape))


@recipe("MatMulInteger QLinearMatMul", BYTES, (2, 3, 4))
@recipe("ConvInteger QLinearConv", BYTES, (3, 4, 4))
def integer_product(b, name, x):
    shape, settings = filters(b, x) if "Conv" in name else ([x.shape[-1], *b.sizes(1)], {})
    maps = shape[:1] if "Conv" in name else shape[1:]
    weights = seven_bits(b, shape, b.pick(*BYTES))
    own, theirs = quantisation(b, x.dtype), quantisation(b, weights.dtype, b.pick((), maps))
    if name.endswith("Integer"):
        return b.op(name, x, weights, b.maybe(own[1]), b.maybe(theirs[1]), **settings)
    result = b.constant(b.pick(0.1, 0.5), "float32"), quantisation(b, x.dtype)[1]
    bias = b.maybe(b.constant(b.between(-999, 999, maps), "int32")) if "Conv" in name else None
    return b.op(name, x, *own, weights, *theirs, *result, bias, **settings)


@recipe("com.microsoft:MatMulNBits", ("float32",), (2, 3))
def packed_product(b, name, x):
    bits, block, blocks, width = b.pick(4, 4, 8), b.pick(16, 32), b.between(1, 3), b.sizes(1)[0]
    depth = block * blocks - b.pick(0, 0, 0, 5)
    packed = b.operand([width, blocks, block * bits // 8], "uint8", 1)
    scales = positive(b, b.pick([width * blocks], [width, blocks]), x.dtype, 1)
    zeros = b.maybe(b.operand([width, -(-blocks * bits // 8)], "uint8", 1))
    x = b.input([*x.shape[:-1], depth], x.dtype)
    settings = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return b.op(name, x, packed, scales, zeros, accuracy_level=b.maybe(0, 1), **settings)
