"""Reads ONNX Runtime's profiler: each operation's time, and kernel events for a trace."""

from __future__ import annotations

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxruntime

from devices.onnxruntime.io_binding import OrtPrepared
from partitioner.driver import Run, Value
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import names_in, nested_graphs
from partitioner.runtime.devices.profiling import DriverEvent

# Opens a session on a sub-model, letting the second argument adjust its SessionOptions.
Opener = Callable[[Graph, Callable[[Any], None]], OrtPrepared]

_KERNEL = "_kernel_time"
# The runtime stops recording at a million events, and each takes over a kilobyte.
_MAX_EVENTS = 100_000


def profile_operations(
    opener: Opener, sub_model: Graph, inputs: Sequence[Value], runs: int
) -> dict[str, float]:
    """The least microseconds of each operation, since interference only ever adds time.

    Fused kernels lose the operations' names, so nothing is fused, and the sum may be up to twice
    the sub-model's real time. An If or Loop is timed with its bodies. What the runtime does not
    run as a kernel of its own name, such as a function that it inlines, shares the time left over.
    """
    # The profiler does not escape the names that it writes into its JSON.
    aliased = _with_plain_names(sub_model)
    nodes = sum(len(graph.operations) for graph in nested_graphs(sub_model))
    runs = max(1, min(runs, _MAX_EVENTS // max(1, nodes)))
    recording = ProfiledSession(opener, aliased, fused=False)
    try:
        run = recording.bind()
        for _ in range(runs + 1):
            run(inputs, [None] * len(sub_model.outputs))
        rounds = list(_kernels_by_run(recording.stop()))
    finally:
        recording.close()
    names = dict(zip(aliased.by_name, sub_model.by_name, strict=True))
    samples: dict[str, list[float]] = {name: [] for name in names.values()}
    for kernels in rounds[1:] or rounds:
        times = {names[name]: us for name, us in kernels.items() if name in names}
        unnamed = [name for name in samples if name not in times]
        left_over = sum(us for name, us in kernels.items() if name not in names)
        for name, us in (times | {name: left_over / len(unnamed) for name in unnamed}).items():
            samples[name].append(us)
    return {name: float(min(times)) for name, times in samples.items() if times}


class ProfiledSession:
    """A prepared sub-model with the profiler on, until its events are first asked for."""

    def __init__(self, opener: Opener, sub_model: Graph, *, fused: bool = True) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="hetplan-", ignore_cleanup_errors=True)
        self._lock, self._stopped = threading.Lock(), False

        def configure(options: Any) -> None:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._folder.name, "profile"))
            if not fused:
                levels = onnxruntime.GraphOptimizationLevel
                options.graph_optimization_level = levels.ORT_DISABLE_ALL

        self._prepared = opener(sub_model, configure)

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        return self._prepared.run(inputs, outputs)

    def bind(self) -> Run:
        return self._prepared.bind()

    def close(self) -> None:
        self._prepared.close()
        self._folder.cleanup()

    def stop(self) -> list[dict[str, Any]]:
        """The profiler's own records."""
        with self._lock:
            if self._stopped:
                return []
            self._stopped = True
        content = Path(self._prepared.session.end_profiling()).read_text("utf-8", "replace")
        return list(_records(content))

    def events(self) -> list[DriverEvent]:
        """The kernels as they really ran, under the names that fusing gave them."""
        origin_ns = self._prepared.session.get_profiling_start_time_ns()
        # The profiler's clock is the wall clock or the steady one, depending on the platform.
        steady, wall = time.perf_counter_ns(), time.time_ns()
        if abs(origin_ns - wall) < abs(origin_ns - steady):
            origin_ns += steady - wall
        return [
            DriverEvent(
                record["name"].removesuffix(_KERNEL),
                origin_ns / 1000 + record["ts"],
                record["dur"],
                {key: record["args"].get(key, "") for key in ("op_name", "provider")},
            )
            for record in self.stop()
            if record["name"].endswith(_KERNEL)
        ]


def _records(content: str) -> Iterator[dict[str, Any]]:
    """One to a line, so that a name that breaks the JSON costs only its own record."""
    for line in content.split("\n"):
        try:
            record = json.loads(line.rstrip().removesuffix(","))
        except ValueError:
            continue
        if isinstance(record, dict) and record.keys() >= {"name", "ts", "dur", "args"}:
            yield record


def _with_plain_names(graph: Graph) -> Graph:
    names = names_in(graph)[0]
    operations = (replace(op, name=names.claim("profiled")) for op in graph.operations)
    return replace(graph, operations=tuple(operations))


def _kernels_by_run(records: Sequence[dict[str, Any]]) -> Iterator[dict[str, float]]:
    """Each is written as it ends, so a body's kernels come just before their If or Loop."""
    outermost: list[dict[str, Any]] = []
    for record in records:
        if record["name"] == "model_run":
            yield {kernel["name"].removesuffix(_KERNEL): kernel["dur"] for kernel in outermost}
            outermost = []
        elif record["name"].endswith(_KERNEL):
            while outermost and outermost[-1]["ts"] > record["ts"]:
                outermost.pop()
            outermost.append(record)
