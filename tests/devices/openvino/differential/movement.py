"""Recipes for operations that move values, or make them from sizes."""

import math

import numpy as np
from onnx import numpy_helper

from tests.devices.openvino.differential.recipe import ANY, NUMBERS, RANKS, broadcastable, recipe


@recipe("Identity Size NonZero", ANY)
def plain(b, name, x):
    return b.op(name, x)


@recipe("Dropout")
def dropout(b, name, x):
    training = b.setting(lambda: False, bool) if b.chance(0.2) else None
    ratio = b.maybe(b.constant(0.5, "float32"))
    results = b.op(name, x, outputs=(count := b.pick(1, 1, 2)), ratio=ratio, training_mode=training)
    if count == 2 and b.chance():
        b.results.pop()  # a mask that nothing reads, as old exporters leave
    return results if count == 1 else results[0]


@recipe("Shape", ANY)
def shape(b, name, x):
    return b.op(name, x, start=b.maybe(b.between(-7, 4)), end=b.maybe(b.between(-4, 7)))


@recipe("Reshape", ANY)
def reshape(b, name, x):
    if b.chance(0.15):
        return b.op(name, x, b.op("Shape", x), allowzero=b.maybe(0, 1))
    if x.value.size == 1 and b.chance():
        return b.op(name, x, b.constant([], "int64"))
    cut = b.between(0, x.rank)
    head, tail = list(x.shape[:cut]), math.prod(x.shape[cut:])
    targets = [list(x.shape), [*head, tail], [*head, -1], [*[0] * cut, -1], [-1], [1, -1, tail]]
    return b.op(name, x, shape=b.pick(*targets, list(x.shape[::-1])), allowzero=b.maybe(0, 0, 1))


@recipe("Flatten", ANY)
def flatten(b, name, x):
    return b.op(name, x, axis=b.maybe(b.axis(x.rank), x.rank))


@recipe("Squeeze", ANY)
def squeeze(b, name, x):
    if 1 not in x.shape:
        x = b.op("Unsqueeze", x, axes=[b.axis(x.rank + 1)])
    ones = [axis for axis in b.axes(x.rank) if x.shape[axis] == 1]
    return b.op(name, x, axes=b.pick(None, ones, ones, [x.shape.index(1)]))


@recipe("Unsqueeze", ANY, RANKS[:-2])
def unsqueeze(b, name, x):
    added = b.between(1, 2)
    return b.op(name, x, axes=b.axes(x.rank + added)[:added])


@recipe("Transpose", ANY)
def transpose(b, name, x):
    orders = (None, list(range(x.rank)), *[b.rng.permutation(x.rank).tolist()] * 4)
    return b.op(name, x, perm=b.pick(*orders))


@recipe("Expand", ANY)
def expand(b, name, x):
    target = broadcastable(b, x.shape)
    return b.op(name, x, shape=lambda: [b.pick(1, 1, 3, 0) if n == 1 else n for n in target])


@recipe("Tile", ANY, RANKS[1:-2])
def tile(b, name, x):
    return b.op(name, x, repeats=lambda: [b.pick(1, 1, 1, 1, 2, 2, 3, 0) for _ in x.shape])


@recipe("Slice", ANY, RANKS[1:])
def sliced(b, name, x):
    axes = b.axes(x.rank) if b.chance(0.8) else None
    count = len(axes) if axes else b.between(1, x.rank)

    def bounds(*usual):
        def draw():
            return [b.pick(*usual, b.between(-6, 6)) for _ in range(count)]

        if b.opset < 10 or b.chance(0.7):
            return b.constant(draw(), "int64")
        return b.small_integers([count], "int64") if b.chance(0.7) else b.setting(draw, constant=0)

    if b.chance(0.25):
        starts, ends = bounds(-1, -1, 2**63 - 1, -100), bounds(-(2**63), 1 - 2**63, -100, 2**63 - 1)
        steps = [b.pick(-1, -1, -2) for _ in range(count)]
    else:
        starts, ends = bounds(0, 0, 1, -100), bounds(2**63 - 1, 2**31 - 1, 100, -1)
        steps = b.maybe([b.pick(1, 1, 2, 3, 2**40) for _ in range(count)])
    return b.op(name, x, starts=starts, ends=ends, axes=axes, steps=steps)


@recipe("Split", ANY, RANKS[1:])
def split(b, name, x):
    axis, count = b.axis(x.rank), b.between(1, 3)

    def parts():
        return np.diff([0, *sorted(b.between(0, x.shape[axis], count - 1)), x.shape[axis]]).tolist()

    sizes = {"split": parts} if b.chance(0.6) else {"num_outputs": count}
    results = b.op(name, x, outputs=count, axis=axis, **sizes)
    return results if count == 1 else b.pick(*results)


@recipe("Concat", ANY, RANKS[1:])
def concat(b, name, x):
    axis, parts = b.axis(x.rank), [x]
    for _ in range(b.between(0, 2)):
        sizes = list(x.shape)
        sizes[axis] = b.pick(sizes[axis], 1, 2, 3, 16, 0)
        parts.insert(b.between(0, len(parts)), x if b.chance(0.2) else b.operand(sizes, x.dtype))
    return b.op(name, *parts, axis=axis)


