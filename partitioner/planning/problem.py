"""A model on a system, reduced to the costs and sizes that the planner needs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from partitioner.costs.roofline import host_time_us
from partitioner.driver import Driver, Ratio, System
from partitioner.errors import NoPlan
from partitioner.graph import Graph, Operation
from partitioner.plan.refusals import Refusals, performance_class

MODEL_INPUT = -1


@dataclass(frozen=True, slots=True)
class DeviceTerms:
    name: str
    launch_us: float = 0.0
    us_per_byte: float = 0.0
    memory_bytes: int | None = None
    max_steps: int | None = None

    def overhead_us(self, crossing_bytes: int) -> float:
        """What a step costs before it computes anything, in time and in energy alike."""
        return self.launch_us + crossing_bytes * self.us_per_byte


@dataclass(frozen=True)
class Problem:
    """A unit is what gets placed: an operation, or a whole quantised group.

    Units are numbered in a runnable order. Tensors are the operands that are not constant, and
    weights the ones that are.
    """

    devices: Sequence[DeviceTerms]
    host: int
    # By unit: its operations' names in a runnable order.
    members: Sequence[tuple[str, ...]]
    # By unit, then device: compute time and energy, infinite where the device refuses.
    time: Sequence[tuple[float, ...]]
    energy: Sequence[tuple[float, ...]]
    # By unit, then device: the declared ratios, by which NNAPI's rule chooses.
    ratios: Sequence[tuple[Ratio, ...]]
    # By unit, each listed once. A unit does not read what it writes.
    reads: Sequence[tuple[int, ...]]
    writes: Sequence[tuple[int, ...]]
    weights: Sequence[tuple[int, ...]]
    # By tensor.
    tensor_names: Sequence[str]
    tensor_bytes: Sequence[int]
    is_output: Sequence[bool]
    poolable: Sequence[bool]
    # By weight.
    weight_bytes: Sequence[int]

    @property
    def unit_count(self) -> int:
        return len(self.members)

    @cached_property
    def producer(self) -> Sequence[int]:
        """By tensor: the unit that writes it, or MODEL_INPUT."""
        producer = [MODEL_INPUT] * len(self.tensor_bytes)
        for unit, tensors in enumerate(self.writes):
            for tensor in tensors:
                producer[tensor] = unit
        return producer

    @cached_property
    def consumers(self) -> Sequence[Sequence[int]]:
        """By tensor: the units that read it, ascending."""
        consumers: list[list[int]] = [[] for _ in self.tensor_bytes]
        for unit, tensors in enumerate(self.reads):
            for tensor in tensors:
                consumers[tensor].append(unit)
        return consumers

    @cached_property
    def predecessors(self) -> Sequence[Sequence[int]]:
        producer = self.producer
        return [sorted({producer[t] for t in tensors} - {MODEL_INPUT}) for tensors in self.reads]

    @cached_property
    def successors(self) -> Sequence[Sequence[int]]:
        successors: list[list[int]] = [[] for _ in self.members]
        for unit, predecessors in enumerate(self.predecessors):
            for predecessor in predecessors:
                successors[predecessor].append(unit)
        return successors


def build_problem(graph: Graph, system: System, refusals: Refusals, relaxed: bool) -> Problem:
    """Raises NoPlan, naming the operation, if there is one that no device takes."""
    tensors = [operand for operand in graph.operands.values() if not operand.constant]
    constants = [operand for operand in graph.operands.values() if operand.constant]
    tensor_index = {operand.name: index for index, operand in enumerate(tensors)}
    weight_index = {operand.name: index for index, operand in enumerate(constants)}
    units = _units(graph)
    pricer = _Pricer(graph, system, relaxed)
    time, energy, ratios, reads, writes, weights = [], [], [], [], [], []
    for unit in units:
        allowed = [not any(op.name in refused for op in unit) for refused in refusals]
        if not any(allowed):
            raise NoPlan(_nobody_takes(unit, system, refusals))
        unit_time, unit_energy, unit_ratios = pricer.price(unit, allowed)
        time.append(unit_time)
        energy.append(unit_energy)
        ratios.append(unit_ratios)
        written = [name for op in unit for name in op.writes]
        read = dict.fromkeys(name for op in unit for name in op.reads if name not in written)
        reads.append(tuple(tensor_index[name] for name in read if name in tensor_index))
        writes.append(tuple(tensor_index[name] for name in written))
        weights.append(tuple(weight_index[name] for name in read if name in weight_index))
    outputs = set(graph.outputs)
    return Problem(
        devices=[_terms(driver) for driver in system.drivers],
        host=system.device_names.index(system.host),
        members=[tuple(op.name for op in unit) for unit in units],
        time=time,
        energy=energy,
        ratios=ratios,
        reads=reads,
        writes=writes,
        weights=weights,
        tensor_names=list(tensor_index),
        tensor_bytes=[operand.estimated_bytes for operand in tensors],
        is_output=[operand.name in outputs for operand in tensors],
        poolable=[operand.poolable for operand in tensors],
        weight_bytes=[operand.estimated_bytes for operand in constants],
    )


def _units(graph: Graph) -> list[list[Operation]]:
    """Specialising leaves the members of a group next to each other."""
    units: list[list[Operation]] = []
    for op in graph.operations:
        if op.group and units and units[-1][0].group == op.group:
            units[-1].append(op)
        else:
            units.append([op])
    return units


def _terms(driver: Driver) -> DeviceTerms:
    performance = driver.performance
    return DeviceTerms(
        name=driver.name,
        launch_us=performance.launch_us,
        us_per_byte=1 / (performance.transfer_gb_s * 1e3) if performance.transfer_gb_s else 0.0,
        memory_bytes=performance.memory_bytes,
        max_steps=performance.max_steps,
    )


class _Pricer:
    def __init__(self, graph: Graph, system: System, relaxed: bool) -> None:
        self._graph, self._system, self._relaxed = graph, system, relaxed
        self._devices = system.device_names
        self._known: dict[tuple[str, str | None, bool], tuple[Ratio, ...]] = {}

    def price(
        self, unit: Sequence[Operation], allowed: Sequence[bool]
    ) -> tuple[tuple[float, ...], tuple[float, ...], tuple[Ratio, ...]]:
        time = [0.0 if takes else math.inf for takes in allowed]
        energy = time.copy()
        for op in unit:
            on_host = host_time_us(op, self._graph, self._system.host)
            stated = op.cost_us if isinstance(op.cost_us, Mapping) else {}
            for device, ratio in enumerate(self._ratios(op)):
                time[device] += stated.get(self._devices[device], on_host * ratio.time)
                energy[device] += on_host * ratio.energy
        group = unit[0].group
        core = self._graph.by_name[group.name] if group else unit[0]
        return tuple(time), tuple(energy), self._ratios(core)

    def _ratios(self, op: Operation) -> tuple[Ratio, ...]:
        key = (op.type, self._graph.operands[op.leading_operand].dtype, op.group is None)
        if key not in self._known:
            self._known[key] = tuple(self._ratio(op, driver) for driver in self._system.drivers)
        return self._known[key]

    def _ratio(self, op: Operation, driver: Driver) -> Ratio:
        if driver.name == self._system.host:
            return Ratio()
        performance = driver.performance
        kind = performance_class(op, self._graph, performance, self._relaxed)
        ratio = (performance.classes or {}).get(kind, Ratio())
        override = performance.by_type.get(op.type, {})
        return Ratio(override.get("time", ratio.time), override.get("energy", ratio.energy))


def _nobody_takes(unit: Sequence[Operation], system: System, refusals: Refusals) -> str:
    reasons = []
    for device, refused in zip(system.device_names, refusals, strict=True):
        op = next(op for op in unit if op.name in refused)
        member = f" ({op.name!r})" if len(unit) > 1 else ""
        reasons.append(f"{device}: {refused[op.name][0].reason}{member}")
    first = unit[0]
    what = f"{'vendor ' if first.vendor else ''}operation {first.name!r} ({first.type})"
    if first.group:
        what = f"the quantised group of {first.group.name!r}"
    return f"no device takes {what}. " + "; ".join(reasons)
