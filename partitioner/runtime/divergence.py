"""Runs a model split and unsplit, and finds where the two first part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from partitioner.driver import PrepareOptions, Value
from partitioner.dtypes import dtype_of, is_float
from partitioner.errors import DeviceFailed, InvalidInput, NotRunnable
from partitioner.formats.operators import RANDOM_TYPES
from partitioner.formats.specialise import specialise
from partitioner.graph import Graph, format_shape
from partitioner.rewriting import nested_graphs
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.program import Target
from partitioner.runtime.report import Fallback

# As a share of the tensor's peak. Cuts break fusions, which reorders sums.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2}
# Where a model quantises, the least change upstream moves a value by a whole step.
_COARSE_TOLERANCE = 5e-2


@dataclass(frozen=True, slots=True)
class Comparison:
    # None for a model output that parts from the loaded model's although no step is at fault:
    # folding, or binding the shapes, changed it.
    step: int | None
    # Where the step ran, which is the host after a fallback.
    device: str | None
    tensor: str
    # The largest difference as a share of the unsplit tensor's peak. None if they cannot be
    # subtracted, in which case `note` says how they differ.
    error: float | None
    tolerance: float
    note: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


@dataclass(frozen=True, slots=True)
class Verification:
    # Every crossing tensor and model output, in step order.
    comparisons: list[Comparison]
    # Not compared, because two unsplit runs disagree on them.
    random: list[str]
    fallbacks: list[Fallback]

    @property
    def first_divergence(self) -> Comparison | None:
        return next((comparison for comparison in self.comparisons if not comparison.ok), None)

    @property
    def ok(self) -> bool:
        return self.first_divergence is None and not self.gave_up

    @property
    def gave_up(self) -> bool:
        """Whether the split failed, and the host ran the whole model instead."""
        return any(fallback.scope == "model" for fallback in self.fallbacks)

    def to_dict(self) -> dict[str, Any]:
        first = self.first_divergence
        return {"ok": self.ok, "first_divergence": first and asdict(first), **asdict(self)}


def verify(
    compiled: CompiledModel, inputs: Mapping[str, Value], *, tolerance: float | None = None
) -> Verification:
    """Compare every crossing tensor with the unsplit model's, run on the host in full precision.

    `tolerance`, a share of each tensor's peak, replaces the ones that go by dtype.
    """
    if tolerance is not None and not tolerance >= 0:
        raise InvalidInput(f"the tolerance must be 0 or more: {tolerance}")
    checked = Request(compiled.model, inputs).inputs
    precision = _precision(compiled)
    calls_functions = bool(compiled.graph.native.functions)
    runs = 2 if calls_functions or not _types(compiled.graph).isdisjoint(RANDOM_TYPES) else 1
    random: dict[str, None] = {}

    def compared(
        step: int | None, name: str, value: Value, references: Sequence[Value]
    ) -> list[Comparison]:
        if _difference(references[-1], references[0])[0] != 0:
            random[name] = None
            return []
        error, note = _difference(value, references[0])
        limit = _tolerance(value, precision) if tolerance is None else tolerance
        return [Comparison(step, None if step is None else ran_on[step], name, error, limit, note)]

    comparisons: list[Comparison] = []
    ran_on: dict[int, str] = {}
    with compiled.controller(checked) as controller:
        steps = controller.plan.steps
        graph = specialise(
            compiled.model, controller.plan.model.shapes, limits=compiled.settings.limits
        )
        expected = _unsplit(compiled, graph, [n for s in steps for n in s.outputs], checked, runs)
        while not controller.done:
            report = controller.next()
            ran_on[report.index] = report.device
            live = set(controller.live_temporaries())
            for name in filter(live.__contains__, steps[report.index].temps_as_outputs):
                comparisons += compared(report.index, name, controller.read(name), expected[name])
        results, fallbacks = controller.outputs, controller.report.fallbacks
    # Outputs answer to the model as it was loaded, so that folding is checked too.
    writer = {name: index for index in ran_on for name in steps[index].model_outputs}
    computed = [name for name in results if name in compiled.model.producers]
    for name, references in _unsplit(compiled, compiled.model, computed, checked, runs).items():
        for found in compared(writer.get(name), name, results[name], references):
            blameless = (
                name in writer
                and not found.ok
                and all(
                    each.ok for each in compared(writer[name], name, results[name], expected[name])
                )
            )
            comparisons.append(replace(found, step=None, device=None) if blameless else found)
    comparisons.sort(key=lambda each: len(steps) if each.step is None else each.step)
    return Verification(comparisons, list(random), fallbacks)


def compare(actual: Value, expected: Value, tolerance: float | None = None) -> str | None:
    """How two values differ, if by more than the tolerance, which by default goes by dtype."""
    allowed = _tolerance(expected, _Precision()) if tolerance is None else tolerance
    error, note = _difference(actual, expected)
    return note or (f"it is off by {error:.1e} of its peak" if error and error > allowed else None)


def _unsplit(
    compiled: CompiledModel,
    graph: Graph,
    names: Sequence[str],
    inputs: Mapping[str, Value],
    runs: int,
) -> dict[str, tuple[Value, ...]]:
    """Each tensor's value in each of the runs."""
    if not names:
        return {}
    host = compiled.system.driver(compiled.system.host)
    whole = Target(host, replace(graph, outputs=tuple(names)), PrepareOptions(), compiled.settings)
    try:
        lease = whole.lease()
    except DeviceFailed as cause:
        raise NotRunnable(f"the host cannot run the unsplit model: {cause}") from cause
    arguments = [inputs[name] for name in graph.inputs]
    results = [lease.prepared.run(arguments, [None] * len(names)) for _ in range(runs)]
    return dict(zip(names, zip(*results, strict=True), strict=True))


