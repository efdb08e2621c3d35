"""Reads a model's inputs from an .npz, .npy, JSON or image file."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from partitioner.documents import parse_json
from partitioner.graph.dtypes import dtype_of, to_array

from .. import Graph
from ..errors import InvalidInput
from ..types import Dim, Value
from . import images
from .images import ImageOptions, ImageReader
from .npz import read_npy, read_npz

SUFFIXES = (".npz", ".npy", ".json", *images.SUFFIXES)
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*", b"RIFF")


class InputReader:
    """Messages leave naming the file to the caller."""

    def __init__(
        self,
        model: Graph,
        *,
        cast: bool = False,
        image_options: ImageOptions | None = None,
        shapes: Mapping[str, Sequence[Dim] | None] | None = None,
    ) -> None:
        """`shapes` narrow the model's own, and so decide the size that images are given."""
        self._model, self._cast, self._shapes = model, cast, shapes or {}
        self._image_options = image_options or ImageOptions()

    def read(self, path: Path) -> dict[str, Value]:
        """The content decides the format. The name only chooses the complaint about a bad file."""
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as cause:
            reason = getattr(cause, "strerror", None) or cause
            raise InvalidInput(f"cannot read it: {reason}") from cause
        match _format(content, path.suffix.lower()):
            case ".npz":
                arrays = read_npz(io.BytesIO(content), "it")
            case ".npy":
                name = self._only_input("an .npy file")
                arrays = {name: read_npy(io.BytesIO(content), len(content), "it")}
            case ".json":
                return self._from_json(parse_json(content, InvalidInput))
            case _:
                return {self._only_input("an image"): self.images.read(content)}
        return {name: self._typed(name, array) for name, array in arrays.items()}

    @cached_property
    def images(self) -> ImageReader:
        operand = self._model.operands[self._only_input("an image")]
        if (shape := self._shapes.get(operand.name)) is not None:
            operand = replace(operand, shape=tuple(shape))
        return ImageReader(operand, self._image_options)

    def _only_input(self, what: str) -> str:
        names = [name for name in self._model.inputs if name not in self._model.defaults]
        needed = [name for name in names if self._model.operands[name].kind != "optional"]
        names = needed or names
        if len(names) != 1:
            raise InvalidInput(
                f"{what} holds one tensor, and the model has {len(names)} inputs "
                f"({', '.join(names)}); give them by name, as .npz or JSON"
            )
        return names[0]

    def _from_json(self, document: Value) -> dict[str, Value]:
        if not isinstance(document, dict):
            return {self._only_input("a JSON list"): document}
        # The body of a request to the service.
        if isinstance(document.get("inputs"), dict) and len(document) == 1:
            operand = self._model.operands["inputs"] if "inputs" in self._model.inputs else None
            return document if operand and operand.kind == "map" else document["inputs"]
        return document

    def _typed(self, name: str, array: Value) -> Value:
        can_be_fed = name in self._model.inputs or name in self._model.overridable
        dtype = self._model.operands[name].dtype if can_be_fed else None
        if dtype in (None, "string", dtype_of(array)):
            return array
        if not self._cast:
            raise InvalidInput(
                f"input {name!r} must be {dtype}, not {array.dtype}; --cast converts it"
            )
        try:
            return to_array(np.asarray(array), dtype)
        except ValueError as cause:
            raise InvalidInput(f"cannot cast input {name!r}: {cause}") from cause


def _format(content: bytes, suffix: str) -> str:
    head = content[:4096]
    if not head:
        raise InvalidInput("the file is empty")
    if head.startswith(b"PK"):
        return ".npz"
    if head.startswith(b"\x93NUMPY"):
        return ".npy"
    if head.startswith(_IMAGE_SIGNATURES):
        return "image"
    if head.decode(json.detect_encoding(head), "ignore").lstrip().startswith(("{", "[")):
        return ".json"
    if suffix not in SUFFIXES:
        raise InvalidInput("it is not an .npz archive, an .npy array, JSON or an image")
    return suffix
