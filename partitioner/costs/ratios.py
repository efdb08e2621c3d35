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
        return {
            op.name: Refusal("class", f"has no {kind} performance class", kind)
            for op in graph.operations
            if (kind := self.class_of(op, graph)) not in classes
        }

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        known: dict[tuple[str, str], Ratio] = {}
        time, energy, ratios = [], [], []
        for op, on_host in zip(graph.operations, host_us, strict=True):
            listed = op.type_among(self.performance.by_type)
            key = (listed, "" if self.is_host else self.class_of(op, graph))
            ratio = known.get(key) or known.setdefault(key, self._ratio(*key))
            stated = op.cost_us.get(self.device) if isinstance(op.cost_us, Mapping) else None
            time.append(on_host * ratio.time if stated is None else stated)
            energy.append(on_host * ratio.energy)
            ratios.append(ratio)
        return OperationCosts(time, energy, ratios)

    def is_stated(self, op: Operation) -> bool:
        if isinstance(op.cost_us, Mapping):
            return self.device in op.cost_us
        return op.cost_us is not None and self.is_host

    def class_of(self, op: Operation, graph: Graph) -> str:
        return class_of(op, graph, self.relaxed and "relaxed" in (self.performance.classes or ()))

    def _ratio(self, op_type: str, kind: str) -> Ratio:
        if self.is_host:
            return Ratio()
        ratio = (self.performance.classes or {}).get(kind, Ratio())
        override = self.performance.by_type.get(op_type, {})
        return Ratio(override.get("time", ratio.time), override.get("energy", ratio.energy))
