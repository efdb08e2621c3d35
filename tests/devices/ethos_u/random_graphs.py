"""Seeded int8 and int16 graphs, rich in what Vela rewrites, fuses or drops."""

import math
import random
from typing import NamedTuple

import numpy as np

from tests.partitioner.formats.tflite import models


class Tensor(NamedTuple):
    index: int
    shape: tuple
    scale: float = 0.05
    zero: int = 0


class Builder:
    """Each `add_*` reads the tensor given, and gives the new ones, or None if it does not apply."""

    def __init__(self, seed):
        self.rng, self.g, self.read = random.Random(seed), models.new(), set()
        self.dtype = self.rng.choice(["int8", "int8", "int16"])
        self.shape = self.rng.choice([(1, 8, 8, 8), (1, 4, 4, 16), (1, 16, 16, 8), (1, 2, 6, 4)])
        count = self.rng.choice([1, 1, 2])
        self.pool = [
            Tensor(self.g.input(f"x{n}", self.shape, self.dtype, 0.05), self.shape)
            for n in range(count)
        ]

    def name(self):
        return f"v{len(self.g.own.tensors)}"

    def new(self, shape, like=None, scale=0.05, zero=0):
        scale, zero = (like.scale, like.zero) if like else (scale, zero)
        return Tensor(
            self.g.tensor(self.name(), shape, self.dtype, scale, zero), tuple(shape), scale, zero
        )

    def op(self, kind, inputs, outputs, *options, **settings):
        indices = [each.index if isinstance(each, Tensor) else each for each in inputs]
        self.read.update(indices)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        self.g.op(kind, indices, [each.index for each in outputs], *options, **settings)
        return outputs

    def ints(self, values):
        return self.g.constant(self.name(), np.int32(values))

    def like(self, x):
        return self.rng.choice([t for t in self.pool if t[1:] == x[1:]])

    def values(self, shape):
        values = np.random.default_rng(self.rng.randrange(99)).integers(-99, 99, shape)
        return Tensor(self.g.constant(self.name(), values.astype(self.dtype), scale=0.05), shape)

    def add_conv(self, x):
        if len(x.shape) == 4 and x.scale == 0.05 and x.shape[0] == 1:
            self.read.add(x.index)
            index = models.convolution(
                self.g, x.index, self.name(), x.shape, self.dtype, seed=x.index
            )
            return [Tensor(index, (*x.shape[:3], 8))]
        return None

    add_conv_again = add_conv

    def add_binary(self, x):
        kind, options = self.rng.choice([("ADD", "Add"), ("MUL", "Mul"), ("SUB", "Sub")])
        other = self.like(x) if self.rng.random() < 0.8 else self.values(x.shape[-1:])
        extra = {} if kind == "MUL" else {"potScaleInt16": False}
        return self.op(kind, [x, other], self.new(x.shape), options, 2, **extra)

    def add_reshape(self, x):
        size = math.prod(x.shape)
        shape = self.rng.choice(
            [(1, size), (size,), (1, 1, size // x.shape[-1], x.shape[-1]), x.shape, x.shape[::-1]]
        )
        return self.op("RESHAPE", [x, self.ints(shape)], self.new(shape, x))

    add_reshape_again = add_reshape

    def add_squeeze(self, x):
        if len(x.shape) > 1 and x.shape[0] == 1:
            return self.op("SQUEEZE", [x], self.new(x.shape[1:], x), "Squeeze", squeezeDims=[0])
        if len(x.shape) < 4:
            return self.op(
                "EXPAND_DIMS", [x, self.ints(0)], self.new((1, *x.shape), x), "ExpandDims"
            )
        return None

    def add_split(self, x):
        axis = self.rng.randrange(len(x.shape))
        if x.shape[axis] % 2 == 0:
            shape = tuple(d // 2 if a == axis else d for a, d in enumerate(x.shape))
            parts = [self.new(shape, x) for _ in range(2)]
            return self.op("SPLIT", [self.ints(axis), x], parts, "Split", numSplits=2)
        return None

    def add_unpack(self, x):
        axis = self.rng.randrange(len(x.shape))
        if x.shape[axis] <= 4 and len(x.shape) > 1:
            parts = [
                self.new(x.shape[:axis] + x.shape[axis + 1 :], x) for _ in range(x.shape[axis])
            ]
            return self.op("UNPACK", [x], parts, "Unpack", num=len(parts), axis=axis)
        return None

    def add_concat(self, x):
        axis, parts = (
            self.rng.randrange(len(x.shape)),
            [x, *(self.like(x) for _ in range(self.rng.choice([0, 1, 1, 2])))],
        )
        shape = tuple(d * len(parts) if a == axis else d for a, d in enumerate(x.shape))
        return self.op("CONCATENATION", parts, self.new(shape, x), "Concatenation", axis=axis)

    def add_pack(self, x):
        if len(x.shape) < 4:
            axis = self.rng.randrange(len(x.shape) + 1)
            result = self.new((*x.shape[:axis], 2, *x.shape[axis:]), x)
            return self.op("PACK", [x, self.like(x)], result, "Pack", valuesCount=2, axis=axis)
        return None

    def add_transpose(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        return self.op(
            "TRANSPOSE",
            [x, self.ints(order)],
            self.new([x.shape[a] for a in order], x),
            "Transpose",
        )

    def add_pad(self, x):
        pads = [[self.rng.randrange(2)] * 2 if a else [0, 0] for a in range(len(x.shape))]
        shape = [d + sum(p) for d, p in zip(x.shape, pads, strict=True)]
        return self.op("PAD", [x, self.ints(pads)], self.new(shape, x), "Pad")

    def add_slice(self, x):
        shape = [self.rng.choice([d, d, max(d // 2, 1)]) for d in x.shape]
        return self.op(
            "SLICE", [x, self.ints([0] * len(shape)), self.ints(shape)], self.new(shape, x), "Slice"
        )

    def add_mean(self, x):
        if len(x.shape) == 4:
            result = self.new((x.shape[0], 1, 1, x.shape[3]), x)
            return self.op("MEAN", [x, self.ints([1, 2])], result, "Reducer", keepDims=True)
        return None

    def add_lut(self, x):
        kind, wide = self.rng.choice(["SOFTMAX", "LOGISTIC", "TANH"]), self.dtype == "int16"
        scale, zero = (2**-15, 0) if wide else (1 / 128, 0) if kind == "TANH" else (1 / 256, -128)
        result = self.new(x.shape, None, scale, zero)
        return (
            self.op(kind, [x], result, "Softmax", beta=1.0)
            if kind == "SOFTMAX"
            else self.op(kind, [x], result)
        )

    def add_unary(self, x):
        return self.op(
            self.rng.choice(["RELU", "RELU6", "QUANTIZE", "ABS"]), [x], self.new(x.shape)
        )

    def add_float_island(self, x):
        real, result = (Tensor(self.g.tensor(self.name(), x.shape), x.shape) for _ in range(2))
        self.op("DEQUANTIZE", [x], real, version=2)
        self.op(self.rng.choice(["EXP", "EXP", "SIN"]), [real], result)
        return self.op("QUANTIZE", [result], self.new(x.shape))

    def add_quantised_constant(self, x):
        floats = np.linspace(-1, 1, math.prod(x.shape), dtype="f4").reshape(x.shape)
        source = (
            self.values(x.shape)
            if self.rng.random() < 0.5
            else self.g.constant(self.name(), floats)
        )
        return self.op("QUANTIZE", [source], self.new(x.shape, x))

    def add_dilated(self, x):
        if (
            len(x.shape) == 4
            and x.shape[0] == 1
            and x.scale == 0.05
            and x.shape[1] % 2 == x.shape[2] % 2 == 0
        ):
            shape, none = (4, x.shape[1] // 2, x.shape[2] // 2, x.shape[3]), [[0, 0], [0, 0]]
            [batch] = self.op(
                "SPACE_TO_BATCH_ND", [x, self.ints([2, 2]), self.ints(none)], self.new(shape, x)
            )
            middle = models.convolution(self.g, batch.index, self.name(), shape, self.dtype)
            result = self.new((*x.shape[:3], 8))
            return self.op(
                "BATCH_TO_SPACE_ND", [middle, self.ints([2, 2]), self.ints(none)], result
            )
        return None

    def add_transposes(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        [turned] = self.op(
            "TRANSPOSE",
            [x, self.ints(order)],
            self.new([x.shape[a] for a in order], x),
            "Transpose",
        )
        return [
            turned,
            *self.op(
                "TRANSPOSE",
                [turned, self.ints(np.argsort(order))],
                self.new(x.shape, x),
                "Transpose",
            ),
        ]

    def add_pool(self, x):
        if len(x.shape) == 4:
            side, kind = (
                self.rng.choice([1, 2]),
                self.rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]),
            )
            return self.op(
                kind,
                [x],
                self.new(x.shape, x),
                "Pool2D",
                strideW=1,
                strideH=1,
                filterWidth=side,
                filterHeight=side,
            )
        return None

    def add_extreme(self, x):
        return self.op(
            self.rng.choice(["MAXIMUM", "MINIMUM"]), [x, self.like(x)], self.new(x.shape, x)
        )

    def add_reverse(self, x):
        return self.op(
            "REVERSE_V2", [x, self.ints([self.rng.randrange(len(x.shape))])], self.new(x.shape, x)
        )

    def add_tile(self, x):
        times = [self.rng.choice([1, 1, 2]) for _ in x.shape]
        return self.op(
            "TILE",
            [x, self.ints(times)],
            self.new([d * n for d, n in zip(x.shape, times, strict=True)], x),
        )

    def add_resize(self, x):
        if len(x.shape) == 4:
            n = self.rng.choice([1, 2])
            shape = (x.shape[0], x.shape[1] * n, x.shape[2] * n, x.shape[3])
            kind, options = self.rng.choice(
                [
                    ("RESIZE_BILINEAR", "ResizeBilinear"),
                    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
                ]
            )
            return self.op(kind, [x, self.ints(shape[1:3])], self.new(shape, x), options)
        return None

    def add_rescale(self, x):
        return self.op("QUANTIZE", [x], self.new(x.shape, None, 0.1))

    def add_leaky(self, x):
        return self.op(
            "LEAKY_RELU",
            [x],
            self.new(x.shape),
            "LeakyRelu",
            alpha=self.rng.choice([0.0, 0.2, 1.0]),
        )

    def add_cast(self, x):
        wide = Tensor(
            self.g.tensor(self.name(), x.shape, self.rng.choice(["int32", "int64"])), x.shape
        )
        return self.op("CAST", self.op("CAST", [x], wide), self.new(x.shape, x))

    def content(self):
        rng, kinds = self.rng, [name for name in dir(self) if name.startswith("add_")]
        count = rng.randint(2, 9)
        while len(self.g.own.operators) < count:
            x = self.pool[-1] if rng.random() < 0.5 else rng.choice(self.pool)
            self.pool += getattr(self, rng.choice(kinds))(x) or []
        outputs = [
            t.index
            for t in self.pool[:-1]
            if rng.random() < (0.12 if t.index in self.read else 0.9)
        ]
        outputs.append(self.pool[-1].index)
        if rng.random() < 0.1:
            outputs.append(rng.choice(outputs))
        return self.g.gives(*outputs).content()
