"""Writes a plan as one ONNX model with its session settings, and has ONNX Runtime open it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from partitioner.errors import DeviceFailed, NotRunnable, TooLarge
from partitioner.exporting.deployment import Deployment, overlap_note, session_file
from partitioner.exporting.stock.layout import ANNOTATION, Layout, label, layouts
from partitioner.exporting.stock.placement_check import check_placement, some_of
from partitioner.exporting.stock.provider import CPU_PROVIDER
from partitioner.exporting.stock.sessions import Interrupted
from partitioner.formats.onnx.annotated import annotated_model, needs_external_data
from partitioner.formats.onnx.external_data import Detail, details_to_try, with_detail
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph, format_shape
from partitioner.graph.rewriting import with_declared_ranks
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext

# Protobuf's limit, less room for the graph.
_MAX_CONTEXT_BYTES = 2**31 - 2**26
_NOTABLE_BYTES = 1 << 16


def write_onnx_deployment(context: PlanningContext, plan: Plan, path: Path) -> Deployment:
    """Into a folder of scratch, since what fails its check is left there."""
    graph = with_declared_ranks(context.graph, context.model)
    candidates = layouts(graph, context.system, plan, context.prepare_options)
    for layout, detail in ((each, d) for each in candidates for d in details_to_try(each.graph)):
        files = _write(layout, plan, path, detail)
        try:
            checked, notes = check_placement(layout, path)
        except Interrupted:
            raise
        except DeviceFailed as cause:
            failure = cause
            continue
        notes += _limits_of_the_file(layout, plan, detail)
        notes += _stored_again(graph, layout, plan)
        if fixed := [name for name in context.model.overridable if name not in graph.defaults]:
            notes.append(f"These initializers can no longer be fed as inputs: {some_of(fixed)}")
        return Deployment(files, checked, layout.session(), len(layout.contexts), notes)
    raise NotRunnable(f"ONNX Runtime does not open the file, so it was not written: {failure}")


def _write(layout: Layout, plan: Plan, path: Path, detail: Detail) -> list[Path]:
    contexts, files = layout.contexts.values(), [path, session_file(path)]
    if (compiled_bytes := sum(each.size for each in contexts)) > _MAX_CONTEXT_BYTES:
        raise TooLarge(f"the compiled steps are {compiled_bytes:,} bytes; one file holds 2 GiB")
    if needs_external_data(layout.graph, compiled_bytes):
        files.append(path.with_name(f"{path.name}.data"))
    compiled = {
        name for each in contexts for op in each.operations for name in op.reads + op.writes
    }
    about = {key: value for each in contexts for key, value in each.properties.items()}
    about |= {
        "hetplan.system": plan.system.name,
        "hetplan.objective": plan.objective,
        "hetplan.session": json.dumps(layout.session()),
    }
    notes = {
        name: {"hetplan.device": device}
        | ({ANNOTATION: label(layout.providers[device])} if layout.is_annotated else {})
        for name, device in layout.placement.items()
    }
    files[1].write_bytes(f"{json.dumps(layout.session(), indent=2)}\n".encode())
    graph = with_detail(layout.graph, detail, but_for=compiled)
    with files[2].open("wb") if files[2:] else nullcontext() as data:
        store = WeightStore(data, files[2].name) if data else None
        files[0].write_bytes(annotated_model(graph, notes, about, store))
    return files


def _limits_of_the_file(layout: Layout, plan: Plan, detail: Detail) -> Iterator[str]:
    on_cpu = [device for device, each in layout.providers.items() if each.name == CPU_PROVIDER]
    if len(on_cpu) > 1:
        yield f"{' and '.join(on_cpu)} cannot be kept apart: a session has one CPU provider"
    if note := overlap_note(plan):
        yield note
    inputs = map(layout.graph.operands.__getitem__, layout.graph.inputs)
    sized = [o for o in inputs if any(isinstance(dim, int) for dim in o.shape or ())]
    if detail != "sizes" and sized:
        shapes = ", ".join(f"{each.name} {format_shape(each.shape)}" for each in sized)
        yield (
            f"The file is right only for {shapes}, and may not refuse other shapes: ONNX Runtime "
            "would reject or misread it if it declared those sizes"
        )


def _stored_again(graph: Graph, layout: Layout, plan: Plan) -> Iterator[str]:
    holders = Counter(name for name, operand in layout.graph.operands.items() if operand.constant)
    for step in (plan.steps[index] for index in layout.contexts):
        reads = {name for op in step.operations for name in graph.by_name[op].reads}
        holders.update(name for name in reads if graph.operands[name].constant)
    if copied := [n for n in layout.copied if graph.operands[n].estimated_bytes >= _NOTABLE_BYTES]:
        yield f"A body has its own copy of weights that another provider reads: {some_of(copied)}"
    shared = [graph.operands[name] for name, count in holders.items() if count > 1]
    if large := sorted(o.name for o in shared if o.estimated_bytes >= _NOTABLE_BYTES):
        yield f"A compiled step has its own copy of weights that another reads: {some_of(large)}"
