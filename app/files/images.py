"""Turns an image file into a model's input."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from partitioner.errors import install_hint
from partitioner.graph import format_shape
from partitioner.graph.dtypes import Array, is_float, to_array

from ..errors import InvalidInput, TooLarge
from ..types import Operand

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
MAX_PIXELS = 1 << 28
# Pillow knows more formats, some of which it opens by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageOptions:
    # Width and height. By default the model's, or the image's own where the model takes any.
    size: tuple[int, int] | None = None
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    channel_order: Literal["rgb", "bgr"] = "rgb"
    # By default, whichever puts the model's dimension of 1, 3 or 4 at the channels.
    layout: Literal["nchw", "nhwc"] | None = None
    # What white becomes. By default 1 for a float input and 255 for an integer one.
    pixel_max: float | None = None
    # One figure, or one for each channel in `channel_order`, on the scale of `pixel_max`.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


def require_pillow() -> None:
    try:
        import PIL  # noqa: F401
    except ImportError as cause:
        raise InvalidInput(f"reading images needs Pillow; run: {install_hint('images')}") from cause


class ImageReader:
    """Raises InvalidInput at once if the options do not suit the input."""

    def __init__(self, operand: Operand, options: ImageOptions) -> None:
        require_pillow()
        self._options, self._dtype = options, str(operand.dtype)
        shape = (None,) * 4 if operand.shape is None else operand.shape
        described = f"input {operand.name!r} ({operand.dtype} {format_shape(operand.shape)})"
        if operand.kind != "tensor" or len(shape) not in (3, 4):
            raise InvalidInput(f"{described} does not take an image, which needs 3 or 4 dimensions")
        self._batched = len(shape) == 4
        dims = [dim if isinstance(dim, int) else None for dim in shape[-3:]]
        looks_nhwc = dims[0] not in _MODES and dims[2] in _MODES
        self._nhwc = looks_nhwc if options.layout is None else options.layout == "nhwc"
        channels, height, width = [dims[2], *dims[:2]] if self._nhwc else dims
        self._channels = 3 if channels is None else channels
        if self._channels not in _MODES:
            layout = "NHWC" if self._nhwc else "NCHW"
            raise InvalidInput(f"{described} has {channels} channels as {layout}, not 1, 3 or 4")
        self._width, self._height = options.size or (width, height)
        if width not in (None, self._width) or height not in (None, self._height):
            raise InvalidInput(f"{described} cannot take images of {self._width}x{self._height}")
        self._white = options.pixel_max or (1.0 if is_float(self._dtype) else 255.0)
        self._is_unscaled = (options.pixel_max, options.mean, options.std) == (None, (0,), (1,))
        for name, figures in (("mean", options.mean), ("deviation", options.std)):
            if len(figures) not in (1, self._channels):
                raise InvalidInput(
                    f"the {name} has {len(figures)} figures, and {described} has "
                    f"{self._channels} channel(s)"
                )
        if max(options.mean) > self._white:
            raise InvalidInput(
                f"the mean {max(options.mean):g} is brighter than white, which is {self._white:g}; "
                "if it is on a scale to 255, add --pixel-max 255"
            )

    def read(self, content: bytes) -> Array:
        from PIL import Image, UnidentifiedImageError

        try:
            pixels = self._pixels(_upright(content))
        except InvalidInput:
            raise
        except Image.DecompressionBombError as cause:
            raise TooLarge(f"the image is too large: {cause}") from cause
        except UnidentifiedImageError as cause:
            raise InvalidInput(f"it is not an image in {', '.join(_FORMATS)} format") from cause
        except Exception as cause:  # each decoder has its own errors for a damaged file
            raise InvalidInput(f"the image is damaged: {cause}") from cause
        options = self._options
        if options.channel_order == "bgr" and self._channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        values = (pixels * self._white - np.array(options.mean)) / np.array(options.std)
        if self._dtype == "int8" and self._is_unscaled:  # as quantised models have it
            values -= 128
        values = values if self._nhwc else values.transpose(2, 0, 1)
        try:
            array = to_array(values if is_float(self._dtype) else values.round(), self._dtype)
        except ValueError as cause:
            raise InvalidInput(f"the pixel value {cause}; see --pixel-max and --mean") from cause
        return np.ascontiguousarray(array[None] if self._batched else array)

    def _pixels(self, image: Image) -> Array:
        """Height × width × channels, from 0 to 1."""
        from PIL import Image

        if image.mode.startswith(("I", "F")):
            # Converting these to 8 bits would clip them rather than scale them.
            grey = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
            if not (grey.min() >= 0 and grey.max() <= 1):
                raise InvalidInput("its 32-bit pixels have no known scale; save it as .npy instead")
            grey = np.asarray(self._sized(Image.fromarray(grey)), np.float64)
            return np.dstack([grey, grey, grey, np.ones_like(grey)][: self._channels])
        if self._channels < 4 and (image.mode[-1] in "Aa" or "transparency" in image.info):
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        elif image.mode in ("CMYK", "LAB"):
            image = image.convert("RGB")
        pixels: Array = np.asarray(self._sized(image.convert(_MODES[self._channels]))) / 255
        return np.atleast_3d(pixels)

    def _sized(self, image: Image) -> Image:
        from PIL import Image, ImageOps

        width, height = self._width, self._height
        # Where the model fixes one side only, the other keeps the image's proportions.
        scale = width / image.width if width else height / image.height if height else 1
        size = (
            width or max(1, round(image.width * scale)),
            height or max(1, round(image.height * scale)),
        )
        if math.prod(size) > MAX_PIXELS:
            raise InvalidInput(f"at {size[0]}x{size[1]} it has more than {MAX_PIXELS:,} pixels")
        method = Image.Resampling.BILINEAR
        if self._options.fit == "stretch":
            return image.resize(size, method)
        return (ImageOps.fit if self._options.fit == "crop" else ImageOps.pad)(image, size, method)


def _upright(content: bytes) -> Image:
    """The first frame, turned as its EXIF data says."""
    from PIL import Image, ImageOps

    Image.init()
    image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    return ImageOps.exif_transpose(image) or image
