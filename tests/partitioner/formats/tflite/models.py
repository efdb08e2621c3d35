"""Small TFLite models, each with something that has to survive being cut."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.partitioner.formats.tflite.building import File, Subgraph, text_buffer
from tests.support import noise

STRIDES = {"strideW": 1, "strideH": 1, "dilationWFactor": 1, "dilationHFactor": 1}


def new():
    return Subgraph(File())


def convolution(g, x, name, shape, dtype="int8", scale=0.05, channels=8, seed=0):
    """Per-channel, except in uint8, which has no such form. `x` has the scale 0.05."""
    rng, size = np.random.default_rng(seed), (channels, 3, 3, shape[-1])
    if dtype == "uint8":
        scales, zero, weights = np.float32(0.002), 128, rng.integers(0, 256, size).astype("u1")
    else:
        scales, zero = np.linspace(0.001, 0.003, channels, dtype="f4"), 0
        weights = rng.integers(-127, 128, size).astype("i1")
    bias = rng.integers(-999, 999, channels).astype("i8" if dtype == "int16" else "i4")
    inputs = [
        x,
        g.constant(f"{name}/weights", weights, scale=scales, zero=zero),
        g.constant(f"{name}/bias", bias, scale=scales * np.float32(0.05)),
    ]
    result = g.tensor(name, (*shape[:-1], channels), dtype, scale, zero)
    return g.op("CONV_2D", inputs, result, "Conv2D", 3, **STRIDES)


def quantised(dtype="int8", side=8, batch=1):
    g, shape, zero = new(), (batch, side, side, 8), 128 * (dtype == "uint8")
    x = g.input("x", shape, dtype, 0.05, zero)
    first = convolution(g, x, "first", shape, dtype)
    second = convolution(g, first, "second", shape, dtype, seed=1)
    total = g.op("ADD", [first, second], g.tensor("sum", shape, dtype, 0.1, zero), "Add", 2)
    pooled = g.tensor("y", (batch, side // 2, side // 2, 8), dtype, 0.1, zero)
    window = dict.fromkeys(("strideW", "strideH", "filterWidth", "filterHeight"), 2)
    return g.gives(g.op("MAX_POOL_2D", [total], pooled, "Pool2D", 2, **window))


def with_float_island(side=16):
    """Convolution, a sine in floats, convolution."""
    g, shape = new(), (1, side, side, 8)
    first = convolution(g, g.input("x", shape, "int8", 0.05), "first", shape)
    real = g.op("DEQUANTIZE", [first], g.tensor("real", shape), version=2)
    sine = g.op("SIN", [real], g.tensor("sine", shape))
    whole = g.op("QUANTIZE", [sine], g.tensor("whole", shape, "int8", 0.05))
    return g.gives(convolution(g, whole, "y", shape, seed=1))


def segmenter(side=48):
    """It ends in ARG_MAX, which an Ethos-U65 takes and is slow at."""
    g, shape = new(), (1, side, side, 16)
    x = g.input("x", shape, "int8", 0.05)
    wide = convolution(g, x, "wide", shape, channels=96)
    scores = convolution(g, wide, "scores", (1, side, side, 96), channels=21, seed=1)
    axis, labels = g.constant("axis", np.int32(3)), g.tensor("y", shape[:3], "int32")
    int32 = schema.TensorType.INT32
    return g.gives(g.op("ARG_MAX", [scores, axis], labels, "ArgMax", 2, outputType=int32))


def dense(g, x, weights, name, shape):
    return g.op("FULLY_CONNECTED", [x, weights, -1], g.tensor(name, shape), "FullyConnected")


def float16_weights():
    """Two layers share one weight."""
    g = new()
    stored = g.constant("half", noise(96, 96).astype("f2"))
    weights = g.op("DEQUANTIZE", [stored], g.tensor("weights", (96, 96)), version=3)
    hidden = dense(g, g.input("x", (1, 96)), weights, "hidden", (1, 96))
    return g.gives(dense(g, hidden, weights, "y", (1, 96)))


SPARSE = np.float16([[0, 0, 0, 0, 1, 2, 3, 4], [0] * 8, [5, 6, 7, 8, 0, 0, 0, 0], [1] * 8])


def sparse_weights(indices=(1, 0, 0, 1)):
    """Rows of blocks of four, in float16."""
    g, vector = new(), schema.SparseIndexVector.Int32Vector
    segments, columns = (schema.Int32VectorT(list(each)) for each in ((0, 1, 1, 2, 4), indices))
    levels = [
        schema.DimensionMetadataT(denseSize=4),
        schema.DimensionMetadataT(1, 0, vector, segments, vector, columns),
        schema.DimensionMetadataT(denseSize=4),
    ]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    values = g.file.buffer(SPARSE[SPARSE != 0].tobytes())
    stored = g.tensor("sparse", (4, 8), "float16", buffer=values, sparsity=sparsity)
    half = g.op("DENSIFY", [stored], g.tensor("half", (4, 8), "float16"), "Densify")
    weights = g.op("DEQUANTIZE", [half], g.tensor("weights", (4, 8)), version=3)
    hidden = dense(g, g.input("x", (1, 8)), weights, "hidden", (1, 4))
    return g.gives(g.op("TANH", [hidden], g.tensor("y", (1, 4))))


def rnn(g, x, state, name, seed=0):
    weights = [g.constant(f"{name}/{n}", noise(4, 4, seed=seed + n)) for n in range(2)]
    inputs = [x, *weights, g.constant(f"{name}/bias", noise(4)), state]
    tanh = schema.ActivationFunctionType.TANH
    return g.op("RNN", inputs, g.tensor(name, (1, 4)), "RNN", fusedActivationFunction=tanh)


def recurrent(shared=False):
    """Two cells with NEG between them, each with a variable tensor, or both with one."""
    g = new()
    states = [g.tensor(f"state{n}", (1, 4), isVariable=True) for n in range(2)]
    first = rnn(g, g.input("x", (1, 4)), states[0], "first")
    flipped = g.op("NEG", [first], g.tensor("flipped", (1, 4)))
    second = rnn(g, flipped, states[0 if shared else 1], "second", seed=5)
    return g.gives(g.op("ABS", [second], g.tensor("y", (1, 4))))


def handle(g, name):
    return g.op(
        "VAR_HANDLE", [], g.tensor(name, (), "resource"), "VarHandle", container="", sharedName=name
    )


def accumulator(g, x, name, shape=(1, 4), dtype="float32", scale=None):
    variable = handle(g, name)
    before = g.op("READ_VARIABLE", [variable], g.tensor(f"{name}/old", shape, dtype, scale))
    after = g.op("ADD", [before, x], g.tensor(f"{name}/new", shape, dtype, scale), "Add")
    g.op("ASSIGN_VARIABLE", [variable, after], [])
    return after


def initialise(g, values, scale=None):
    start = Subgraph(g.file)
    for name, value in values.items():
        first = start.constant(f"{name}/first", value, scale=scale)
        start.op("ASSIGN_VARIABLE", [handle(start, name), first], [])
    g.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)


def streaming():
    """Two resource variables that one CALL_ONCE fills, with SIN between their operations."""
    g = new()
    initialise(g, {"a": noise(1, 4, seed=1), "b": noise(1, 4, seed=2)})
    sine = g.op("SIN", [accumulator(g, g.input("x", (1, 4)), "a")], g.tensor("sine", (1, 4)))
    return g.gives(accumulator(g, sine, "b"))


def streaming_convolution():
    g, shape = new(), (1, 16, 16, 8)
    initialise(g, {"a": np.ones(shape, "i1")}, 0.05)
    total = accumulator(g, g.input("x", shape, "int8", 0.05), "a", shape, "int8", 0.05)
    return g.gives(convolution(g, total, "y", shape))


def loop(g, x, grows=False):
    """Three trips, each of which doubles the values or the length."""
    condition, body, open_shape = Subgraph(g.file), Subgraph(g.file), (-1,) if grows else (4,)
    count, _ = condition.input("i", (), "int32"), condition.input("v", open_shape)
    limit = condition.constant("limit", np.int32(3))
    condition.gives(condition.op("LESS", [count, limit], condition.tensor("go", (), "bool")))
    count, value = body.input("i", (), "int32"), body.input("v", open_shape)
    more = body.op(
        "ADD", [count, body.constant("one", np.int32(1))], body.tensor("j", (), "int32"), "Add"
    )
    kind = ("CONCATENATION", "Concatenation") if grows else ("ADD", "Add")
    body.gives(more, body.op(kind[0], [value, value], body.tensor("w", open_shape), kind[1]))
    results = [g.tensor("trips", (), "int32"), g.tensor("looped", (4,))]
    indices = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    return g.op("WHILE", [g.constant("zero", np.int32(0)), x], results, "While", **indices)[1]


def control_flow(grows=False):
    """The file declares the loop's result as [4], whether or not it grows."""
    g = new()
    x = g.input("x", (4,))
    branches = [Subgraph(g.file), Subgraph(g.file)]
    for branch, kind in zip(branches, ("SIN", "NEG"), strict=True):
        branch.gives(branch.op(kind, [branch.input("v", (4,))], branch.tensor("w", (4,))))
    total = g.op("SUM", [x, g.ints(0)], g.tensor("total"), "Reducer")
    sign = g.op("GREATER", [total, g.constant("none", np.float32(0))], g.tensor("sign", (), "bool"))
    indices = {"thenSubgraphIndex": branches[0].index, "elseSubgraphIndex": branches[1].index}
    chosen = g.op("IF", [sign, x], g.tensor("chosen", (4,)), "If", **indices)
    return g.gives(g.op("ABS", [loop(g, chosen, grows)], g.tensor("y", (4,))))


