"""Packs a graph for another machine, with its large weights apart so that each travels once."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from partitioner.formats.weights import LARGE_BYTES, Zeros
from partitioner.graph import Graph, Operand, Weights
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import with_weights


@dataclass(frozen=True)
class _Label(Zeros):
    """Takes the place of weights that travel apart. Until they arrive, they read as zeros."""

    key: str


class Kept(NamedTuple):
    """Stands for state that the worker keeps. It has `values` when they are new to the worker."""

    key: int
    values: Array | None


def pack(graph: Graph, *, with_values: bool = True) -> tuple[bytes, dict[str, Weights]]:
    """The graph without its large weights, and those by a key that stands for their content."""
    apart: dict[str, Weights] = {}

    def labelled(operand: Operand) -> Weights | None:
        if operand.data is None or operand.estimated_bytes < LARGE_BYTES:
            return operand.data
        dtype, shape = str(operand.dtype), operand.estimated_shape
        if not with_values:
            return Zeros(dtype, shape)
        key = f"{operand.data.digest} {dtype} {shape}"
        apart[key] = operand.data
        return _Label(dtype, shape, key)

    return pickle.dumps(with_weights(graph, labelled)), apart


def unpack(content: bytes, apart: Mapping[str, Weights]) -> Graph:
    return with_weights(
        pickle.loads(content),
        lambda operand: (
            apart[operand.data.key] if isinstance(operand.data, _Label) else operand.data
        ),
    )
