"""The options that say how input files are read."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from partitioner.errors import suggest

from ... import Graph
from ...errors import InvalidInput
from ...files.images import ImageOptions
from ...files.input_files import InputReader
from ...types import Dim

_CHOICES = {
    "fit": ("stretch", "crop", "pad"),
    "channel_order": ("rgb", "bgr"),
    "layout": ("nchw", "nhwc"),
}


def _image(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Images")


@dataclass(frozen=True)
class InputFlags:
    cast: Annotated[
        bool, typer.Option("--cast", help="Convert arrays to the model's types, where values fit.")
    ] = False
    resize: Annotated[str | None, _image("Default: the model's size.", "WIDTHxHEIGHT")] = None
    fit: Annotated[str | None, _image("stretch (default), crop or pad.", "HOW")] = None
    channel_order: Annotated[str | None, _image("rgb (default) or bgr.", "ORDER")] = None
    layout: Annotated[str | None, _image("nchw or nhwc. Default: by the model.", "LAYOUT")] = None
    pixel_max: Annotated[
        float | None, _image("The value of white. Default: 1, or 255 for integers.", "N")
    ] = None
    mean: Annotated[str | None, _image("Subtracted from each channel.", "A[,B,C]")] = None
    std: Annotated[str | None, _image("Divides each channel, after the mean.", "A[,B,C]")] = None

    @property
    def image_flags(self) -> list[str]:
        """Those that were given."""
        given = (f.name for f in fields(self) if getattr(self, f.name) is not None)
        return [_flag(name) for name in given if name != "cast"]

    def check(self, *, has_inputs: bool) -> None:
        self.image_options()
        for flag in [] if has_inputs else [*self.image_flags, *(["--cast"] if self.cast else [])]:
            raise InvalidInput(f"{flag} is for reading --inputs, and none were given")

    def reader(
        self, model: Graph, shapes: Mapping[str, Sequence[Dim] | None] | None = None
    ) -> InputReader:
        options = self.image_options()
        reader = InputReader(model, cast=self.cast, image_options=options, shapes=shapes)
        if self.image_flags:
            _ = reader.images  # refuses now, rather than once for each file
        return reader

    def image_options(self) -> ImageOptions:
        given: dict[str, Any] = {}
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                if value.lower() not in choices:
                    raise InvalidInput(f"unknown {_flag(name)} {value!r}{suggest(value, choices)}")
                given[name] = value.lower()
        if self.resize is not None:
            match = re.fullmatch(
                r"([1-9]\d{0,5})(?:\s*[xX×]\s*([1-9]\d{0,5}))?", self.resize.strip()
            )
            if not match:
                raise InvalidInput(f"--resize takes WIDTHxHEIGHT, as in 640x480: {self.resize!r}")
            given["size"] = (int(match[1]), int(match[2] or match[1]))
        if self.pixel_max is not None and not 0 < self.pixel_max < math.inf:
            raise InvalidInput(f"--pixel-max must be above 0: {self.pixel_max}")
        for name in ("mean", "std"):
            if (text := getattr(self, name)) is not None:
                given[name] = _figures(_flag(name), text)
        if min(given.get("std", [1])) <= 0:
            raise InvalidInput(f"--std must be above 0: {self.std}")
        return ImageOptions(pixel_max=self.pixel_max, **given)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _figures(flag: str, text: str) -> tuple[float, ...]:
    try:
        figures = tuple(map(float, re.split(r"\s*,\s*|\s+", text.strip(" []()"))))
    except ValueError:
        figures = (math.nan,)
    if not all(map(math.isfinite, figures)):
        raise InvalidInput(f"{flag} takes numbers, as in 0.485,0.456,0.406: {text!r}")
    return figures