def resizable():
    """It flattens by the batch that SHAPE finds, as Keras writes it."""
    g = new()
    x = g.input("x", (-1, 2, 3))
    shape = g.op("SHAPE", [x], g.tensor("shape", (3,), "int32"), "Shape", outType=2)
    bounds = [shape, g.ints(0), g.ints(1), g.ints(1)]
    batch = g.op(
        "STRIDED_SLICE", bounds, g.tensor("batch", (), "int32"), "StridedSlice", shrinkAxisMask=1
    )
    parts = [batch, g.constant("six", np.int32(6))]
    wanted = g.op("PACK", parts, g.tensor("wanted", (2,), "int32"), "Pack", valuesCount=2)
    flat = g.op("RESHAPE", [x, wanted], g.tensor("flat", (-1, 6)))
    return g.gives(dense(g, flat, g.constant("weights", noise(5, 6)), "y", (-1, 5)))


def value_dependent():
    """The positive entries. The file declares one."""
    g = new()
    x = g.input("x", (8,))
    mask = g.op("GREATER", [x, g.constant("none", np.float32(0))], g.tensor("mask", (8,), "bool"))
    found = g.op("WHERE", [mask], g.tensor("found", (1, 1), "int64"))
    picked = g.op("GATHER_ND", [x, found], g.tensor("picked", (1,)))
    return g.gives(g.op("NEG", [picked], g.tensor("y", (1,))))


