"""An SSDLite-like detector with seeded weights, and with its post-processing in the graph."""

from __future__ import annotations

import numpy as np

from hetplan import Graph
from partitioner.tuning.probe_builder import ProbeBuilder

SIDE, CLASSES, ANCHORS, CANDIDATES = 320, 90, 6, 300
# MobileNetV2's stages: channels, blocks, and the first one's stride.
STAGES = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (256, 1, 2)]


def detector() -> Graph:
    b = ProbeBuilder("detector", (1, 3, SIDE, SIDE))
    x, width, side, maps = b.relu(b.conv(b.input, 3, 16, (3, 3), step=2)), 16, SIDE // 2, {}
    for channels, blocks, stride in STAGES:
        for step in [stride] + [1] * (blocks - 1):
            wide = 6 * width
            inner = b.relu(b.conv(x, width, wide, (1, 1)))
            inner = b.relu(b.conv(inner, wide, wide, (3, 3), group=wide, step=step))
            inner = b.conv(inner, wide, channels, (1, 1))
            x = b.op("Add", x, inner) if (step, width) == (1, channels) else inner
            width, side = channels, side // step
        maps[side] = x, width
    maps = {side: each for side, each in maps.items() if side <= SIDE // 16}

    def head(values: int) -> str:
        rows = []
        for x, width in maps.values():
            x = b.relu(b.conv(x, width, width, (3, 3), group=width))
            x = b.op("Transpose", b.conv(x, width, ANCHORS * values, (1, 1)), perm=[0, 2, 3, 1])
            rows.append(b.op("Reshape", x, b.sizes(-1, values)))
        return b.op("Concat", *rows, axis=0)

    count = ANCHORS * sum(side * side for side in maps)
    return b.model(_post_process(b, head(4), b.op("Sigmoid", head(CLASSES)), count))


def _post_process(b: ProbeBuilder, offsets: str, scores: str, count: int) -> str:
    """Decode, keep the best candidates, suppress overlaps, and give a row for each detection."""

    def number(value: float) -> str:
        return b.constant(np.array([value], np.float32))

    def columns(x: str, start: int) -> str:
        return b.op("Slice", x, b.sizes(start), b.sizes(start + 2), b.sizes(1))

    anchors = np.random.default_rng(0).uniform(0.05, 0.95, (2, count, 2)).astype(np.float32)
    centres, sizes = map(b.constant, anchors)
    centre = b.op("Add", b.op("Mul", b.op("Mul", columns(offsets, 0), number(0.1)), sizes), centres)
    half = b.op("Mul", b.op("Exp", b.op("Mul", columns(offsets, 2), number(0.2))), sizes)
    corners = b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=1)
    best = b.op("ReduceMax", scores, b.sizes(1), keepdims=0)
    labels = b.op("Cast", b.op("ArgMax", scores, axis=1), to=1)
    top, chosen = b.several("TopK", 2, best, b.sizes(CANDIDATES))
    boxes = b.op("Gather", b.op("Clip", corners, number(0), number(1)), chosen)
    batched = b.op("Unsqueeze", boxes, b.sizes(0)), b.op("Unsqueeze", top, b.sizes(0, 1))
    kept = b.op("NonMaxSuppression", *batched, b.sizes(100), number(0.5), number(0.3))
    kept = b.op("Gather", kept, b.constant(np.array(2)), axis=1)
    parts = boxes, b.op("Unsqueeze", top, b.sizes(1)), b.op("Gather", labels, chosen)
    return b.op("Concat", *(b.op("Gather", part, kept) for part in parts), axis=1)
