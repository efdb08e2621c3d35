"""Gives each device of a system its cost model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from operator import mul

from partitioner.costs.compiler import CompilerCosts, CompilesWholeModels
from partitioner.costs.cost_model import CostModel, OperationCosts
from partitioner.costs.measured import MeasuredCosts
from partitioner.costs.ratios import RatioCosts
from partitioner.costs.roofline import host_time_us
from partitioner.costs.speeds import SpeedCosts
from partitioner.driver import Refusal, System
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation


class SystemCosts:
    def __init__(
        self,
        system: System,
        relaxed: bool,
        compiled_cycles: Mapping[str, int] | None = None,
        folded: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        """`folded` has, by device, the operations that preparing a step there computes ahead."""
        self._folded = folded or {}
        self.system, self._compiled_cycles = system, compiled_cycles or {}
        self._measured = system.measurements.times if system.measurements else {}
        self.models = {name: self._model(name, relaxed) for name in system.device_names}

    def operation_costs(self, graph: Graph) -> list[OperationCosts]:
        """For each device, in the system's order."""
        host = self.system.host
        if host not in graph.host_times:
            graph.host_times[host] = [host_time_us(op, graph, host) for op in graph.operations]
        host_us = graph.host_times[host]
        # The others' ratios apply to what the host really takes.
        if host in self._measured or self.system.performance(host).speed:
            host_us = list(self.models[host].operation_costs(graph, host_us).time)
        costs = {name: model.operation_costs(graph, host_us) for name, model in self.models.items()}
        for device, names in self._folded.items():
            runs = [op.name not in names for op in graph.operations]
            time, energy = (list(map(mul, figures, runs)) for figures in costs[device][:2])
            costs[device] = costs[device]._replace(time=time, energy=energy)
        return list(costs.values())

    def refusals(self, device: str, graph: Graph) -> dict[str, Refusal]:
        """The operations that the device has no figure for, and would need one."""
        unpriced, folded = self.models[device].refusals(graph), self._folded.get(device, ())
        return {name: rule for name, rule in unpriced.items() if name not in folded}

    def is_stated(self, op: Operation) -> bool:
        """Whether its cost is given or measured as a whole, and so does not follow from bodies."""
        return op.cost_us is not None or any(op.name in times for times in self._measured.values())

    def assumptions(self, graph: Graph) -> list[str]:
        """Those behind the costs of the graph's branches and loops."""
        return [
            assumption
            for op in graph.operations
            if op.bodies
            and not self.is_stated(op)
            and (assumption := format_of(graph).trip_count(op, graph)[1])
        ]

    def _model(self, device: str, relaxed: bool) -> CostModel:
        performance = self.system.performance(device)
        stated = RatioCosts(device, performance, device == self.system.host, relaxed)
        driver: object = self.system.driver(device)
        model: CostModel = stated
        if isinstance(driver, CompilesWholeModels):
            model = CompilerCosts(stated, driver, self._compiled_cycles)
        elif performance.speed is not None:
            model = SpeedCosts(stated, performance.speed)
        return MeasuredCosts(model, self._measured[device]) if device in self._measured else model
