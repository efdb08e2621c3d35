"""The generated models that calibrate a device which is at hand.

Each family is a few blocks of a common architecture. Between them, every term of a speed varies
apart from the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from partitioner.graph import Graph
from partitioner.tuning.probe_builder import ProbeBuilder


def probes(*, quantised: bool) -> Iterator[Graph]:
    for family, in_integers, sizes in _FAMILIES:
        for size in sizes if in_integers or not quantised else ():
            name = " ".join([family.__name__.strip("_"), "×".join(map(str, size))])
            shape = (1, *size)
            b = ProbeBuilder(name + " int8" * quantised, shape, quantised=quantised)
            yield b.model(family(b, b.input, *size))


def _residual(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    for _ in range(2):
        inner = b.relu(b.conv(x, channels, channels, (3, 3)))
        x = b.relu(b.op("Add", x, b.conv(inner, channels, channels, (3, 3))))
    return x


def _bottleneck(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    narrow = channels // 4
    for _ in range(3):
        inner = b.relu(b.conv(b.relu(b.conv(x, channels, narrow, (1, 1))), narrow, narrow, (3, 3)))
        x = b.relu(b.op("Add", x, b.conv(inner, narrow, channels, (1, 1))))
    return x


def _inverted(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    wide = channels * 4
    for kernel in (3, 5, 3):
        inner = b.relu(b.conv(x, channels, wide, (1, 1)))
        inner = b.relu(b.conv(inner, wide, wide, (kernel, kernel), group=wide))
        x = b.op("Add", x, b.conv(inner, wide, channels, (1, 1)))
    return x


def _excited(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    narrow = channels // 4
    for _ in range(4):
        x = b.op("HardSwish", b.conv(x, channels, channels, (5, 5), group=channels))
        gate = b.relu(b.conv(b.op("GlobalAveragePool", x), channels, narrow, (1, 1)))
        x = b.op("Mul", x, b.op("HardSigmoid", b.conv(gate, narrow, channels, (1, 1))))
        x = b.conv(x, channels, channels, (1, 1))
    return x


def _branched(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    half = channels // 2
    for _ in range(3):
        pooled = b.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
        left, right = b.conv(pooled, channels, half, (1, 1)), b.conv(x, channels, half, (3, 3))
        x = b.op("Concat", b.relu(left), b.relu(right), axis=1)
    return x


def _shuffled(b: ProbeBuilder, x: str, channels: int, height: int, width: int) -> str:
    for _ in range(4):
        inner = b.relu(b.conv(x, channels, channels, (1, 1), group=4))
        inner = b.op("Reshape", inner, b.sizes(1, 4, channels // 4, height, width))
        inner = b.op("Transpose", inner, perm=[0, 2, 1, 3, 4])
        inner = b.op("Reshape", inner, b.sizes(1, channels, height, width))
        x = b.op("Add", x, b.conv(inner, channels, channels, (3, 3), group=channels))
    return x


def _upsampling(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    x = b.op("Resize", x, "", b.constant(np.array([1, 1, 2, 2], np.float32)))
    x = b.relu(b.conv(x, channels, channels, (3, 3)))
    weight = b.weight(channels, channels // 2, 2, 2, fan_in=channels)
    return b.op("Sigmoid", b.op("ConvTranspose", x, weight, strides=[2, 2]))


def _waveform(b: ProbeBuilder, x: str, channels: int, *_sizes: int) -> str:
    for kernel in (3, 5, 7):
        x = b.op("Add", x, b.conv(b.op("LeakyRelu", x), channels, channels, (kernel,)))
    return x


def _encoder(b: ProbeBuilder, x: str, tokens: int, width: int) -> str:
    def heads(order: list[int]) -> str:
        split = b.op("Reshape", b.linear(x, width, width), b.sizes(1, tokens, width // 32, 32))
        return b.op("Transpose", split, perm=order)

    scores = b.op("Softmax", b.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])))
    mixed = b.op("Transpose", b.op("MatMul", scores, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    mixed = b.linear(b.op("Reshape", mixed, b.sizes(1, tokens, width)), width, width)
    x = b.op("LayerNormalization", b.op("Add", x, mixed), b.weight(width))
    inner = b.linear(b.op("Gelu", b.linear(x, width, 4 * width)), 4 * width, width)
    return b.op("LayerNormalization", b.op("Add", x, inner), b.weight(width))


def _dense(b: ProbeBuilder, x: str, _rows: int, width: int) -> str:
    for _ in range(4):
        x = b.relu(b.linear(x, width, width))
    return x


def _gated(b: ProbeBuilder, x: str, *_sizes: int) -> str:
    for _ in range(8):
        x = b.op("Add", x, b.op("Mul", b.op("Sigmoid", x), b.op("Tanh", x)))
    return x


def _sliced(b: ProbeBuilder, x: str, _rows: int, width: int) -> str:
    for _ in range(8):
        cuts = ((width // 2, width), (0, width // 2))
        halves = (b.op("Slice", x, b.sizes(start), b.sizes(end), b.sizes(2)) for start, end in cuts)
        x = b.op("Neg", b.op("Concat", *halves, axis=2))
    return x


def _idle(b: ProbeBuilder, x: str, *_sizes: int) -> str:
    return b.op("Add", x, x)


# Each with whether it is quantised in practice, and its inputs' shapes less the batch.
_FAMILIES: Sequence[tuple[Callable[..., str], bool, Sequence[tuple[int, ...]]]] = (
    (_residual, True, [(16, 32, 32), (64, 56, 56), (128, 28, 28), (512, 7, 7)]),
    (_bottleneck, True, [(256, 56, 56), (1024, 14, 14)]),
    (_inverted, True, [(8, 12, 48), (24, 56, 56), (96, 14, 14)]),
    (_excited, False, [(32, 6, 48), (96, 40, 40), (240, 7, 7)]),
    (_branched, True, [(64, 56, 56), (384, 14, 14)]),
    (_shuffled, False, [(128, 28, 28), (512, 7, 7)]),
    (_upsampling, False, [(32, 40, 40), (128, 10, 10)]),
    (_waveform, False, [(32, 8192), (192, 64), (64, 4)]),
    (_encoder, False, [(16, 128), (64, 512), (256, 256)]),
    (_dense, True, [(1, 128), (1, 2048), (32, 1024), (256, 512)]),
    (_gated, False, [(1, 64), (64, 256), (256, 1024)]),
    (_sliced, False, [(2, 16), (256, 512)]),
    (_idle, True, [(1, 16)]),
)
