"""What the host computes for a graph's tensors, and the verdict on other values of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from partitioner.driver import PrepareOptions, Value
from partitioner.errors import DeviceFailed, NotRunnable
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.measuring.difference import Precision, largest_difference
from partitioner.measuring.sensitivity import Sensitivity, Suspect, Values, measure_sensitivity
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.target import Target


@dataclass(frozen=True, slots=True)
class TensorComparison:
    # None for a tensor that parts from the loaded model's although no step is at fault:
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
    # How far the reference moves the tensor by itself. Measured only if it is out of tolerance.
    sensitivity: Sensitivity | None = None
    # Out of tolerance, but explained by the sensitivity.
    excused: bool = False
    # Whether the reference is this step alone, run on the host with the inputs that it had.
    isolated: bool = False

    @property
    def ok(self) -> bool:
        return self.excused or (self.error is not None and self.error <= self.tolerance)


class Host:
    """Runs any form of one model in full precision."""

    def __init__(self, compiled: CompiledModel, tolerance: float | None) -> None:
        self._compiled, self._tolerance = compiled, tolerance
        graph = compiled.graph
        self._precision = Precision.of(graph, compiled.plan.options.relaxed)
        self.may_be_random = format_of(graph).is_random(graph)
        # The caller's own tolerance holds whatever the model does.
        self.may_excuse = tolerance is None
        # The tensors that were not compared, because two runs disagree on them.
        self.random: dict[str, None] = {}

    def tolerance(self, value: Value) -> float:
        return self._precision.tolerance(value) if self._tolerance is None else self._tolerance

    def prepare(self, graph: Graph) -> Callable[[Values], Values]:
        system, settings = self._compiled.system, self._compiled.settings
        # The reference is no part of the plan, whose limit on the host it would break.
        source = StepSource(system.driver(system.host), graph, PrepareOptions(), owner=None)
        target, has_variables = Target(source, settings), format_of(graph).has_variables(graph)
        try:
            target.prepare()
        except DeviceFailed as cause:
            raise NotRunnable(f"the host cannot run the unsplit model: {cause}") from cause

        def run(inputs: Values) -> Values:
            results = (target.twin() if has_variables else target).run(
                [inputs[name] for name in graph.inputs]
            )
            return dict(zip(graph.outputs, results, strict=True))

        return run


class Reference:
    def __init__(self, host: Host, graph: Graph, names: Iterable[str], inputs: Values) -> None:
        self._host, self._graph = host, replace(graph, outputs=tuple(names))
        self._inputs = {name: inputs[name] for name in graph.inputs}
        self.values: Values = {}
        self._again: Values = {}
        if self._graph.outputs:
            run = host.prepare(self._graph)
            self.values = run(self._inputs)
            self._again = run(self._inputs) if host.may_be_random else self.values

    def compare(self, actual: Values) -> dict[str, TensorComparison]:
        """By tolerance alone, for those of its tensors that are given and are not random."""
        found = {}
        for name in filter(self.values.__contains__, actual):
            if largest_difference(self._again[name], self.values[name])[0] != 0:
                self._host.random[name] = None
                continue
            error, note = largest_difference(actual[name], self.values[name])
            tolerance = self._host.tolerance(actual[name])
            found[name] = TensorComparison(None, None, name, error, tolerance, note)
        return found

    def judge(self, actual: Values) -> dict[str, TensorComparison]:
        """Like `compare`, with the sensitivity of each tensor that is out of tolerance."""
        found = self.compare(actual)
        suspects = {
            name: Suspect(actual[name], self.values[name], each.tolerance)
            for name, each in found.items()
            if not each.ok
        }
        measure_sensitivity(self._graph, self._inputs, suspects, self._host.prepare)
        for name, suspect in suspects.items():
            excused = suspect.explained and self._host.may_excuse
            found[name] = replace(found[name], sensitivity=suspect.sensitivity, excused=excused)
        return found
