"""Costs from a vendor's compiler, which takes a whole model and lays its memory out too."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from partitioner.costs.cost_model import OperationCosts
from partitioner.costs.ratios import RatioCosts
from partitioner.driver import Ratio, Refusal, Speed, System
from partitioner.graph import Graph


class CompiledStep(NamedTuple):
    on_device: bool
    # In a runnable order.
    operations: Sequence[str]


class MemoryNeed(NamedTuple):
    # Such as `sram`. The option that limits it is `sram_bytes`.
    memory: str
    needed_bytes: int
    limit_bytes: int | None

    @property
    def fits(self) -> bool:
        return self.limit_bytes is None or self.needed_bytes <= self.limit_bytes


@dataclass(frozen=True)
class Compilation:
    # As the compiler ordered and cut them.
    steps: Sequence[CompiledStep]
    # Of the operations on the device. They add up to the compiler's total.
    cycles: Mapping[str, int]
    memory: Sequence[MemoryNeed]


@runtime_checkable
class CompilesWholeModels(Protocol):
    """A driver whose device gets one file for the whole model, the host's operations included."""

    name: str
    # With its version.
    compiler: str
    clock_hz: float

    def compiles(self, graph: Graph) -> bool:
        """Whether the graph is a model that it can be asked about."""

    def operation_cycles(self, graph: Graph) -> Mapping[str, int]:
        """By name, in the compiler's own placement, which is all that it takes."""

    def compile_whole(self, graph: Graph, on_device: Collection[str]) -> Compilation:
        """What it takes only with a neighbour may stay on the host. Raises DeviceFailed."""

    def deployable(self, graph: Graph, steps: Sequence[CompiledStep]) -> bytes:
        """The file for the stock runtime. Raises BrokenPlan unless it has these very steps."""


def compiler_of(system: System, graph: Graph) -> CompilesWholeModels | None:
    drivers: Sequence[object] = system.drivers
    found = (each for each in drivers if isinstance(each, CompilesWholeModels))
    return next((each for each in found if each.compiles(graph)), None)


@dataclass(frozen=True)
class CompilerCosts:
    """Energy is time at the device's power: its stated energy ratio over its time ratio."""

    stated: RatioCosts
    driver: CompilesWholeModels
    # From compiling one plan whole. They outrank those of the compiler's own placement.
    compiled_cycles: Mapping[str, int]

    def refusals(self, graph: Graph) -> Mapping[str, Refusal]:
        return self.stated.refusals(graph)

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        stated = self.stated.operation_costs(graph, host_us)
        if not self.driver.compiles(graph):
            return stated
        cycles = {**self.driver.operation_cycles(graph), **self.compiled_cycles}
        speed = (self.stated.performance.speed or {}).get("quant8", Speed())
        us_per_cycle = speed.compiler_factor * 1e6 / self.driver.clock_hz
        pairs = list(zip(graph.operations, host_us, strict=True))
        # Advice may suppose that a refused operation is taken. It then gains as the others do.
        taken_us = sum(us for op, us in pairs if op.name in cycles)
        usual = sum(cycles.values()) * us_per_cycle / taken_us if taken_us else 1.0
        time = [
            cycles[op.name] * us_per_cycle if op.name in cycles else us * usual for op, us in pairs
        ]
        powers = (each.energy / each.time if each.time else 1.0 for each in stated.ratios)
        energy = [us * power for us, power in zip(time, powers, strict=True)]
        ratios = [
            Ratio(us / on_host, spent / on_host) if on_host else Ratio()
            for us, spent, on_host in zip(time, energy, host_us, strict=True)
        ]
        return OperationCosts(time, energy, ratios)
