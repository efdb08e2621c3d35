"""Writes a bundle, whole or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.exporting.bundle import manifest as names
from partitioner.exporting.bundle.manifest import (
    ControlEntry,
    GraphEntry,
    Manifest,
    StepEntry,
    TensorEntry,
)
from partitioner.formats import format_of
from partitioner.formats.lookup import all_formats
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph, Operand
from partitioner.graph.rewriting import misleads_inference, with_declared_ranks
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.listed_sizes import check_sizes_stay_free

_MODEL_STEM = re.compile(r"step-[\d.]+|constants[-\d.]*|defaults")


def export_bundle(model: Graph, system: System, plan: Plan, path: str | os.PathLike[str]) -> None:
    """Write the plan as a folder that `load_bundle` runs. A bundle already there is replaced."""
    check_destination(Path(path))
    write_bundle(PlanningContext.reopen(plan, model, system), plan, Path(path))


def check_destination(folder: Path) -> None:
    """Only an empty folder, or one that holds a bundle and nothing else, is given up."""
    try:
        present = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    except OSError as cause:
        raise InvalidInput(f"cannot write a bundle to {folder}: {cause.strerror}") from cause
    if not folder.absolute().parent.is_dir():
        raise InvalidInput(f"cannot write {folder}: there is no folder {folder.parent}")
    fixed = {names.MANIFEST, names.PLAN, names.SYSTEM, names.WEIGHTS, names.CHECKSUMS}
    is_bundle = {names.MANIFEST, names.CHECKSUMS} <= present
    for name in sorted(present):
        if not (is_bundle and (name in fixed or _is_model_file(name))):
            raise InvalidInput(
                f"cannot write a bundle to {folder}: it holds {name!r}; name a new or empty folder"
            )


def _is_model_file(name: str) -> bool:
    stem, suffix = os.path.splitext(name)
    return bool(_MODEL_STEM.fullmatch(stem)) and any(suffix == f.suffix for f in all_formats())


def write_bundle(context: PlanningContext, plan: Plan, folder: Path) -> None:
    check_destination(folder)
    check_sizes_stay_free(context.graph, "a bundle")
    folder = Path(os.path.realpath(folder))
    try:
        folder.mkdir(exist_ok=True)
        # Inside the folder, which may be a mount point or somebody's working directory.
        scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=folder))
        try:
            _fill(scratch, context.model, context.graph, context.system, plan)
            for old in set(folder.iterdir()) - {scratch}:
                old.unlink()
            # The checksums go last: without them, nobody takes the rest for a bundle.
            for new in sorted(scratch.iterdir(), key=lambda path: path.name == names.CHECKSUMS):
                new.rename(folder / new.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if not any(folder.iterdir()):
                folder.rmdir()
    except OSError as cause:
        raise InvalidInput(f"cannot write a bundle to {folder}: {cause.strerror}") from cause


def _fill(folder: Path, model: Graph, graph: Graph, system: System, plan: Plan) -> None:
    with (folder / names.WEIGHTS).open("wb") as file:
        store = WeightStore(file, names.WEIGHTS)
        entry = _write_graph(graph, model, plan, folder, store, [])
        defaults = _write(_defaults(graph), "defaults", folder, store) if graph.defaults else None
    manifest = Manifest(
        format="hetplan-bundle",
        format_version=names.FORMAT_VERSION,
        graph=entry,
        metadata=dict(graph.metadata),
        defaults=defaults,
    )
    documents = {
        names.MANIFEST: manifest.model_dump_json(indent=2, exclude_none=True),
        names.PLAN: plan.to_json(indent=2),
        names.SYSTEM: json.dumps(system.document, indent=2),
    }
    for name, text in documents.items():
        (folder / name).write_bytes(f"{text}\n".encode())
    lines = []
    for path in sorted(folder.iterdir()):
        with path.open("rb") as content:
            lines.append(f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {path.name}\n")
    (folder / names.CHECKSUMS).write_bytes("".join(lines).encode())


def _write_graph(
    graph: Graph, source: Graph, plan: Plan, folder: Path, store: WeightStore, place: list[int]
) -> GraphEntry:
    """Files are named by numbers alone: a step's index, then a body's, then a step's in that…"""
    steps, wanted = [], list(graph.outputs)
    for step in plan.steps:
        here = [*place, step.index]
        part = graph.part(step.operations, step.inputs, step.outputs)
        stem = f"step-{'.'.join(map(str, here))}"
        file = _write(with_declared_ranks(part, source), stem, folder, store)
        op, control, bodies = part.operations[0], None, {}
        if step.bodies:
            control = ControlEntry(type=op.type, inputs=list(op.inputs), outputs=list(op.outputs))
            wanted += filter(None, op.inputs)
        for number, (attribute, body_plan) in enumerate((step.bodies or {}).items()):
            body = op.bodies[attribute]
            bodies[attribute] = _write_graph(body, body, body_plan, folder, store, [*here, number])
        defies = misleads_inference(part) or None
        steps.append(
            StepEntry(file=file, operation=control, bodies=bodies or None, defies_inference=defies)
        )
    constants_file = None
    if constants := [n for n in dict.fromkeys(wanted) if graph.operands[n].constant]:
        stem = f"constants{'-' if place else ''}{'.'.join(map(str, place))}"
        constants_file = _write(graph.part((), (), constants), stem, folder, store)
    crossing = [name for step in plan.steps for name in step.temps_as_outputs]
    return GraphEntry(
        inputs=list(graph.parameters),
        captured=list(graph.captured),
        outputs=list(graph.outputs),
        tensors={n: _entry(graph.operands[n]) for n in [*graph.inputs, *crossing, *graph.outputs]},
        steps=steps,
        constants=constants_file,
        groups={op.name: (op.group.name, op.group.dtype) for op in graph.operations if op.group},
    )


def _write(part: Graph, stem: str, folder: Path, store: WeightStore) -> str:
    """Gives the file's name."""
    name = stem + format_of(part).suffix
    format_of(part).write_step(part, folder / name, store)
    return name


def _defaults(graph: Graph) -> Graph:
    constants = {
        name: Operand(name, graph.operands[name].dtype, data.array().shape, True, data)
        for name, data in graph.defaults.items()
    }
    return replace(graph, operands=constants).part((), (), list(constants))


def _entry(operand: Operand) -> TensorEntry:
    shape = None if operand.shape is None else list(operand.shape)
    if operand.kind == "tensor":
        return TensorEntry(dtype=operand.dtype, shape=shape)
    # Only ONNX has sequences, maps and optionals.
    from partitioner.formats.onnx.external_data import container_type

    return TensorEntry(dtype=operand.dtype, shape=shape, type=container_type(operand))
