"""Each device's part in a plan: its time, what that rests on, and its memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pydantic import Field

from partitioner.graph import Operation
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Record
from partitioner.plan.holdings import Holding
from partitioner.planning import Bases, Basis, PlanningContext, memory_of

from .. import Graph, Plan
from ..types import DeviceMemory, PlanStep


class DeviceView(Record):
    name: str
    simulated: bool
    operations: int
    time_us: float = Field(description="Estimated, with its part of nested plans.")
    memory: DeviceMemory
    bases: list[int] = Field(description="Of all the operations that it would take.")
    launch_basis: int
    transfer_basis: int


class BasisTable:
    """Numbers each basis, since thousands of operations share a few."""

    def __init__(self, context: PlanningContext) -> None:
        self.numbers: dict[Basis, int] = {}
        self.within = {
            (id(graph), device): Bases(context, graph, device)
            for graph in nested_graphs(context.graph)
            for device in context.system.device_names
        }

    def number(self, basis: Basis) -> int:
        return self.numbers.setdefault(basis, len(self.numbers))

    def of(self, op: Operation, graph: Graph, device: str) -> int:
        return self.number(self.within[id(graph), device].of(op))


def device_views(context: PlanningContext, plan: Plan, table: BasisTable) -> list[DeviceView]:
    system, graph = context.system, context.graph
    counts, costed = Counter(plan.placement.values()), list(costed_steps(plan))
    # The first release's plans have no such record.
    memory = plan.memory or memory_of(context, plan.steps)
    views = []
    for number, driver in enumerate(system.drivers):
        name, bases = driver.name, table.within[id(graph), driver.name]
        taken = (
            table.of(op, body, name)
            for body in nested_graphs(graph)
            for refused in [context.refusals(body)[number]]
            for op in body.operations
            if all(each.rule == "pin" for each in refused.get(op.name, ()))
        )
        views.append(
            DeviceView(
                name=name,
                simulated=driver.simulated,
                operations=counts[name],
                time_us=sum(s.estimate.time_us * runs for s, runs in costed if s.device == name),
                memory=memory.get(name) or Holding().record(system.performance(name)),
                bases=list(dict.fromkeys(taken)),
                launch_basis=table.number(bases.of_launch()),
                transfer_basis=table.number(bases.of_transfer()),
            )
        )
    return views


def costed_steps(plan: Plan, runs: float = 1.0) -> Iterator[tuple[PlanStep, float]]:
    """The steps that make up the estimate, each with how often it runs.

    A step with nested plans costs a multiple of the dearest of them.
    """
    for step in plan.steps:
        dearest = max((step.bodies or {}).values(), key=lambda body: body.cost, default=None)
        if dearest and dearest.estimate.latency_us:
            trips = step.estimate.time_us / dearest.estimate.latency_us
            yield from costed_steps(dearest, runs * trips)
        else:
            yield step, runs
