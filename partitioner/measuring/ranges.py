"""Records each tensor's least and greatest value over many inputs, for quantisation."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from partitioner.analysis.drawings import Place, places
from partitioner.driver import PrepareOptions, System, Value
from partitioner.formats import Shapes, fits, format_of
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import dtype_of, is_float
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.run_settings import RunSettings
from partitioner.runtime.target import Target

FORMAT_VERSION = 1
# Every tensor of a segment is in memory at once.
_SEGMENT_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Range:
    dtype: str
    # Of the finite values. None while there has been none.
    min: float | None = None
    max: float | None = None
    # How many NaNs and infinities were left out.
    not_finite: int = 0

    def merged(self, other: Range) -> Range:
        ends = [end for end in (self.min, self.max, other.min, other.max) if end is not None]
        lowest, highest = min(ends, default=None), max(ends, default=None)
        return Range(self.dtype, lowest, highest, self.not_finite + other.not_finite)


class RangeRecorder:
    """Runs the model again on the host in full precision, with every tensor exposed.

    Covers the inputs and all that operations write, in branches and loops too. Safe across
    threads.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled, self._model = compiled, compiled.model
        # Where dimensions stay unbound, one set of segments serves inputs of every size.
        self._probe = self._probe_at({})
        self._ranges: dict[str, Range] = {}
        self._lock = threading.Lock()

    def observe(self, inputs: Mapping[str, Value]) -> None:
        """Inputs on which the model fails leave no mark."""
        seen: dict[str, Range] = {}
        checked, probe = Request(self._model, inputs).inputs, self._probe
        shapes = {name: value.shape for name, value in checked.items() if hasattr(value, "shape")}
        if not all(fits(probe.graph.operands[name].shape, shape) for name, shape in shapes.items()):
            self._probe = probe = self._probe_at(shapes)
        probe.run(checked, seen)
        with self._lock:
            for name, found in seen.items():
                _widen(self._ranges, name, found)

    @property
    def ranges(self) -> dict[str, Range]:
        with self._lock:
            return dict(self._ranges)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "model": {"name": self._model.name, "sha256": self._model.sha256},
            "tensors": {name: asdict(found) for name, found in self.ranges.items()},
        }

    def _probe_at(self, shapes: Shapes) -> _Probe:
        compiled = self._compiled
        graph, placed = (
            compiled.context.at_shapes(shapes).graph,
            places(compiled.plan, compiled.graph),
        )
        return _Probe(graph, compiled.system, compiled.settings, placed)


class _Probe:
    """A graph cut into segments, each of which gives out all that it computes."""

    def __init__(
        self, graph: Graph, system: System, settings: RunSettings, placed: Mapping[str, Place]
    ) -> None:
        self.graph = graph
        self._segments = []
        for operations in _segments(graph):
            written = dict.fromkeys(name for op in operations for name in op.writes)
            read = dict.fromkeys(name for op in operations for name in op.reads)
            inputs = [n for n in read if n not in written and not graph.operands[n].constant]
            exposed = [n for n in written if format_of(graph).can_cross(graph.operands[n])]
            part = graph.part([op.name for op in operations], inputs, exposed)
            first = operations[0]
            on_host = not first.vendor or first.name not in placed
            driver = system.driver(system.host if on_host else placed[first.name].device)
            self._segments.append(Target(StepSource(driver, part, PrepareOptions()), settings))
        self._bodies = {
            (op.name, key): _Probe(body, system, settings, placed)
            for op in graph.operations
            if format_of(graph).control_flow(op)
            for key, body in op.bodies.items()
        }
        self._last_reader: dict[str, Target | None] = {
            name: target for target in self._segments for name in target.sub_model.inputs
        }
        self._last_reader |= dict.fromkeys(graph.outputs)

    def run(self, inputs: Mapping[str, Value], seen: dict[str, Range]) -> list[Value]:
        values = dict(inputs)

        def value_of(name: str) -> Value:
            data = self.graph.operands[name].data
            return data.array() if data else values[name]

        for name in self.graph.parameters:
            _widen(seen, name, _range(values[name]))
        for target in self._segments:
            for name, value in self._results(target, value_of, seen).items():
                _widen(seen, name, _range(value))
                if name in self._last_reader:
                    values[name] = value
            for name in target.sub_model.inputs:
                if self._last_reader[name] is target:
                    del values[name]
        return list(map(value_of, self.graph.outputs))

    def _results(
        self, target: Target, value_of: Callable[[str], Value], seen: dict[str, Range]
    ) -> dict[str, Value]:
        part = target.sub_model
        if format_of(part).control_flow(op := part.operations[0]):
            results = format_of(part).run_control_flow(
                op, value_of, lambda key, inputs: self._bodies[op.name, key].run(inputs, seen)
            )
            return {name: results[name] for name in part.outputs}
        arguments = list(map(value_of, part.inputs))
        # Each set of inputs meets the variables at their initial values.
        computed = (target.twin() if format_of(part).has_variables(part) else target).run(arguments)
        return dict(zip(part.outputs, computed, strict=True))


def _segments(graph: Graph) -> Iterator[list[Operation]]:
    """A branch or a loop stands alone, as does a vendor operation, which the host cannot run."""
    segment: list[Operation] = []
    size, control_flow = 0, format_of(graph).control_flow
    for op in graph.operations:
        alone = any(each.vendor or control_flow(each) for each in (op, *segment[-1:]))
        shares_state = op.group and not op.in_quantised_group and op.group.name != op.name
        if segment and not shares_state and (alone or size > _SEGMENT_BYTES):
            yield segment
            segment, size = [], 0
        segment.append(op)
        size += sum(graph.operands[name].estimated_bytes for name in op.writes)
    if segment:
        yield segment


def _widen(ranges: dict[str, Range], name: str, found: Range | None) -> None:
    if found is not None:
        ranges[name] = found.merged(ranges[name]) if name in ranges else found


def _range(value: Value) -> Range | None:
    """None for what is not a tensor of real numbers."""
    dtype = dtype_of(value) if isinstance(value, np.ndarray) else ""
    if not (is_float(dtype) or "int" in dtype):
        return None
    if value.dtype.isbuiltin == 2:  # numpy cannot compare the narrow types as they are
        value = value.astype(np.float32 if is_float(dtype) else np.int8)
    finite = value if np.isfinite(value).all() else value[np.isfinite(value)]
    lowest, highest = (finite.min().item(), finite.max().item()) if finite.size else (None, None)
    return Range(dtype, lowest, highest, value.size - finite.size)
