"""The conditions in `table` that take more than a list of values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from devices.openvino.element_types import EXACT_UP_TO
from devices.openvino.forms import Use
from partitioner.graph.dtypes import is_float


def dropout(use: Use) -> Iterator[str]:
    if any(use.numbers(2)):
        yield "in training mode"
    if any(mask in use.graph.consumers or mask in use.graph.outputs for mask in use.op.writes[1:]):
        yield "when its mask is read"


def indices(use: Use) -> Iterator[str]:
    if use.op.type.endswith("ND") and not isinstance(use.shape(1)[-1], int):
        yield "when the number of axes that it indexes is unknown"
    sizes = [use.shape()[axis] for axis in use.indexed_axes]
    limits = np.array([size if isinstance(size, int) else EXACT_UP_TO for size in sizes])
    given = np.reshape(use.numbers(1), (-1, len(sizes)))
    if ((given >= limits) | (given < -limits)).any():
        yield "with an index out of range"
    if use.has_unchecked_indices and limits.max() > EXACT_UP_TO:
        yield "along an axis too long for its indices to be checked"


def batched_indices(use: Use) -> Iterator[str]:
    yield from indices(use)
    count = use.attribute("batch_dims")
    batch = use.shape()[:count]
    if batch != use.shape(1)[:count] or not all(isinstance(size, int) for size in batch):
        yield "with batches that may differ in size, which it does not compare"


def counting(use: Use) -> Iterator[str]:
    if not any(steps := use.numbers(2)):
        yield "with a step of 0"
    # It counts in another precision, so a quotient that is nearly whole must be exact.
    elif is_float(use.result.dtype) and abs(math.frexp(steps[0])[0]) != 0.5:
        yield "with a float step that is not a power of two"


def dequantising(use: Use) -> Iterator[str]:
    if len(use.shape(1)) > min(1, use.rank) or not all(isinstance(n, int) for n in use.shape(1)):
        yield "with scales of that shape"


def quantising(use: Use) -> Iterator[str]:
    if use.result.dtype not in ("int8", "uint8"):
        yield f"to {use.result.dtype}"
    yield from dequantising(use)
    if use.shape(1) not in ((), (1,)):
        if use.is_variable(1) or use.is_variable(2):
            yield "with a run-time scale for each channel"
        if use.result.static_shape is None:
            yield "with a scale for each channel, on a free shape"
        if use.attribute("axis", 1) % use.rank > 1:
            yield "with scales along an axis other than the first two"


def single_precision(use: Use) -> Iterator[str]:
    if other := {use.graph.operands[n].dtype for n in use.op.reads + use.op.writes} - {"float32"}:
        yield f"in {min(map(str, other))}"


def no_gaps(use: Use) -> Iterator[str]:
    if "" in use.op.inputs:
        yield "with an input left out"


def no_zeros(use: Use) -> Iterator[str]:
    for name, value in use.op.attributes.items():
        if not value:
            yield f"with {name} = 0"


def reduction(use: Use) -> Iterator[str]:
    if not use.rank or (use.attribute("noop_with_empty_axes") and not use.setting("axes", 1)):
        yield "over no axis"


def convolution(use: Use) -> Iterator[str]:
    if not all(isinstance(size, int) for size in use.shape(1)):
        yield "with weights of a free shape"


def two_columns(use: Use) -> list[int]:
    """The least shape for a convolution. From one channel to one column, it strides the rows."""
    weights, count = use.shape(3 if use.op.type == "QLinearConv" else 1), use.rank - 2
    least, stride = [1] * use.rank, use.attribute("strides", [1])[-1]
    if count > 1 and stride > 1 and weights[1] == use.attribute("group") == 1:
        pads = sum(use.attribute("pads", [0] * 2 * count)[count - 1 :: count])
        is_same = use.attribute("auto_pad").startswith("SAME")
        least[-1] = stride + (1 if is_same else _spans(use, weights[2:])[-1] - pads)
    return least


def _spans(use: Use, kernel: Sequence[Any] = ()) -> list[int]:
    kernel = kernel or use.attribute("kernel_shape")
    dilations = use.attribute("dilations", [1] * len(kernel))
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def one_window(use: Use) -> list[int]:
    """The least shape that holds a window. Below it, each runtime rounds in its own way."""
    if not use.attribute("ceil_mode"):  # OpenVINO fails of itself
        return [1] * use.rank
    count = use.rank - 2
    pads = use.attribute("pads", [0] * 2 * count)
    return [1, 1, *(max(1, span - sum(pads[at::count])) for at, span in enumerate(_spans(use)))]


def pooling(use: Use) -> Iterator[str]:
    is_padded = any(use.attribute("pads", ())) or use.attribute("auto_pad").startswith("SAME")
    if is_padded and max(use.attribute("dilations", [1])) > 1:
        yield "with dilation and padding, where a window may miss the image"
    if not use.attribute("ceil_mode"):
        return
    if use.attribute("auto_pad") != "NOTSET":
        yield "with both ceil_mode and auto_pad"
    count = use.rank - 2
    strides, pads = use.attribute("strides", [1] * count), use.attribute("pads", [0] * 2 * count)
    for axis, (size, span) in enumerate(zip(use.shape()[2:], _spans(use), strict=True)):
        before, after = pads[axis::count]
        overhang = strides[axis] - 1
        if isinstance(size, int):
            overhang = (span - size - before - after) % strides[axis]
        if overhang + after >= span:
            yield "with ceil_mode, where a window may start beyond the image"
        if overhang and use.attribute("count_include_pad"):
            yield "with ceil_mode and count_include_pad, where a window may overhang"


def slopes(use: Use) -> Iterator[str]:
    slope, shape = use.shape(1), use.shape()
    if len(slope) > len(shape) or any(
        not isinstance(own, int) or (own != 1 and size == 1)
        for own, size in zip(slope[::-1], shape[::-1], strict=False)
    ):
        yield "with slopes that may enlarge the input"
    if len(slope) == 1 and slope != (1,) and len(shape) > 2:
        yield "with a vector of slopes, which it may lay along the channels"


def resizing(use: Use) -> Iterator[str]:
    position = 1 if use.opset < 11 else 2
    if use.is_variable(position):
        yield "with run-time scales, which it ignores while the shapes stay the same"
    # None stands for a ratio that only a run can tell.
    scales = use.numbers(position) or [
        after / before if isinstance(before, int) and isinstance(after, int) else None
        for before, after in zip(use.shape(), use.result.shape or (), strict=True)
    ]
    if use.rank > 3 and any(scale not in (1, None) for scale in scales[:2]):
        yield "along the batch or the channels"
    # A position that falls on a boundary between two pixels may go to either.
    if use.attribute("mode") == "nearest":
        if use.attribute("coordinate_transformation_mode") == "align_corners":
            yield "to the nearest pixel with aligned corners"
        is_whole = all(scale and (scale % 1 == 0 or scale in (0.5, 0.25)) for scale in scales)
        if use.attribute("nearest_mode", "").startswith("round") and not is_whole:
            yield "when it rounds positions, by a scale that may not be whole"


def scattering(use: Use) -> Iterator[str]:
    yield from indices(use)
    if any(use.graph.operands[name].static_shape is None for name in use.op.reads):
        yield "on free shapes, which it does not compare"


def triangle(use: Use) -> Iterator[str]:
    if any(abs(diagonal) > EXACT_UP_TO for diagonal in use.numbers(1)):
        yield "with a diagonal that far out"


def one_scale(use: Use) -> Iterator[str]:
    if any(use.shape(position) not in ((), (1,)) for position in (4, 5)):
        yield "with a scale for each channel, which it lays along the wrong axis"


def skipping(use: Use) -> Iterator[str]:
    own, skip = ([n if isinstance(n, int) else None for n in use.shape(at)] for at in (0, 1))
    if own != skip:
        yield "with a skip of another shape"


def slicing(use: Use) -> Iterator[str]:
    steps, ends = use.numbers(4), use.numbers(2)
    if any(step < 0 for step in steps) and (not ends or max(ends) >= 2**31 - 1):
        yield "backwards to an end that may be the largest integer"


def recurrent(use: Use) -> Iterator[str]:
    shapes = [use.shape()[2:], *(use.shape(position) for position in (1, 2, 3))]
    if not all(isinstance(size, int) for shape in shapes for size in shape):
        yield "with a free number of features"
    states = [use.shape(position) for position in (5, 6) if use.operand(position)]
    if not isinstance(use.shape()[1], int) and any(isinstance(s[1], int) for s in states):
        yield "with a free batch and an initial state that fixes it"