def sized_at_run_time(kind):
    """The shape of a RESHAPE or SLICE whose sizes are computed. The file declares [1, 1]."""
    g = new()
    x, result = g.input("x", (3, 4)), g.tensor("cut", (-1, -1))
    sizes = g.op(
        "ABS",
        [g.ints(-2, -6) if kind == "RESHAPE" else g.ints(-2, -3)],
        g.tensor("sizes", (2,), "int32"),
        version=5,
    )
    g.op(kind, [x, sizes] if kind == "RESHAPE" else [x, g.ints(0, 1), sizes], result)
    return g.gives(
        g.op("SHAPE", [result], g.tensor("y", (2,), "int32"), "Shape", outType=2), result
    )


def unranked_variable():
    file = streaming()
    for tensor in file.model.subgraphs[0].tensors:
        if tensor.name.endswith("/old"):
            tensor.shape, tensor.hasRank = [], False
    return file


def labels():
    g = new()
    words = g.tensor("words", (3,), "string", buffer=g.file.buffer(text_buffer("nul", "één", "")))
    first = g.op(
        "GATHER", [words, g.input("x", (2,), "int32")], g.tensor("some", (2,), "string"), "Gather"
    )
    return g.gives(g.op("GATHER", [first, g.ints(1, 0)], g.tensor("y", (2,), "string"), "Gather"))


def two_signatures():
    """They share a weight."""
    file = File()
    buffer = file.buffer(noise(64, 64).tobytes())
    for key, kind in (("encode", "TANH"), ("decode", "SIN")):
        g = Subgraph(file)
        weights = g.tensor("weights", (64, 64), buffer=buffer)
        hidden = dense(g, g.input(f"{key}_x", (1, 64)), weights, "hidden", (1, 64))
        g.gives(g.op(kind, [hidden], g.tensor(f"{key}_y", (1, 64))))
        file.signature(key, g)
    return file


def with_custom_operator():
    g, shape = new(), (1, 16, 16, 8)
    first = convolution(g, g.input("x", shape, "int8", 0.05), "first", shape)
    result = g.tensor("y", (1, 4))
    return g.gives(g.op("AcmeDecode", [first, g.ints(7)], result, custom=b"\x01\x02settings"))


RUNNABLE = {
    "int8": quantised,
    "uint8": lambda: quantised("uint8"),
    "int16": lambda: quantised("int16"),
    "float island": with_float_island,
    "float16 weights": float16_weights,
    "sparse weights": sparse_weights,
    "variable tensors": recurrent,
    "a shared variable": lambda: recurrent(shared=True),
    "resource variables": streaming,
    "control flow": control_flow,
    "a growing loop": lambda: control_flow(grows=True),
    "resizable": resizable,
    "value-dependent": value_dependent,
    "a computed reshape": lambda: sized_at_run_time("RESHAPE"),
    "a computed slice": lambda: sized_at_run_time("SLICE"),
    "an unranked variable": unranked_variable,
    "signatures": two_signatures,
}
