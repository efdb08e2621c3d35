"""Reads the steps, and each operation's cycles, out of what Vela compiled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from devices.ethos_u.disguise import DISGUISE, ETHOS_U, Disguised
from devices.ethos_u.vela import Pass, VelaFailed, VelaOutput
from partitioner.costs.compiler import CompiledStep
from partitioner.formats import DEFAULT_LIMITS, ModelFile
from partitioner.formats.tflite.flatbuffer import Flatbuffer
from partitioner.formats.tflite.native import as_list


@dataclass(frozen=True)
class VelaSchedule:
    flatbuffer: Flatbuffer
    # For each operator of Vela's output: the position of its unit, or None for the NPU's.
    positions: Sequence[int | None]
    steps: Sequence[CompiledStep]
    cycles: dict[str, int]
    # Operations that were shown to Vela, and that it left on the CPU.
    refused: Collection[str]
    # Those that it took, but not so that they belong to one step. The steps are then not valid.
    astray: Collection[str]


def schedule_of(shown: Disguised, output: VelaOutput) -> VelaSchedule:
    flatbuffer = Flatbuffer(ModelFile(output.model), DEFAULT_LIMITS)
    subgraph = flatbuffer.subgraphs[0]
    positions = _positions(shown, flatbuffer, output.passes)
    runs = [list(run) for _, run in groupby(positions, lambda position: position is None)]
    on_npu = [index for index, run in enumerate(runs) if run[0] is None]
    passes = [list(run) for on_cpu, run in groupby(output.passes, lambda p: p.on_cpu) if not on_cpu]
    if -1 in positions or not len(passes) == len(on_npu) == positions.count(None):
        raise VelaFailed("what it compiled cannot be traced back to the model's operations")
    step_of = {p: index for index, run in enumerate(runs) for p in run if p is not None}
    operations = shown.graph.operations
    refused = [operations[position].name for position in step_of if operations[position].type]
    cycles: dict[int, int] = defaultdict(int)
    working: dict[int, list[int]] = defaultdict(list)
    for step, its_passes in zip(on_npu, passes, strict=True):
        for owner, each in zip(_owners(its_passes, shown, step_of), its_passes, strict=True):
            cycles[owner] += each.cycles
            working[owner].append(step)
    npu_units = [position for position in range(len(operations)) if position not in step_of]
    astray = _place(shown, npu_units, on_npu, working, step_of)
    astray |= _rewired(shown, subgraph, positions) & set(npu_units)
    members: list[list[int]] = [[p for p in run if p is not None] for run in runs]
    for position in (p for p in npu_units if p not in astray):
        members[step_of[position]].append(position)
    astray |= {p for p, steps in working.items() if any(not members[step] for step in steps)}
    return VelaSchedule(
        flatbuffer,
        positions,
        [
            CompiledStep(index in on_npu, [op.name for p in units for op in shown.units[p]])
            for index, units in enumerate(members)
        ],
        {operations[position].name: cycles[position] for position in npu_units},
        refused,
        [operations[position].name for position in sorted(astray)],
    )


def _positions(shown: Disguised, flatbuffer: Flatbuffer, passes: list[Pass]) -> list[int | None]:
    """Vela may rename an operator's output, so that is the last thing to go by."""
    subgraph, origins = flatbuffer.subgraphs[0], (each.operator for each in passes if each.on_cpu)
    positions: list[int | None] = []
    for operator in subgraph.operators or ():
        if (name := flatbuffer.codes[operator.opcodeIndex].customCode) == ETHOS_U:
            positions.append(None)
            continue
        origin = next(origins, -1)
        if name == DISGUISE:
            origin = int(bytes(operator.customOptions))
        elif origin < 0:
            origin = shown.writer_of(subgraph.tensors[operator.outputs[0]].name)
        positions.append(origin)
    return positions


def _owners(passes: list[Pass], shown: Disguised, on_cpu: Collection[int]) -> list[int]:
    """Every cycle goes to some operation.

    Where Vela lowers an operator to a chain of passes it may forget their origin, but the last one
    writes the operator's output.
    """
    found = (p.operator if p.operator >= 0 else shown.writer_of(p.output) for p in passes)
    owners = [-1 if owner in on_cpu else owner for owner in found]
    following = next((owner for owner in reversed(owners) if owner >= 0), None)
    if following is None:
        raise VelaFailed("it made an NPU operator that belongs to none of the model's operations")
    for index in reversed(range(len(owners))):
        following = owners[index] = following if owners[index] < 0 else owners[index]
    return owners


def _rewired(shown: Disguised, subgraph: Any, positions: Sequence[int | None]) -> set[int]:
    """Units that Vela dropped in a way that changes what the CPU reads or writes.

    A reader would get another shape. Or, where transposes cancel, Vela 5.2 has the operator before
    them write their result as its first output, whichever output they read.
    """
    graph, from_cpu, dropped = shown.graph, set(as_list(subgraph.inputs)), set()
    reads = list(zip(as_list(subgraph.outputs), graph.outputs, strict=True))
    for operator, position in zip(subgraph.operators or (), positions, strict=True):
        if position is None:
            continue
        op, written = graph.operations[position], as_list(operator.outputs)
        from_cpu.update(written)
        reads += zip(as_list(operator.inputs), op.inputs, strict=False)
        if len(op.outputs) > 1:
            dropped |= {shown.writer_of(subgraph.tensors[index].name) for index in written}
    return dropped | {shown.writers.get(name, -1) for index, name in reads if index in from_cpu}


def _place(
    shown: Disguised,
    units: list[int],
    npu_steps: list[int],
    working: dict[int, list[int]],
    step_of: dict[int, int],
) -> set[int]:
    """Each NPU unit joins the first NPU step in which it has begun and its inputs exist.

    A fused or folded one has no pass of its own, and a concatenation may have some in two steps.
    Gives those that have no such step before their readers on the CPU.
    """
    graph, astray = shown.graph, set()
    cpu_steps = dict(step_of)
    for unit in units:
        op = graph.operations[unit]
        writers = (shown.writers[name] for name in op.reads if name in shown.writers)
        earliest = max([*(step_of.get(writer, 0) for writer in writers), *working[unit][:1], 0])
        readers = (shown.positions[o.name] for n in op.writes for o in graph.consumers.get(n, ()))
        latest = min((cpu_steps[reader] for reader in readers if reader in cpu_steps), default=None)
        step = next((each for each in npu_steps if each >= earliest), None)
        if step is None or (latest is not None and step > latest):
            astray.add(unit)
        else:
            step_of[unit] = step
    return astray
