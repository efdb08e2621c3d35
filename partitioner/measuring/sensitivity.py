"""How far a model moves its own tensors when its floats are off by a rounding error.

An ill-conditioned model turns any change of kernel into a large difference, which is then no
evidence of a fault. Random perturbation tells the two apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from partitioner.driver import Value
from partitioner.errors import HetplanError
from partitioner.formats.weights import ScratchWeights
from partitioner.graph import Graph, Operand, Weights
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import with_weights
from partitioner.measuring.difference import Mismatch, differences

Values = Mapping[str, Value]
# Prepares a graph, and gives what runs it.
Prepare = Callable[[Graph], Callable[[Values], Values]]
Perturbed = Literal["inputs", "inputs and weights"]

# The size of each trial, in units in the last place. A sum in another order is off by several.
# Weights come last, as each of their trials prepares the model again.
_INPUT_ULPS, _WEIGHT_ULPS = (1, 1, 1, 4, 16, 16), (1, 16)
# Small, because a chaotic tensor moves nearly as far as a wrong one.
_MARGIN = 2
# A 16-bit float's own unit is as much as any kernel is off by.
_MOST_ULPS = {"float64": 16, "float32": 16, "float16": 1, "bfloat16": 1}
# Shorter constants are parameters, such as a Resize's scales, that no kernel rounds.
_LEAST_WEIGHT_SIZE = 9


@dataclass(frozen=True, slots=True)
class Sensitivity:
    # The most that the tensor moved in any trial, as a share of its peak. None if its shape did.
    movement: float | None
    # The largest perturbation that was tried.
    ulps: int
    perturbed: Perturbed
    # Whether the difference under question is no more than such movement.
    explains: bool


class Suspect:
    """A tensor that is further from its reference than its tolerance allows."""

    def __init__(self, actual: Value, expected: Value, tolerance: float) -> None:
        self._expected, self._tolerance = expected, tolerance
        found = differences(actual, expected)
        self._reshaped = isinstance(found, Mismatch) and found.in_shape
        self._spread = None if isinstance(found, Mismatch) else self._spread_of(found)
        self._moved = np.zeros(3)
        self.sensitivity: Sensitivity | None = None

    @property
    def explained(self) -> bool:
        return self.sensitivity is not None and self.sensitivity.explains

    def observe(self, value: Value, ulps: int, perturbed: Perturbed) -> None:
        found = differences(value, self._expected)
        if isinstance(found, Mismatch):
            if self._reshaped and found.in_shape:
                self.sensitivity = Sensitivity(None, ulps, perturbed, explains=True)
            return
        self._moved = np.maximum(self._moved, self._spread_of(found))
        explains = self._spread is not None and all(self._spread <= _MARGIN * self._moved)
        ulps = max(ulps, self.sensitivity.ulps if self.sensitivity else 0)
        self.sensitivity = Sensitivity(float(self._moved[0]), ulps, perturbed, explains)

    def _spread_of(self, gaps: Array) -> Array:
        """The largest, the Euclidean norm, and how many are out of tolerance.

        By the largest alone, one unstable element would excuse a fault in all the others.
        """
        return np.array([gaps.max(initial=0), np.linalg.norm(gaps), (gaps > self._tolerance).sum()])


def measure_sensitivity(
    graph: Graph, inputs: Values, suspects: Mapping[str, Suspect], prepare: Prepare
) -> None:
    """Give each suspect, an output of the graph, its sensitivity. Stops when all are explained."""
    trials = _trials(graph, inputs, prepare)
    while pending := {name: each for name, each in suspects.items() if not each.explained}:
        if (trial := next(trials, None)) is None:
            return
        values, ulps, perturbed = trial
        for name, suspect in pending.items():
            suspect.observe(values[name], ulps, perturbed)


def _trials(
    graph: Graph, inputs: Values, prepare: Prepare
) -> Iterator[tuple[Values, int, Perturbed]]:
    rng = np.random.default_rng(0)

    def runs(model: Graph, sizes: tuple[int, ...]) -> Iterator[tuple[Values, int]]:
        run = prepare(model)
        for ulps in sizes:
            try:
                yield run({n: _perturbed(v, ulps, rng) for n, v in inputs.items()}), ulps
            except HetplanError:  # values that the model rejects say nothing of how it moves
                continue

    if any(_can_perturb(inputs[name]) for name in graph.inputs):
        yield from ((values, ulps, "inputs") for values, ulps in runs(graph, _INPUT_ULPS))
    for size in _WEIGHT_ULPS:
        if (model := _with_perturbed_weights(graph, size, rng)) is not None:
            yield from ((v, ulps, "inputs and weights") for v, ulps in runs(model, (size,)))


def _with_perturbed_weights(graph: Graph, ulps: int, rng: np.random.Generator) -> Graph | None:
    scratch, changed = ScratchWeights(), False

    def perturbed(operand: Operand) -> Weights | None:
        nonlocal changed
        if operand.data is None or operand.dtype not in _MOST_ULPS:
            return operand.data
        values = operand.data.array()
        if values.size < _LEAST_WEIGHT_SIZE or not _can_perturb(values):
            return operand.data
        changed = True
        return scratch.keep(_perturbed(values, ulps, rng))

    model = with_weights(graph, perturbed)
    return model if changed else None


def _is_float_array(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in _MOST_ULPS


def _can_perturb(value: Value) -> bool:
    if isinstance(value, list):
        return any(map(_can_perturb, value))
    return _is_float_array(value) and bool(_inexact(value).any())


def _inexact(values: Array) -> Array:
    """Not whole numbers: every device holds a mask or a count exactly, and moving one off its
    threshold would make any model look chaotic."""
    with np.errstate(all="ignore"):
        whole = (values == np.rint(values)) & (np.abs(values) <= np.float32(2**24))
    return np.asarray(np.isfinite(values) & ~whole)


def _perturbed(value: Value, ulps: int, rng: np.random.Generator) -> Value:
    """Each element moved up or down by so many units in the last place."""
    if isinstance(value, list):
        return [_perturbed(item, ulps, rng) for item in value]
    if not _is_float_array(value):
        return value
    # Neighbouring floats have neighbouring bit patterns.
    bits = np.dtype(f"i{value.itemsize}")
    signs = 2 * rng.integers(0, 2, value.size, np.int8) - 1
    flat = value.reshape(-1)
    moved = (flat.view(bits) + signs * min(ulps, _MOST_ULPS[value.dtype.name])).view(value.dtype)
    return np.where(_inexact(flat) & np.isfinite(moved), moved, flat).reshape(value.shape)
