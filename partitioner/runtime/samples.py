"""Seeded inputs, for when the user gives none."""

from __future__ import annotations

import math

import numpy as np

from partitioner.driver import Value
from partitioner.errors import InvalidInput, OutOfMemory
from partitioner.formats import fits
from partitioner.graph import Graph, Operand, format_shape
from partitioner.graph.dtypes import Array, is_float, numpy_dtype


def seeded_inputs(graph: Graph, seed: int = 0) -> dict[str, Value]:
    """For a specialised graph. Floats lie in [-1, 1); integers are 0 or 1, safe as any index."""
    rng = np.random.default_rng(seed)
    inputs: dict[str, Value] = {}
    for operand in map(graph.operands.__getitem__, graph.inputs):
        default = graph.defaults.get(operand.name)
        if default and fits(operand.shape, default.array().shape):
            inputs[operand.name] = default.array()
            continue
        if operand.kind == "map":
            raise InvalidInput(f"cannot make up a value for the map {operand.name!r}; give inputs")
        try:
            array = _array(operand, rng)
        except (MemoryError, ValueError) as cause:
            shape = format_shape(operand.estimated_shape)
            raise OutOfMemory(f"cannot allocate input {operand.name!r} of shape {shape}") from cause
        inputs[operand.name] = [array] if operand.kind.endswith("sequence") else array
    return inputs


def _array(operand: Operand, rng: np.random.Generator) -> Array:
    shape, dtype = operand.estimated_shape, numpy_dtype(str(operand.dtype))
    if is_float(operand.dtype):
        return np.asarray(rng.uniform(-1, 1, shape)).astype(dtype)
    # A lone integer is usually a length or a count, for which 0 would leave nothing to do.
    values = np.asarray(rng.integers(math.prod(shape) == 1, 2, shape))
    return values.astype(str).astype(dtype) if operand.dtype == "string" else values.astype(dtype)
