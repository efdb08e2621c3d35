"""Finds the operation behind each node in ONNX Runtime's profile, however it was renamed."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.graph import Operation, format_shape
from partitioner.tuning.importing.profile import CPU, Profile, ProfileRow

from ... import Graph
from ...errors import InvalidInput
from .onnxruntime_events import Kernel, Node, Recording, read_recording

# Kernels that only move data between layouts or memories.
_ADDED = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")
# A kernel in the blocked layout is named after a tensor. Two types become convolutions there.
_BLOCKED = {"_nchwc": None, "_bn_nchwc": "BatchNormalization", "_mul_nchwc": "Mul"}
_CHANNEL_BLOCKS = (4, 8, 16)
_LONGEST_FUSED_CHAIN = 8
# A rewrite may change a few nodes' sizes. Other input shapes change many.
_MOST_RESIZED_SHARE = 0.1


def read_onnxruntime_profile(text: str, source: str, model: Graph, graph: Graph) -> Profile:
    """Each node's median over the runs at the model's shapes, the first of them left out."""
    recording, finder = read_recording(text, source), _Finder(model, graph)
    nodes = dict.fromkeys(kernel.node for run in recording.runs for kernel in run)
    found = {node: op for node in nodes if (op := finder.find(node))}
    runs, resized = _runs_at_these_shapes(recording.runs, found, graph, source)
    samples: dict[Node, list[Kernel]] = {}
    for kernel in (kernel for run in runs[1:] or runs for kernel in run):
        samples.setdefault(kernel.node, []).append(kernel)
    rows = []
    for node, kernels in samples.items():
        row = _row(node, kernels, found.get(node), finder.is_made(node))
        if node in resized:
            row = replace(row, operation=None, is_replacement=False, remark=resized[node])
        rows.append(row)
    is_this_model = all(node in found or finder.is_made(node) for node in samples)
    is_complete = is_this_model and not (resized or recording.unreadable_lines)
    notes = _notes(recording, len(runs), is_complete, graph)
    return Profile("onnxruntime", rows, _likely_cause(rows, is_this_model), notes, is_complete)


class _Finder:
    def __init__(self, model: Graph, graph: Graph) -> None:
        self._model, self._by_name = model, {**model.by_name, **graph.by_name}
        numbers = [number for op in model.operations if (number := _number_of(op)) is not None]
        self._is_in_file_order = numbers == sorted(numbers)

    def is_made(self, node: Node) -> bool:
        """Whether the runtime made it while optimising."""
        return node.index is not None and node.index >= len(self._model.operations)

    def find(self, node: Node) -> Operation | None:
        # A node without a name is called by its type and index, as here, but Constants are not
        # counted. Taken for a name, that could be another operation of the same type.
        if node.index is not None and node.name == f"{node.type}_{node.index}":
            if self.is_made(node):
                return None
            op = self._model.operations[node.index]
            is_unnamed = _number_of(op) is not None and self._is_in_file_order
            return (
                op if _type_of(op) == node.type and (is_unnamed or op.name == node.name) else None
            )
        if named := self._by_name.get(node.name):
            return named if self.is_made(node) or _type_of(named) == node.type else None
        return self._renamed(node) if self.is_made(node) else None

    def _renamed(self, node: Node) -> Operation | None:
        name = re.sub(r"^fused |_token_\d+$", "", node.name)
        for suffix, original_type in _BLOCKED.items():
            if name.endswith(suffix) and name.removesuffix(suffix) in self._model.producers:
                return self._upstream(name.removesuffix(suffix), original_type or node.type)
        # A fusion adds its own name to a node's, as in `dense/MatMulAddFusion`.
        while name and name not in self._by_name:
            name = name.rpartition("/")[0]
        return self._by_name.get(name)

    def _upstream(self, tensor: str, wanted_type: str) -> Operation | None:
        """The tensor may be that of an activation which was fused in first."""
        producers = self._model.producers
        for _ in range(_LONGEST_FUSED_CHAIN):
            op = producers.get(tensor)
            if op is None or _type_of(op) == wanted_type:
                return op
            tensor = next((name for name in op.reads if name in producers), "")
        return None


def _type_of(op: Operation) -> str:
    return op.type.rpartition(":")[2]


def _number_of(op: Operation) -> int | None:
    """Its place in the file, if it has the name that loading gives to a node without one."""
    match = re.fullmatch(rf"{re.escape(_type_of(op))}_(\d{{1,9}})(?:#\d+)?", op.name)
    return int(match[1]) if match else None


def _runs_at_these_shapes(
    runs: Sequence[list[Kernel]], found: Mapping[Node, Operation], graph: Graph, source: str
) -> tuple[list[list[Kernel]], dict[Node, str]]:
    """Also, for the nodes whose size is still not the model's, how it differs."""
    expected = {
        node: shape
        for node, op in found.items()
        if op.name in graph.by_name
        and _type_of(op) in node.type
        and (shape := graph.operands[op.writes[0]].static_shape) is not None
    }
    is_blocked = any("_nchwc" in node.name for node in found)
    differences = [
        {
            each.node: f"gave {format_shape(each.shape)}, not {format_shape(expected[each.node])}"
            for each in run
            if each.node in expected and not _is_alike(each, expected[each.node], is_blocked)
        }
        for run in runs
    ]
    fewest = min(differences, key=len)
    if len(fewest) > _MOST_RESIZED_SHARE * len(expected):
        node, difference = next(iter(fewest.items()))
        raise InvalidInput(
            f"{source} was taken at other shapes, or of another model: {node.name!r} {difference}; "
            "give the shapes at which it ran"
        )
    return [run for run, each in zip(runs, differences, strict=True) if each == fewest], fewest


