"""A model on a system, reduced to the costs and sizes that the planner needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from partitioner.costs.system_costs import SystemCosts
from partitioner.driver import Performance, Ratio, System
from partitioner.errors import NoPlan
from partitioner.graph import Graph, Operation
from partitioner.plan.holdings import body_bytes
from partitioner.plan.refusals import Refusals

MODEL_INPUT = -1
_name = attrgetter("name")
_EDGES = ("unit_of", "producer", "consumers", "predecessors", "successors")


@dataclass(frozen=True, slots=True)
class DeviceTerms:
    name: str
    launch_us: float = 0.0
    us_per_byte: float = 0.0
    memory_bytes: int | None = None
    max_steps: int | None = None
    capacity_bytes: int | None = None
    # Both limits count each weight this many times.
    weight_copies: int = 1
    # Of its capacity: what is held whatever the steps, and other plans' largest step.
    taken_bytes: int = 0
    least_peak_bytes: int = 0

    @classmethod
    def of(cls, name: str, performance: Performance) -> DeviceTerms:
        rate, launch_us = performance.transfer_gb_s, performance.launch_us
        us_per_byte = 1 / (rate * 1e3) if rate else 0.0
        limits = performance.memory_bytes, performance.max_steps, performance.capacity_bytes
        return cls(name, launch_us, us_per_byte, *limits)

    def beside(self, constant_bytes: int, state_bytes: int, peak_bytes: int) -> DeviceTerms:
        """With the memory that is left once the device holds these too."""
        terms = self
        if self.memory_bytes is not None:
            terms = replace(terms, memory_bytes=self.memory_bytes - constant_bytes)
        if self.capacity_bytes is None:
            return terms
        return replace(
            terms,
            taken_bytes=self.taken_bytes + constant_bytes + state_bytes,
            least_peak_bytes=max(self.least_peak_bytes, peak_bytes),
        )

    def overhead_us(self, crossing_bytes: int) -> float:
        """What a step costs before it computes anything, in time and in energy alike."""
        return self.launch_us + crossing_bytes * self.us_per_byte


class Access(NamedTuple):
    """The tensors of one operation."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    # What is live within its bodies, when they are whole.
    body_bytes: int = 0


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
    # By tensor, for those that a range lets grow beyond the typical size that costs go by.
    widest_bytes: Mapping[int, int] = field(default_factory=dict)
    # By unit: the state that its device keeps for it, for one session. A unit reads no such state
    # as a tensor, and the new state is no output: it crosses only if another step reads it.
    state_bytes: Mapping[int, int] = field(default_factory=dict)
    # Those tensors of new state. They are no activations of the step that writes them.
    new_state: frozenset[int] = frozenset()
    # By unit, for groups and for those with bodies, whose reads and writes do not tell their peak.
    accesses: Mapping[int, Sequence[Access]] = field(default_factory=dict)

    def with_costs(self, **changed: Any) -> Problem:
        """`replace` for devices, times, energies and ratios: what is known of the edges stays."""
        other = replace(self, **changed)
        vars(other).update({name: vars(self)[name] for name in _EDGES if name in vars(self)})
        return other

    def largest_bytes(self, tensor: int) -> int:
        """What memory goes by."""
        return self.widest_bytes.get(tensor, self.tensor_bytes[tensor])

    def forced_units(self, device: int) -> list[int]:
        """Those that no other device takes."""
        return [
            unit
            for unit, row in enumerate(self.time)
            if row[device] < math.inf and row.count(math.inf) == len(row) - 1
        ]

    @property
    def unit_count(self) -> int:
        return len(self.members)

    @cached_property
    def unit_of(self) -> Mapping[str, int]:
        """By operation name."""
        return {name: unit for unit, names in enumerate(self.members) for name in names}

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


def build_problem(
    graph: Graph, costs: SystemCosts, refusals: Refusals, like: Problem | None = None
) -> Problem:
    """Raises NoPlan, naming the operation, if there is one that no device takes.

    `like` is a problem of this very graph, which lends all that does not depend on the system.
    """
    units, system = _units(graph), costs.system
    op_times, op_energies, op_ratios = zip(*costs.operation_costs(graph), strict=True)
    time = _by_unit(op_times, graph, units, refusals)
    if (nowhere := (math.inf,) * len(refusals)) in time:
        raise NoPlan(_nobody_takes(units[time.index(nowhere)], system, refusals))
    devices = [DeviceTerms.of(name, system.performance(name)) for name in system.device_names]
    host = system.device_names.index(system.host)
    on_host = sum(graph.state_bytes(link) for link in graph.state if not link.resident)
    devices[host] = devices[host].beside(0, on_host, 0)
    return (like or _without_system(graph, units)).with_costs(
        devices=devices,
        host=host,
        time=time,
        energy=_by_unit(op_energies, graph, units, refusals),
        ratios=_ratios_by_unit(op_ratios, units),
    )


