"""Writes a plan as one ONNX model with its session settings, and has ONNX Runtime open it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from partitioner.errors import DeviceFailed, InvalidInput, NotRunnable, TooLarge
from partitioner.exporting.deployment import Deployment, session_file
from partitioner.exporting.stock.layout import ANNOTATION, Layout, label, lay_out
from partitioner.exporting.stock.provider import CPU_PROVIDER, StockProvider
from partitioner.exporting.stock.sessions import Interrupted, assignment, original_name
from partitioner.formats.onnx.annotated import annotated_model, needs_external_data
from partitioner.formats.onnx.external_data import Detail, details_to_try, with_detail
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph, format_shape
from partitioner.graph.rewriting import nested_operations
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext

# Protobuf's limit, less room for the graph.
_MAX_CONTEXT_BYTES = 2**31 - 2**26
_NOTABLE_BYTES = 1 << 16
_MOST_NAMED = 3


def write_onnx_deployment(context: PlanningContext, plan: Plan, path: Path) -> Deployment:
    """Into a folder of scratch, since what fails its check is left there."""
    for operand in context.graph.operands.values():
        if operand.constant and operand.data is None:
            raise NotRunnable(f"the constant {operand.name!r} has a size but no data to deploy")
    layout = lay_out(context.graph, context.system, plan, context.prepare_options)
    compiled_bytes = sum(each.size for each in layout.contexts.values())
    if compiled_bytes > _MAX_CONTEXT_BYTES:
        raise TooLarge(f"the compiled steps are {compiled_bytes:,} bytes; one file holds 2 GiB")
    files = [path, session_file(path)]
    if needs_external_data(layout.graph, compiled_bytes):
        files.append(path.with_name(f"{path.name}.data"))
    files[1].write_bytes(f"{json.dumps(layout.session(), indent=2)}\n".encode())
    unchecked = _why_unchecked(layout)
    detail, renamed = _write_what_opens(layout, plan, files, unchecked is None)
    notes = [f"The placement was not checked, since {unchecked}"] if unchecked else []
    if renamed:
        notes.append(f"Not checked, since ONNX Runtime removes or renames them: {_some(renamed)}")
    notes += _limits_of_the_file(layout, plan, detail)
    notes += _stored_again(context.graph, layout, plan)
    return Deployment(files, unchecked is None, layout.session(), len(layout.contexts), notes)


def _why_unchecked(layout: Layout) -> str | None:
    if vendor := next((op for op in nested_operations(layout.graph) if op.vendor), None):
        return f"ONNX Runtime opens the file only with a library that has {vendor.type}"
    return next((each.absent for each in layout.session_providers if each.absent), None)


def _write_what_opens(
    layout: Layout, plan: Plan, files: list[Path], can_check: bool
) -> tuple[Detail, list[str]]:
    """How much the file declares of its shapes, and the nodes that the check did not find."""
    *earlier, last = details_to_try(layout.graph)
    renamed = []
    for detail in (*earlier, last):
        _write(layout, plan, files, detail)
        try:
            if can_check:
                renamed = _check(layout, files[0])
            elif not any(op.vendor for op in nested_operations(layout.graph)):
                _open_without_the_absent(layout, files[0])
        except DeviceFailed as cause:
            if isinstance(cause, Interrupted):
                raise
            if detail == last:
                raise NotRunnable(
                    f"ONNX Runtime does not open the file, so it was not written: {cause}"
                ) from cause
        else:
            break
    return detail, renamed


def _write(layout: Layout, plan: Plan, files: list[Path], detail: Detail) -> None:
    contexts = layout.contexts.values()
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
    graph = with_detail(layout.graph, detail, but_for=compiled)
    with files[2].open("wb") if files[2:] else nullcontext() as data:
        store = WeightStore(data, files[2].name) if data else None
        files[0].write_bytes(annotated_model(graph, notes, about, store))


def _open_without_the_absent(layout: Layout, path: Path) -> None:
    present = {
        device: StockProvider() if each.absent else each
        for device, each in layout.providers.items()
    }
    rest = replace(layout, providers=present)
    assignment(path, rest.session_providers, rest.session_options)


def _check(layout: Layout, path: Path) -> list[str]:
    """Optimised is how an application opens it. Unoptimised, nearly every node keeps its name.

    Gives those that do not, unless the provider that they were to have is the only one with nodes.
    """
    known = layout.placement
    for optimise in (True, False):
        nodes = assignment(
            path, layout.session_providers, layout.session_options, optimise=optimise
        )
        found = {original_name(node, known): provider for node, provider in nodes}
        strays = [
            f"{name!r} to {found[name]}, not {device}"
            for name, device in known.items()
            if found.get(name, wanted := layout.providers[device].name) != wanted
        ]
        if strays:
            more = f", and {len(strays) - _MOST_NAMED} more" if strays[_MOST_NAMED:] else ""
            remedy = "Pin those operations where it puts them"
            if not layout.is_annotated:
                remedy = "QNN allows no layer annotations; plan with one other provider fewer"
            raise InvalidInput(
                "this placement cannot be forced, so the file was not written: ONNX Runtime gives "
                f"{'; '.join(strays[:_MOST_NAMED])}{more}. {remedy}, or export a bundle"
            )
    used = set(found.values())
    return [n for n, on in known.items() if n not in found and used - {layout.providers[on].name}]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more


def _limits_of_the_file(layout: Layout, plan: Plan, detail: Detail) -> Iterator[str]:
    on_cpu = [device for device, each in layout.providers.items() if each.name == CPU_PROVIDER]
    if len(on_cpu) > 1:
        yield f"{' and '.join(on_cpu)} cannot be kept apart: a session has one CPU provider"
    if plan.objective in ("makespan", "throughput") and len(layout.providers) > 1:
        yield "One run takes the steps in turn: the file keeps the placement, not the overlap"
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
    shared = [graph.operands[name] for name, count in holders.items() if count > 1]
    if large := sorted(o.name for o in shared if o.estimated_bytes >= _NOTABLE_BYTES):
        yield f"A compiled step has its own copy of weights that another reads: {_some(large)}"
