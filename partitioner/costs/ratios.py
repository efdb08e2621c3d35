"""Costs as a system file states them: multiples of the host's, by class and by type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from partitioner.costs.cost_model import OperationCosts
from partitioner.driver import Performance, Ratio, Refusal
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import is_float


def class_of(op: Operation, graph: Graph, in_float16: bool) -> str:
    if op.in_quantised_group or not is_float(graph.operands[op.leading_operand].dtype):
        return "quant8"
    return "relaxed" if in_float16 else "float32"


@dataclass(frozen=True)
class RatioCosts:
    """A time that the model states for this device outranks the ratio."""

    device: str
    performance: Performance
    is_host: bool
    relaxed: bool

    def refusals(self, graph: Graph) -> Mapping[str, Refusal]:
        classes = self.performance.classes
        if classes is None:
            return {}
        kinds = {at: self.class_of(graph.operations[at], graph) for at in set(graph.first_alike)}
        lacking = {
            at: Refusal("class", f"has no {kind} performance class", kind)
            for at, kind in kinds.items()
            if kind not in classes
        }
        alike = zip(graph.operations, graph.first_alike, strict=True) if lacking else ()
        return {op.name: lacking[at] for op, at in alike if at in lacking}

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        known = {at: self._ratio(graph.operations[at], graph) for at in set(graph.first_alike)}
        ratios = [known[at] for at in graph.first_alike]
        time = [us * ratio.time for us, ratio in zip(host_us, ratios, strict=True)]
        energy = [us * ratio.energy for us, ratio in zip(host_us, ratios, strict=True)]
        for position, by_device in graph.costs_by_device.items():
            time[position] = by_device.get(self.device, time[position])
        return OperationCosts(time, energy, ratios)

    def is_stated(self, op: Operation) -> bool:
        if isinstance(op.cost_us, Mapping):
            return self.device in op.cost_us
        return op.cost_us is not None and self.is_host

    def class_of(self, op: Operation, graph: Graph) -> str:
        return class_of(op, graph, self.relaxed and "relaxed" in (self.performance.classes or ()))

    def _ratio(self, op: Operation, graph: Graph) -> Ratio:
        if self.is_host:
            return Ratio()
        ratio = (self.performance.classes or {}).get(self.class_of(op, graph), Ratio())
        override = self.performance.by_type.get(op.type_among(self.performance.by_type), {})
        return Ratio(override.get("time", ratio.time), override.get("energy", ratio.energy))
