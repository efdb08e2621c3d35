"""The forms of pooling and resampling that QNN gets wrong. Each rule names the form, if any."""

from __future__ import annotations

from typing import cast

from devices.openvino.forms import Use

# The pairs of a transformation and a rounding that it follows at any scale.
_NEAREST = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_ceil"),
    ("align_corners", "round_prefer_ceil"),
}
_CHANNEL_BLOCK = 32


def average_pool(use: Use) -> str | None:
    """Where a window leaves the input, its kernels may read memory that nothing has written."""
    given, result = _sizes(use)
    kernel = use.attribute("kernel_shape")
    strides = use.attribute("strides", [1] * len(kernel))
    pads = use.attribute("pads", [0] * 2 * len(kernel))
    beyond = [
        (count - 1) * stride + window - size
        for size, count, window, stride in zip(given[2:], result[2:], kernel, strides, strict=True)
    ]
    if max(beyond) <= 0 and not any(pads):
        return None
    if use.attribute("ceil_mode", 0) and max(strides) > 1:
        return "with ceil_mode, where a window leaves the input"
    if any(n % 2 == 0 or n >= size for n, size in zip(kernel, given[2:], strict=True)):
        return "with padding, and a window that is even or spans the input"
    counts_padding = use.attribute("count_include_pad", 0)
    if counts_padding and given[1] < _CHANNEL_BLOCK:
        return f"with count_include_pad, on fewer than {_CHANNEL_BLOCK} channels"
    if min(strides) > 1:
        return None
    is_centred = beyond == [window - 1 for window in kernel]
    if not is_centred or (any(pads) and pads != [window // 2 for window in kernel] * 2):
        return "with a stride of 1 and windows that are not centred"
    if counts_padding and (max(kernel) > 3 or given[1] % _CHANNEL_BLOCK):
        return "with a stride of 1 and count_include_pad"
    return None


def conv_transpose(use: Use) -> str | None:
    if use.attribute("output_shape"):
        return "with an output_shape"
    extra = use.attribute("output_padding", [])
    ends = use.attribute("pads", [0] * 2 * len(extra))[len(extra) :]
    if any(extra) and use.attribute("group", 1) > 1:
        return "with groups and an output_padding"
    if any(added > cropped for added, cropped in zip(extra, ends, strict=False)):
        return "with an output_padding beyond its pads"
    return None


def resize(use: Use) -> str | None:
    """It derives each scale from the two sizes, and has its own ways of rounding."""
    given, result = _sizes(use)
    changes = [(old, new) for old, new in zip(given, result, strict=True) if old != new]
    repeats = all(new % old == 0 for old, new in changes if old)
    is_old, is_nearest = use.opset < 11, use.attribute("mode") == "nearest"
    if is_old and not (is_nearest and repeats):
        return "before opset 11, other than to repeat each pixel"
    transformation = use.attribute("coordinate_transformation_mode", "asymmetric")
    axes = use.attribute("axes", range(len(given)))
    scales = zip(axes, use.setting("scales", 1 if is_old else 2), strict=False)
    is_rounded = any(abs(given[axis] * scale - result[axis]) > 1e-3 for axis, scale in scales)
    keeps_ratio = use.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
    if (is_rounded or keeps_ratio) and transformation != "align_corners":
        return "with a scale that gives no whole size"
    if transformation == "pytorch_half_pixel" and any(new == 1 for _, new in changes):
        return "with pytorch_half_pixel, to a size of 1"
    if is_old or not is_nearest:
        return None
    rounding = use.attribute("nearest_mode")
    # No pixel then lies halfway between two.
    has_no_ties = repeats and transformation in ("half_pixel", "pytorch_half_pixel")
    if (transformation, rounding) in _NEAREST or (has_no_ties and rounding.startswith("round")):
        return None
    return f"with {transformation} and {rounding}, at this scale"


def _sizes(use: Use) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return cast(tuple[int, ...], use.shape()), use.result.estimated_shape