class _Precision(NamedTuple):
    """A tensor is no more precise than the coarsest part of the model that it may come from."""

    quantises: bool = False
    least_float_tolerance: float = 0.0


def _types(graph: Graph) -> set[str]:
    return {op.type for inner in nested_graphs(graph) for op in inner.operations}


def _precision(compiled: CompiledModel) -> _Precision:
    quantises = any("QuantizeLinear" in t or "QLinear" in t for t in _types(compiled.graph))
    if quantises or compiled.plan.options.relaxed:
        return _Precision(quantises, _COARSE_TOLERANCE)
    dtypes = {o.dtype for graph in nested_graphs(compiled.graph) for o in graph.operands.values()}
    tolerances = [
        _TOLERANCES.get(str(dtype), _COARSE_TOLERANCE) for dtype in dtypes if is_float(dtype)
    ]
    return _Precision(False, max(tolerances, default=0.0))


def _tolerance(value: Value, precision: _Precision) -> float:
    while isinstance(value, list | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    dtype = dtype_of(np.asarray(value))
    if not is_float(dtype):
        return _COARSE_TOLERANCE if precision.quantises and dtype not in ("int64", "bool") else 0.0
    return max(precision.least_float_tolerance, _TOLERANCES.get(dtype, _COARSE_TOLERANCE))


def _difference(actual: Value, expected: Value) -> tuple[float | None, str | None]:
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return _difference(np.array([actual[k] for k in expected]), np.array([*expected.values()]))
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        each = [_difference(*pair) for pair in zip(actual, expected, strict=True)]
        return max(each, key=lambda d: np.inf if d[0] is None else d[0], default=(0.0, None))
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return (0.0, None) if actual is expected else (None, "it holds other items")
    if actual.size == expected.size == 0:
        return 0.0, None
    if actual.shape != expected.shape:
        return (
            None,
            f"its shape is {format_shape(actual.shape)}, not {format_shape(expected.shape)}",
        )
    if expected.dtype == object:
        return (0.0, None) if np.array_equal(actual, expected) else (None, "its text differs")
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return None, "its NaNs or infinities differ"
    largest = np.abs(got[finite] - wanted[finite]).max(initial=0)
    if expected.dtype.kind in "iu" and not np.array_equal(actual, expected):
        largest = max(largest, 1)  # float64 cannot tell large integers apart
    return float(largest / (np.abs(wanted[finite]).max(initial=0) or 1)), None
