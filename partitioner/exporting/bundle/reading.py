"""Joins a bundle's steps back into a graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from partitioner.documents import validate
from partitioner.errors import InvalidInput, InvalidModel
from partitioner.exporting.bundle import manifest as names
from partitioner.exporting.bundle.checksums import BundleFiles, bundle_folder
from partitioner.exporting.bundle.manifest import GraphEntry, Manifest, TensorEntry
from partitioner.formats import specialise
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.lookup import sniff
from partitioner.formats.protocol import ReadStep
from partitioner.graph import Graph, Group, Operand, Operation, Weights, in_runnable_order
from partitioner.graph.ranges import as_varying
from partitioner.plan import Plan


@dataclass(frozen=True)
class Bundle:
    folder: Path
    graph: Graph
    plan: Plan
    # The system file that it was planned for. Reading a bundle starts none of its drivers.
    system_document: Mapping[str, Any]

    @property
    def system_file(self) -> Path:
        return self.folder / names.SYSTEM


def read_bundle(path: str | os.PathLike[str], limits: ModelLimits = DEFAULT_LIMITS) -> Bundle:
    folder = bundle_folder(path)
    if folder is None:
        raise InvalidModel(f"{os.fspath(path)} is not a bundle, which is a folder")
    try:
        files = BundleFiles(folder)
        manifest = validate(Manifest, files.document(names.MANIFEST), _in(names.MANIFEST))
        plan = validate(Plan, files.document(names.PLAN), _in(names.PLAN))
        joiner = _Joiner(files, limits)
        named = replace(
            joiner.graph(manifest.graph, plan),
            name=plan.model.name,
            sha256=plan.model.sha256,
            metadata=manifest.metadata,
            defaults=joiner.values(manifest.defaults) if manifest.defaults else {},
        )
        named = _with_ranges_and_state(named, plan)
        # Anything but an object might be taken for the name of a file to read.
        if not isinstance(system := files.document(names.SYSTEM), dict):
            raise InvalidModel(f"{names.SYSTEM} does not hold an object")
        return Bundle(folder, named, plan, system)
    except InvalidModel as cause:
        raise InvalidModel(f"{folder}: {cause}") from cause


def _with_ranges_and_state(graph: Graph, plan: Plan) -> Graph:
    state = tuple(plan.state_links)
    for link in state:
        if link.input not in graph.inputs or link.output not in graph.outputs:
            raise InvalidModel(f"{names.PLAN} has the state {link.input!r}, and the steps do not")
    varying = {n: s for n, s in plan.model.shapes.items() if any(map(as_varying, s or ()))}
    if not varying and not state:
        return graph
    # The step files have no sizes for what varies, so those are assumed again.
    crossing = [name for step in plan.steps for name in step.outputs]
    try:
        hints = {name: hint for name, hint in plan.model.hints.items() if name in graph.inputs}
        found = specialise(replace(graph, outputs=tuple(crossing)), varying, hints)
    except InvalidInput as cause:
        raise InvalidModel(f"{names.PLAN}: {cause}") from cause
    slots = {slot.name for slot in plan.pool.temporaries}
    sized = {
        name: replace(
            graph.operands[name],
            assumed_shape=found.operands[name].estimated_shape,
            widest_shape=found.operands[name].widest_shape,
        )
        for name in (*graph.inputs, *crossing)
        if name not in slots and graph.operands[name].static_shape is None
    }
    return replace(graph, operands={**graph.operands, **sized}, ranges=found.ranges, state=state)


def _in(file: str) -> Any:
    return lambda message: InvalidModel(f"{file}: {message}")


class _Joiner:
    def __init__(self, files: BundleFiles, limits: ModelLimits) -> None:
        self._files, self._limits = files, limits
        self._weights = {names.WEIGHTS: files.weights()}
        self._read: ReadStep | None = None
        # One object for each, so that the steps that share a weight share its memory too.
        self._constants: dict[str, Operand] = {}
        self._template = Graph("", {}, (), (), ())

    def graph(self, entry: GraphEntry, plan: Plan) -> Graph:
        if len(entry.steps) != len(plan.steps):
            raise InvalidModel(f"{names.MANIFEST} and {names.PLAN} differ in their steps")
        operands = dict(self._part(entry.constants).operands) if entry.constants else {}
        operations: list[Operation] = []
        for listed, step in zip(entry.steps, plan.steps, strict=True):
            part, bodies = self._part(listed.file), listed.bodies or {}
            found = (list(part.inputs), list(part.outputs), set(part.by_name), set(bodies))
            if found != (step.inputs, step.outputs, set(step.operations), set(step.bodies or ())):
                raise InvalidModel(f"{listed.file} is not step {step.index} of the plan")
            operands |= part.operands
            for op in part.operations:
                if op.name in entry.groups:
                    op = replace(op, group=Group(*entry.groups[op.name]))
                if step.bodies and op.bodies.keys() == bodies.keys():
                    nested = {key: self.graph(bodies[key], step.bodies[key]) for key in bodies}
                    op = replace(op, bodies=nested)
                operations.append(op)
        # A step's file may declare less of a shape than is known, or a rank that is only likely.
        for name, tensor in entry.tensors.items():
            if name not in operands or not operands[name].constant:
                operands[name] = self._operand(name, tensor, operands.get(name))
        for slot in plan.pool.temporaries:
            if slot.hinted and slot.name in operands:
                hint = tuple(slot.shape)
                operands[slot.name] = replace(operands[slot.name], assumed_shape=hint, hinted=True)
        for listed, step in zip(entry.steps, plan.steps, strict=True):
            for name in step.outputs if listed.defies_inference else ():
                operands[name] = replace(operands[name], defies_inference=True)
        inputs = (*entry.inputs, *entry.captured)
        _check_names(entry, plan, operations)
        given = {*inputs, *(name for name, operand in operands.items() if operand.constant)}
        return replace(
            self._template,
            operands=operands,
            operations=in_runnable_order(operations, given, entry.outputs),
            inputs=inputs,
            outputs=tuple(entry.outputs),
            captured=tuple(entry.captured),
            folded=(),
        )

    def values(self, file: str) -> dict[str, Weights]:
        return {name: o.data for name, o in self._part(file).operands.items() if o.data}

    def _part(self, file: str) -> Graph:
        content = self._files.read(file)
        # The first file tells the format of them all.
        self._read = self._read or sniff(content).step_reader(self._weights, self._limits)
        try:
            self._template = part = self._read(content, file)
        except InvalidModel as cause:
            raise InvalidModel(f"{file}: {cause}") from cause
        operands = {
            name: self._constants.setdefault(name, operand) if operand.constant else operand
            for name, operand in part.operands.items()
        }
        return replace(part, operands=operands)

    def _operand(self, name: str, tensor: TensorEntry, in_step: Operand | None) -> Operand:
        if tensor.type is not None:
            # Only ONNX has sequences, maps and optionals.
            from partitioner.formats.onnx.external_data import container_operand

            return container_operand(name, tensor.type)
        operand = Operand(name, tensor.dtype, None if tensor.shape is None else tuple(tensor.shape))
        self._limits.check_operand(operand)
        if in_step and in_step.kind == "tensor":  # only the step's file has its scales
            return replace(operand, native=in_step.native, assumed_shape=in_step.assumed_shape)
        return operand


def _check_names(entry: GraphEntry, plan: Plan, operations: Sequence[Operation]) -> None:
    """What the verifier takes for granted of a plan that the planner made."""
    crossing = {name for step in plan.steps for name in step.temps_as_inputs}
    groups = {group for group, _ in entry.groups.values()}
    unknown = {*entry.inputs, *entry.captured, *entry.outputs} - entry.tensors.keys()
    unknown |= (set(plan.pool.outside) - crossing) | (groups - {op.name for op in operations})
    if unknown:
        raise InvalidModel(f"it mentions {min(unknown)!r} without defining it")