@recipe("Pad", ANY, RANKS[1:-1])
def pad(b, name, x):
    axes = b.axes(x.rank) if b.opset >= 18 and b.chance(0.3) else None
    amounts = b.pick((0,), (0, 0, 1), (0, 0, 1, 2), (0, 0, 1, 2), (0, 0, 1, -1), (0, 0, 0, 6))
    fill = b.maybe(b.setting(lambda: b.pick(0, 3), x.dtype))
    return b.op(
        name,
        x,
        pads=lambda: [b.pick(*amounts) for _ in range(2 * len(axes or x.shape))],
        value=fill,
        constant_value=fill,
        axes=axes,
        mode=b.maybe("constant", "reflect", "reflect", "edge", "wrap"),
    )


def _indices(b, shape, sizes, distinct=False):
    """In range, or negative, for each of `sizes`; and now and then far out of range."""
    dtype = "int64" if np.ndim(sizes) else b.pick("int64", "int64", "int32")
    drawn = []

    def draw(shape):
        indices = np.asarray(b.rng.integers(0, np.maximum(sizes, 1), np.shape(np.empty(shape))))
        if distinct:
            places = b.rng.permutation(max(math.prod(sizes), math.prod(shape[:-1])))
            places = places[: math.prod(shape[:-1])] % math.prod(sizes)
            indices = np.stack(np.unravel_index(places, sizes), -1).reshape(shape)
        indices = np.array(indices - np.asarray(sizes) * (b.rng.random(shape) < b.pick(0, 0.4)))
        if drawn and indices.size and b.chance(0.3):
            indices.flat[0] = b.pick(np.max(sizes), -np.max(sizes) - 1, 2**30, -(2**30), 2**32)
        drawn.append(True)
        return indices.astype(dtype)

    return b.operand(shape, dtype, 0.4, draw)


@recipe("Gather", ANY, RANKS[1:-1])
def gather(b, name, x):
    axis = b.axis(x.rank)
    return b.op(name, x, _indices(b, b.sizes(b.between(0, 2)), x.shape[axis]), axis=axis)


@recipe("GatherElements", ANY, RANKS[1:-1])
def gather_elements(b, name, x):
    axis = b.axis(x.rank)
    sizes = [b.pick(n, n, n, n, 1) for n in x.shape]
    sizes[axis] = b.between(1, 4)
    return b.op(name, x, _indices(b, sizes, x.shape[axis]), axis=axis)


@recipe("GatherND", ANY, RANKS[1:-1])
def gather_nd(b, name, x):
    batch = b.pick(0, 0, b.between(0, x.rank - 1)) * (b.opset >= 12)
    depth = b.between(1, x.rank - batch)
    sizes = [*x.shape[:batch], *b.sizes(b.between(0, 2)), depth]
    indices = _indices(b, sizes, x.shape[batch : batch + depth])
    return b.op(name, x, indices, batch_dims=batch or None)


@recipe("ScatterND", ANY, RANKS[1:-1])
def scatter_nd(b, name, x):
    depth = b.between(1, x.rank)
    count = [b.between(1, min(5, max(1, math.prod(x.shape[:depth])))), *[1] * b.between(0, 2)]
    indices = _indices(b, [*count, depth], x.shape[:depth], distinct=x.value.size > 0)
    updates = b.operand([*count, *x.shape[depth:]], x.dtype)
    return b.op(name, x, indices, updates, reduction=b.maybe("none", "none", "add", "mul", "max"))


@recipe("ScatterElements", ANY, RANKS[1:-1])
def scatter_elements(b, name, x):
    axis = b.axis(x.rank)
    sizes = [b.pick(n, n, 1) for n in x.shape]
    sizes[axis] = 1
    indices, updates = _indices(b, sizes, x.shape[axis]), b.operand(sizes, x.dtype)
    reduction = b.maybe("none", "none", "add", "mul", "max")
    return b.op(name, x, indices, updates, axis=axis, reduction=reduction)


@recipe("Trilu", ANY, (2, 3, 4))
def triangle(b, name, x):
    return b.op(name, x, k=b.maybe(lambda: b.between(-6, 6), 2**40), upper=b.maybe(0, 1))


@recipe("DepthToSpace SpaceToDepth", NUMBERS, (4,))
def blocks(b, name, x):
    size = b.pick(1, 2, 2, 3)
    repeats = [1, size * size, 1, 1] if name == "DepthToSpace" else [1, 1, size, size]
    x = b.input(np.multiply(x.shape, repeats).tolist(), x.dtype)
    return b.op(name, x, blocksize=size, mode=b.maybe("DCR", "CRD"))


@recipe("ConstantOfShape", ANY)
def constant_of_shape(b, name, x):
    fill = b.maybe(numpy_helper.from_array(np.array([b.pick(0, 1, 7, 2**40)]).astype(x.dtype)))
    sizes = b.op("Shape", x) if b.chance() else b.setting(lambda: b.between(0, 4, 2), constant=0)
    return b.op(name, sizes, value=fill)


@recipe("Range", ("float32", "small"), (0,))
def numbers(b, name, x):
    if x.dtype.kind == "f":
        start = b.setting(lambda: b.pick(0, 0, 1, 5, -2.5, 0.1), x.dtype)
        delta = b.setting(lambda: b.pick(1, 1, 1, -1, 2, 0.5, 0.1, -0.3), x.dtype, 0.8)
        x = (
            b.setting(lambda: b.pick(0, 1, 2, 7, -3, 2.1, 0.3, 4.5), x.dtype, 0)
            if b.chance()
            else x
        )
    else:
        start = b.small_integers([], x.dtype) if b.chance(0.3) else b.constant(0, x.dtype)
        delta = b.setting(lambda: b.pick(1, 1, 2, -1, -3), x.dtype, 0.8)
    return b.op(name, start, x, delta)
