"""The runs in the JSON that ONNX Runtime's profiler writes."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from partitioner.documents import validate

from ...errors import InvalidInput

_KERNEL = "_kernel_time"


class _Details(BaseModel):
    op_name: str
    provider: str = ""
    node_index: Annotated[int, Field(ge=0)] | None = None
    # For each output, its shape under its dtype.
    output_type_shape: list[dict[str, list[int]]] = []


class _KernelEvent(BaseModel):
    name: str
    ts: float
    dur: Annotated[float, Field(ge=0, le=1e12)]
    args: _Details


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    type: str
    # Its place in the file, Constants aside. The runtime numbers on for the nodes that it makes.
    index: int | None
    provider: str


@dataclass(frozen=True, slots=True)
class Kernel:
    node: Node
    start_us: float
    us: float
    # Of its first output.
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Recording:
    # Each finished run's kernels, in order. Those of a body are within their If or Loop.
    runs: list[list[Kernel]]
    is_cut_short: bool
    unreadable_lines: list[int]


def read_recording(text: str, source: str) -> Recording:
    events, unreadable, is_cut_short = _events(text)
    callers = {str(event.get("tid", 0)) for event in events if event.get("name") == "model_run"}
    runs, pending = [], defaultdict[str, list[Kernel]](list)
    for number, event in enumerate(events, 1):
        name, thread = str(event.get("name")), str(event.get("tid", 0))
        if name == "model_run":
            # Other callers are in runs of their own, and any other thread is a helper.
            threads = [each for each in pending if each == thread or each not in callers]
            kernels = [kernel for each in threads for kernel in pending.pop(each)]
            runs.append(sorted(kernels, key=lambda kernel: kernel.start_us))
        elif name.endswith(_KERNEL):
            kernel, earlier = _kernel(event, f"{source}, event {number}"), pending[thread]
            # Each is written as it ends, so a body's kernels come just before their caller.
            while earlier and earlier[-1].start_us > kernel.start_us:
                earlier.pop()
            earlier.append(kernel)
    if not any(runs):
        cause = "run the session before end_profiling()"
        if is_cut_short:
            cause = "it is cut short, or is not valid JSON"
        elif not any("dur" in event for event in events):
            cause = "it is JSON, but not the file that enable_profiling writes"
        raise InvalidInput(f"{source} holds no finished run of ONNX Runtime: {cause}")
    return Recording([run for run in runs if run], is_cut_short, unreadable)


def _events(text: str) -> tuple[list[dict[str, Any]], list[int], bool]:
    """Also the lines that could not be read, and whether the end is missing.

    The profiler writes an event to a line, and does not escape names. So one name with a quote in
    it breaks the JSON, but costs only its own event.
    """
    if isinstance(document := _parsed(text), list):
        return [event for event in document if isinstance(event, dict)], [], False
    lines = [line.strip().removesuffix(",") for line in text.rstrip().split("\n")]
    parsed = {number: _parsed(line) for number, line in enumerate(lines, 1) if line[:1] == "{"}
    unreadable = [n for n, event in parsed.items() if event is None and n < len(lines)]
    is_cut_short = document is None and lines[-1] != "]"
    return [event for event in parsed.values() if event is not None], unreadable, is_cut_short


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _kernel(document: dict[str, Any], place: str) -> Kernel:
    event = validate(_KernelEvent, document, lambda fault: InvalidInput(f"{place}: {fault}"))
    details = event.args
    provider = details.provider.removesuffix("ExecutionProvider")
    node = Node(event.name.removesuffix(_KERNEL), details.op_name, details.node_index, provider)
    shapes = (tuple(shape) for output in details.output_type_shape for shape in output.values())
    return Kernel(node, event.ts, event.dur, next(shapes, None))
