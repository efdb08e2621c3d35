"""Costs that `hetplan tune` measured, or that were imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from partitioner.costs.cost_model import CostModel, OperationCosts
from partitioner.driver import Measurements, Refusal
from partitioner.errors import InvalidInput
from partitioner.graph import Graph, format_shape


@dataclass(frozen=True)
class MeasuredCosts:
    """Energy, and the time of what was not measured, are still estimated."""

    estimates: CostModel
    # By operation name.
    times_us: Mapping[str, float]

    def refusals(self, graph: Graph) -> Mapping[str, Refusal]:
        return self.estimates.refusals(graph)

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        costs = self.estimates.operation_costs(graph, host_us)
        pairs = zip(graph.operations, costs.time, strict=True)
        return costs._replace(time=[self.times_us.get(op.name, guess) for op, guess in pairs])


def check_measurements(measurements: Measurements, graph: Graph, relaxed: bool) -> None:
    """Raises InvalidInput unless they are of this very graph."""

    def refuse(reason: str) -> InvalidInput:
        remedy = "import times" if measurements.imported else "run `hetplan tune`"
        return InvalidInput(f"the costs were measured {reason}; {remedy} for this case")

    if measurements.model_sha256 != graph.sha256:
        raise refuse(
            f"for another model: {measurements.model_name!r} ({measurements.model_sha256[:12]}), "
            f"not {graph.name!r} ({graph.sha256[:12]})"
        )
    for name in graph.inputs:
        then, now = measurements.shapes.get(name), graph.operands[name].shape
        if then != now:
            raise refuse(f"with {name!r} as {format_shape(then)}, not {format_shape(now)}")
    if measurements.relaxed != relaxed:
        raise refuse(f"{'with' if measurements.relaxed else 'without'} relaxed precision")
    for device, times in measurements.times.items():
        if unknown := times.keys() - {*graph.by_name, *graph.folded}:
            raise refuse(f"on {device} for {min(unknown)!r}, which the model does not run")
