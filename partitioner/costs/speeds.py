"""Costs from a device's own speed, which its system file gives in absolute terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from partitioner.costs.amounts import amounts
from partitioner.costs.cost_model import OperationCosts
from partitioner.costs.ratios import RatioCosts, class_of
from partitioner.costs.roofline import host_time_us
from partitioner.driver import Ratio, Refusal, Speed, System
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs


def speed_class(op: Operation, graph: Graph, classes: Collection[str], relaxed: bool) -> str:
    """What is float16 already needs nobody's leave to be computed so."""
    is_half = graph.operands[op.leading_operand].dtype == "float16"
    return class_of(op, graph, (relaxed or is_half) and "relaxed" in classes)


def main_class(graph: Graph, classes: Collection[str], relaxed: bool) -> str | None:
    """Of these classes, the one that has most of the graph's arithmetic."""
    flops: Counter[str] = Counter()
    for inner in nested_graphs(graph):
        for op in inner.operations:
            if not op.bodies and (kind := speed_class(op, inner, classes, relaxed)) in classes:
                flops[kind] += format_of(graph).work(op, inner).flops
    return max(flops, key=flops.__getitem__, default=None)


class SpeedChoice:
    """Which of a device's speeds prices each operation of one graph."""

    def __init__(self, graph: Graph, speeds: Mapping[str, Speed], relaxed: bool) -> None:
        self._graph, self._speeds, self._relaxed = graph, speeds, relaxed

    def __call__(self, op: Operation) -> str | None:
        own = speed_class(op, self._graph, self._speeds, self._relaxed)
        return own if own in self._speeds else self._of_the_whole

    @cached_property
    def _of_the_whole(self) -> str | None:
        """A fit is to whole models, so it covers their few operations of other classes too."""
        kind = main_class(self._graph, {*self._speeds, "float32", "quant8"}, self._relaxed)
        speed = self._speeds.get(kind or "")
        return kind if speed and speed.basis == "fitted" else None


def with_class_launches(system: System, graph: Graph, relaxed: bool) -> System:
    """A step has one launch time, so the model's main class decides it."""
    launches = {}
    for driver in system.drivers:
        speeds = driver.performance.speed or {}
        if any(speed.launch_us is not None for speed in speeds.values()):
            kind = main_class(graph, speeds, relaxed)
            if kind and (launch_us := speeds[kind].launch_us) is not None:
                launches[driver.name] = launch_us
    same = launches == system.class_launch_us
    return system if same else replace(system, class_launch_us=launches)


@dataclass(frozen=True)
class SpeedCosts:
    """A time for one operation or type outranks the speed. What has none goes by its ratio."""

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
        choice = SpeedChoice(graph, self.speeds, self.stated.relaxed)
        time = [
            by_ratio if self.is_given(op) else self._time_us(op, graph, choice(op), by_ratio)
            for op, by_ratio in zip(graph.operations, costs.time, strict=True)
        ]
        if self.stated.is_host:
            return OperationCosts(time, time, costs.ratios)
        ratios = [
            Ratio(us / on_host if on_host else 1.0, ratio.energy)
            for us, on_host, ratio in zip(time, host_us, costs.ratios, strict=True)
        ]
        return OperationCosts(time, costs.energy, ratios)

    def is_given(self, op: Operation) -> bool:
        by_type = {} if self.stated.is_host else self.stated.performance.by_type
        return self.stated.is_stated(op) or "time" in by_type.get(op.type_among(by_type), ())

    def _missing_class(self, op: Operation, graph: Graph) -> str | None:
        if op.bodies:
            inner = (self._missing_class(o, b) for b in op.bodies.values() for o in b.operations)
            return next(filter(None, inner), None)
        kind = speed_class(op, graph, self.speeds, self.stated.relaxed)
        has_ratio = self.stated.class_of(op, graph) in (self.stated.performance.classes or ())
        return None if kind in self.speeds or has_ratio else kind

    def _time_us(self, op: Operation, graph: Graph, kind: str | None, by_ratio: float) -> float:
        """`by_ratio` serves a refused operation too, which advice may suppose to be taken."""
        if op.bodies:
            bodies = (
                sum(self.operation_costs(body, self._estimates(body)).time)
                for body in op.bodies.values()
            )
            return max(bodies) * format_of(graph).trip_count(op, graph)[0]
        if kind is None:
            return by_ratio
        priced = amounts(op, graph, kind).items()
        return sum(float(getattr(self.speeds[kind], term)) * amount for term, amount in priced)

    @staticmethod
    def _estimates(body: Graph) -> list[float]:
        return [host_time_us(replace(op, cost_us=None), body, "") for op in body.operations]
