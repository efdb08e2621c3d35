"""Asks LiteRT's own kernel what one operation gives."""

from __future__ import annotations

import atexit
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from partitioner.formats.tflite.records import record_of
from partitioner.formats.tflite.tflite_writer import TfliteFile, runnable_file
from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.dtypes import Array
from partitioner.isolation import CallFailed, ChildDied, IsolatedScript
from partitioner.lru import LruCache

Shapes = list[tuple[int, ...] | None]
_TIMEOUT_S = 60.0
_litert = IsolatedScript(Path(__file__).with_name("trial_script.py"))
atexit.register(_litert.close)
_remembered: LruCache[Shapes] = LruCache(4096)


def output_shapes(op: Operation, operands: Mapping[str, Operand]) -> Shapes:
    """At the inputs' estimated shapes, and None where values decide. Raises CallFailed."""
    try:
        return _shapes(_alone(op, operands, with_weights=False), with_xnnpack=False)
    except ChildDied:
        raise
    except CallFailed:  # some kernels want their weights constant, and some are XNNPACK's alone
        return _shapes(_alone(op, operands, with_weights=True), with_xnnpack=True)


def output_values(op: Operation, operands: Mapping[str, Operand]) -> list[Array]:
    """Of an operation that reads only constants. Raises CallFailed."""
    content = _alone(op, operands, with_weights=True).content()
    values: list[Array] = _litert.call("output_values", content, timeout_s=_TIMEOUT_S)
    return values


def in_short(error: Exception) -> str:
    """LiteRT's message, without its source files and its own numbering."""
    text = re.sub(r"\S+\.(cc|h):\d+ |Node number \d+ \(\S+\) failed to \w+\.", "", str(error))
    return text.strip()[:300]


def _shapes(file: TfliteFile, with_xnnpack: bool) -> Shapes:
    key = (file.digest, with_xnnpack)
    return _remembered.get(key) or _remembered.put(
        key, _litert.call("output_shapes", file.content(), with_xnnpack, timeout_s=_TIMEOUT_S)
    )


def _alone(op: Operation, operands: Mapping[str, Operand], with_weights: bool) -> TfliteFile:
    own = {}
    for operand in map(operands.__getitem__, op.reads):
        record = record_of(operand)
        is_plain = record.encoded is None and not record.quantisation
        is_heavy = record.recipe or (is_plain and operand.estimated_bytes >= LARGE_BYTES)
        if not operand.constant or (is_heavy and not with_weights):
            plain = replace(record, recipe=None)
            operand = Operand(operand.name, operand.dtype, operand.estimated_shape, native=plain)
        own[operand.name] = operand
    inputs = tuple(name for name, operand in own.items() if not operand.constant)
    for operand in map(operands.__getitem__, op.writes):
        # One that had no bytes to begin with could not be told from one that was given none.
        own[operand.name] = replace(operand, shape=tuple(d or 1 for d in operand.estimated_shape))
    outputs = tuple(name for name in op.writes if not record_of(own[name]).is_token)
    return runnable_file(Graph("", own, (op,), inputs, outputs))[0]
