"""Costs from a device's own speed, which its system file gives in absolute terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from partitioner.costs.cost_model import OperationCosts
from partitioner.costs.ratios import RatioCosts, class_of
from partitioner.driver import Ratio, Refusal, Speed
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation


def amounts(op: Operation, graph: Graph) -> dict[str, float]:
    """How much an operation without bodies has of each term of a Speed."""
    work = format_of(graph).work(op, graph)
    read = (graph.operands[name] for name in op.reads)
    weights = min(work.bytes_moved, sum(each.estimated_bytes for each in read if each.constant))
    return {
        "operation_us": 1,
        f"{work.kind}_us_per_mflop": work.flops / 1e6,
        "weight_us_per_mb": weights / 1e6,
        "activation_us_per_mb": (work.bytes_moved - weights) / 1e6,
    }


@dataclass(frozen=True)
class SpeedCosts:
    """A time that the model states for this device outranks the speed."""

    stated: RatioCosts
    speeds: Mapping[str, Speed]

    def refusals(self, graph: Graph) -> Mapping[str, Refusal]:
        return {
            op.name: Refusal("class", f"has no {kind} speed", kind)
            for op in graph.operations
            if (kind := self._missing_class(op, graph))
        }

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        costs = self.stated.operation_costs(graph, host_us)
        time = [
            by_ratio if self._is_stated(op) else self._time_us(op, graph, by_ratio)
            for op, by_ratio in zip(graph.operations, costs.time, strict=True)
        ]
        if self.stated.is_host:
            return OperationCosts(time, time, costs.ratios)
        ratios = [
            Ratio(us / on_host if on_host else 1.0, ratio.energy)
            for us, on_host, ratio in zip(time, host_us, costs.ratios, strict=True)
        ]
        return OperationCosts(time, costs.energy, ratios)

    def _is_stated(self, op: Operation) -> bool:
        if isinstance(op.cost_us, Mapping):
            return self.stated.device in op.cost_us
        return op.cost_us is not None and self.stated.is_host

    def _class_of(self, op: Operation, graph: Graph) -> str:
        return class_of(op, graph, self.stated.relaxed and "relaxed" in self.speeds)

    def _missing_class(self, op: Operation, graph: Graph) -> str | None:
        if not op.bodies:
            return None if (kind := self._class_of(op, graph)) in self.speeds else kind
        inner = (self._missing_class(o, b) for b in op.bodies.values() for o in b.operations)
        return next(filter(None, inner), None)

    def _time_us(self, op: Operation, graph: Graph, otherwise: float) -> float:
        """`otherwise` is for a refused operation, which advice may suppose to be taken."""
        if self._missing_class(op, graph):
            return otherwise
        if op.bodies:
            bodies = (
                sum(self._time_us(o, b, 0.0) for o in b.operations) for b in op.bodies.values()
            )
            return max(bodies) * format_of(graph).trip_count(op, graph)[0]
        speed = self.speeds[self._class_of(op, graph)]
        return sum(float(getattr(speed, term)) * n for term, n in amounts(op, graph).items())