def _is_alike(kernel: Kernel, shape: tuple[int, ...], is_blocked: bool) -> bool:
    """The layout may differ, and the blocked one pads the channels."""
    if kernel.shape is None or math.prod(kernel.shape) == math.prod(shape):
        return True
    return (is_blocked and len(shape) == 4) and any(
        math.prod(kernel.shape) == shape[0] * -(-shape[1] // block) * block * math.prod(shape[2:])
        for block in _CHANNEL_BLOCKS
    )


def _row(node: Node, kernels: Sequence[Kernel], op: Operation | None, is_made: bool) -> ProfileRow:
    us, shape = float(statistics.median(kernel.us for kernel in kernels)), kernels[0].shape
    row = ProfileRow(node.name, us, provider=node.provider or CPU)
    if op is None and node.type in _ADDED:
        return replace(row, remark="is a copy that the runtime added")
    return replace(
        row,
        operation=op.name if op else None,
        remark=f"is a {node.type} that the runtime added" if is_made else "",
        is_replacement=is_made and (op is None or _type_of(op) != node.type),
        output_elements=None if shape is None else math.prod(shape),
    )


def _likely_cause(rows: Sequence[ProfileRow], is_this_model: bool) -> str:
    if not is_this_model:
        return "it is probably another model's profile"
    if any(row.provider != CPU for row in rows):
        return (
            "a provider that compiles the model times it only as a whole. Fit the device's speed "
            "to whole models' times instead, or give the vendor's own times as `operation,us`"
        )
    return "fusing has lost the names. Profile with graph_optimization_level = ORT_ENABLE_BASIC"


def _notes(recording: Recording, runs_used: int, is_complete: bool, graph: Graph) -> list[str]:
    notes = [f"times are medians of {runs_used - 1} runs, after one to warm up"]
    if runs_used < 3:
        first = "the first, which is slower than the rest" if runs_used == 1 else "the second"
        notes = [f"times are from one run, {first}; profile several"]
    if others := len(recording.runs) - runs_used:
        notes.append(f"runs at other shapes are left out: {others}")
    if recording.is_cut_short:
        notes.append("the file is cut short, so only its finished runs count")
    if lines := recording.unreadable_lines:
        notes.append(f"line {lines[0]} is not JSON; lines left out: {len(lines)}")
    if not is_complete:
        notes.append(
            "some rows are unknown, so fused operations are not traced; one that keeps its "
            "estimate may also be within a neighbour's time"
        )
    if any(op.bodies for op in graph.operations):
        notes.append("an If or a Loop has one time, for the branch and the trips that ran")
    return notes