def _without_system(graph: Graph, units: Sequence[Sequence[Operation]]) -> Problem:
    kept = {link.input for link in graph.resident.values()}
    tensors = [o for o in graph.operands.values() if not o.constant and o.name not in kept]
    constants = [operand for operand in graph.operands.values() if operand.constant]
    tensor_index = {operand.name: index for index, operand in enumerate(tensors)}
    weight_index = {operand.name: index for index, operand in enumerate(constants)}
    read, written = [_reads(unit) for unit in units], [_writes(unit) for unit in units]
    outputs = set(graph.outputs) - graph.resident.keys()
    state_bytes = {
        unit: sum(graph.state_bytes(graph.resident[name]) for name in new)
        for unit, ops in enumerate(units if kept else ())
        if (new := [name for op in ops for name in op.writes if name in graph.resident])
    }

    def indexes(names: Iterable[str]) -> tuple[int, ...]:
        return tuple([tensor_index[name] for name in names if name in tensor_index])

    def weights(names: Iterable[str]) -> tuple[int, ...]:
        return tuple([weight_index[name] for name in names if name in weight_index])

    return Problem(
        devices=(),
        host=0,
        members=[tuple(map(_name, unit)) for unit in units],
        time=(),
        energy=(),
        ratios=(),
        reads=list(map(indexes, read)),
        writes=[tuple(map(tensor_index.__getitem__, names)) for names in written],
        weights=list(map(weights, read)) if constants else [()] * len(units),
        tensor_names=list(tensor_index),
        tensor_bytes=[operand.estimated_bytes for operand in tensors],
        is_output=[operand.name in outputs for operand in tensors],
        poolable=[operand.poolable and operand.name not in graph.resident for operand in tensors],
        weight_bytes=[operand.estimated_bytes for operand in constants],
        widest_bytes={at: o.largest_bytes for at, o in enumerate(tensors) if o.widest_shape},
        state_bytes=state_bytes,
        new_state=frozenset(indexes(graph.resident)),
        accesses={
            unit: [Access(indexes(op.reads), indexes(op.writes), body_bytes(op)) for op in ops]
            for unit, ops in enumerate(units)
            if len(ops) > 1 or ops[0].bodies
        },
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


def _writes(unit: Sequence[Operation]) -> Sequence[str]:
    return unit[0].writes if len(unit) == 1 else [name for op in unit for name in op.writes]


def _reads(unit: Sequence[Operation]) -> Iterable[str]:
    if len(unit) == 1:
        return unit[0].reads
    written = _writes(unit)
    return dict.fromkeys(name for op in unit for name in op.reads if name not in written)


def _by_unit(
    figures: Sequence[Sequence[float]],
    graph: Graph,
    units: Sequence[Sequence[Operation]],
    refusals: Refusals,
) -> list[tuple[float, ...]]:
    """Then by device: the total over its operations, or infinity if the device refuses any."""
    columns = [
        [math.inf if name in refused else x for name, x in zip(graph.by_name, each, strict=True)]
        for each, refused in zip(figures, refusals, strict=True)
    ]
    rows = zip(*columns, strict=True)
    return [
        next(rows)
        if len(unit) == 1
        else tuple(map(sum, zip(*islice(rows, len(unit)), strict=True)))
        for unit in units
    ]


def _ratios_by_unit(
    ratios: Sequence[Sequence[Ratio]], units: Sequence[Sequence[Operation]]
) -> list[tuple[Ratio, ...]]:
    """A group's are those of the operation that it is named after."""
    rows = zip(*ratios, strict=True)
    return [
        dict(zip(map(_name, unit), rows, strict=False))[group.name]
        if (group := unit[0].group)
        else next(rows)
        for unit in units
    ]


def _nobody_takes(unit: Sequence[Operation], system: System, refusals: Refusals) -> str:
    reasons = []
    for device, refused in zip(system.device_names, refusals, strict=True):
        op = next(op for op in unit if op.name in refused)
        member = f" ({op.name!r})" if len(unit) > 1 else ""
        reasons.append(f"{device}: {refused[op.name][0].reason}{member}")
    first = unit[0]
    what = f"{'vendor ' if first.vendor else ''}operation {first.name!r} ({first.type})"
    if first.group:
        what = str(first.group)
    return f"no device takes {what}. " + "; ".join(reasons)
