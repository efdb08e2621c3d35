"""A classifier's best answers, and the labels that name them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from partitioner.documents import parse_json, read_file
from partitioner.errors import suggest
from partitioner.graph import format_shape
from partitioner.graph.dtypes import dtype_of

from .. import Graph
from ..errors import InvalidInput
from ..types import Value

# A vocabulary may well begin with `[PAD]`, which is a label and not JSON.
_JSON_START = re.compile(r'\s*[\[{]\s*"')
_MAX_ROWS_SHOWN = 32


class Choice(NamedTuple):
    position: int
    label: str | None
    # As the model gave it. None for NaN and the infinities, which JSON cannot hold.
    score: float | None

    def to_dict(self) -> dict[str, Any]:
        return {"index": self.position, "label": self.label, "score": self.score}


def read_labels(path: Path) -> list[str]:
    """One to a line; or JSON, as a list or an object from each index to its label."""

    def error(message: str) -> InvalidInput:
        return InvalidInput(f"{path}: {message}")

    content = read_file(path, InvalidInput)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as cause:
        raise error(f"byte {cause.start} is not valid text; save the file as UTF-8") from cause
    if not text.strip():
        raise error("the file is empty")
    if not _JSON_START.match(text):
        # Blank lines within the file keep their place, since a line's number is its class.
        return [line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]
    document = parse_json(text, error)
    if isinstance(document, dict):
        document = [document.get(str(index)) for index in range(len(document))]
    # A widespread ImageNet file has a synset and then the name.
    labels = [item[-1] if isinstance(item, list) and item else item for item in document]
    for index, label in enumerate(labels):
        if not isinstance(label, str):
            raise error(f"there is no text for class {index}")
    return labels


class TopK:
    """Ranks one output along its last dimension, not counting trailing ones of size 1."""

    def __init__(self, model: Graph, k: int, output: str | None, labels: Path | None) -> None:
        if not model.outputs or output not in (None, *model.outputs):
            nearest = suggest(output or "", model.outputs)
            raise InvalidInput(f"the model has no output {output or ''!r} to rank{nearest}")
        self._k, self._output, self._labels_path = k, output or model.outputs[0], labels
        self._labels = read_labels(labels) if labels else None
        operand = model.operands[self._output]
        if operand.kind != "tensor" or operand.dtype == "string":
            raise self._not_scores()
        if operand.shape and isinstance(classes := _classes(operand.shape), int):
            self._check_labels(classes)

    def of(self, outputs: Mapping[str, Value]) -> list[list[Choice]]:
        """For each row, the best first."""
        value = outputs[self._output]
        if not isinstance(value, np.ndarray) or dtype_of(value) == "string":
            raise self._not_scores()
        classes = _classes(value.shape)
        if classes < 2:
            shape = format_shape(value.shape)
            raise InvalidInput(f"output {self._output!r} is {shape}, which leaves nothing to rank")
        self._check_labels(classes)
        rows = value.astype(np.float64).reshape(-1, classes)
        best = np.argsort(-rows, axis=1, kind="stable")[:, : self._k]
        return [
            [self._choice(int(index), float(row[index])) for index in indexes]
            for row, indexes in zip(rows, best, strict=True)
        ]

    def _choice(self, index: int, score: float) -> Choice:
        label = self._labels[index] if self._labels else None
        return Choice(index, label, score if math.isfinite(score) else None)

    def _check_labels(self, classes: int) -> None:
        if self._labels is not None and len(self._labels) != classes:
            extra_one = len(self._labels) == classes + 1
            raise InvalidInput(
                f"{self._labels_path} has {len(self._labels):,} labels, and output "
                f"{self._output!r} has {classes:,} classes"
                + (f"; perhaps the first, {self._labels[0]!r}, is not a class" if extra_one else "")
            )

    def _not_scores(self) -> InvalidInput:
        return InvalidInput(f"output {self._output!r} holds no scores; name one with --top-output")


def format_rows(rows: Sequence[Sequence[Choice]]) -> list[str]:
    def one(choice: Choice) -> str:
        score = "not finite" if choice.score is None else f"{choice.score:.4g}"
        return f"{choice.label or f'class {choice.position}'} ({score})"

    lines = ["; ".join(map(one, row)) for row in rows[:_MAX_ROWS_SHOWN]]
    return lines + ([f"… and {len(rows) - len(lines):,} more rows"] if rows[len(lines) :] else [])


def _classes(shape: Sequence[Any]) -> Any:
    # The first of several dimensions is the batch.
    return next((dim for dim in reversed(shape[len(shape) > 1 :]) if dim != 1), 1)
