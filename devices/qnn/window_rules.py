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


def average_pool(use: Use) -> str | None:
    """Its kernels go wrong where a window leaves the input. `repairs` mends the usual case."""
    if max(use.attribute("dilations", [1])) > 1:
        return "with dilations"
    if not leaves_its_input(use):
        return None
    if use.op.in_quantised_group:
        is_usual = use.attribute("kernel_shape") == [3, 3] and pads_of(use) == [1] * 4
        is_usual &= max(use.attribute("strides", [1])) <= 2
        if is_usual and use.attribute("count_include_pad") and not use.attribute("ceil_mode"):
            return None
    elif use.op.type == "AveragePool" and use.rank <= 4:
        return conv(use)
    return "with a window that leaves the input"


def conv(use: Use) -> str | None:
    given, result = _sizes(use)
    if given[1] == result[1] == 1 and max(use.attribute("strides", [1])) > 2:
        return "on one channel, with a stride above 2"
    kernel = use.attribute("kernel_shape") or cast(tuple[int, ...], use.shape(1))[2:]
    dilations = use.attribute("dilations", [1] * len(kernel))
    spans = [(window - 1) * step + 1 for window, step in zip(kernel, dilations, strict=True)]
    if any(pad >= span for pad, span in zip(use.attribute("pads", ()), spans * 2, strict=False)):
        return "with a window that lies wholly in the padding"
    return None


def leaves_its_input(use: Use) -> bool:
    return max(_overhangs(use)) > 0 or any(pads_of(use))


def pads_of(use: Use) -> list[int]:
    """A pool's, with `auto_pad` worked out."""
    automatic = use.attribute("auto_pad", "")
    if not automatic.startswith("SAME"):
        return list(use.attribute("pads", [0] * 2 * (use.rank - 2)))
    totals = [max(0, each) for each in _overhangs(use)]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return less + more if automatic == "SAME_UPPER" else more + less


def _overhangs(use: Use) -> list[int]:
    """By how much a pool's windows, all together, span more than each axis."""
    given, result = _sizes(use)
    kernel = use.attribute("kernel_shape")
    strides = use.attribute("strides", [1] * len(kernel))
    return [
        (count - 1) * stride + window - size
        for size, count, window, stride in zip(given[2:], result[2:], kernel, strides, strict=True)
    ]


def conv_transpose(use: Use) -> str | None:
    if use.rank > 4:
        return "in three dimensions"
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
