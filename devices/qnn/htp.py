"""Asks Qualcomm's compiler what the HTP takes, and has it compile steps. Answers are kept."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import onnxruntime

from devices.disk_cache import DiskCache
from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.provider import Provider
from devices.probing import likeness
from devices.qnn.emulator import EmulatedStep
from devices.qnn.repairs import repaired, without_dropout
from devices.qnn.rules import mistaken
from partitioner.driver import Prepared
from partitioner.errors import DeviceFailed
from partitioner.exporting.stock.sessions import (
    Interrupted,
    assignment,
    compiled_context,
    original_name,
    step_file,
)
from partitioner.formats import format_of
from partitioner.graph import Graph

_answers = DiskCache("qnn")


def plugin_version() -> str:
    try:
        return version("onnxruntime-qnn")
    except PackageNotFoundError:
        return "0"


class HtpProvider(Provider):
    def fault(self) -> str | None:
        return self._fault

    def prepare(self, sub_model: Graph, relaxed: bool) -> Prepared:
        if not self.located.emulated:
            return self.open(sub_model, relaxed)
        context = self.compiled(sub_model, relaxed)
        return EmulatedStep(context, self.located.stock(relaxed), sub_model)

    def open(
        self, sub_model: Graph, relaxed: bool, configure: Callable[[Any], None] | None = None
    ) -> OrtPrepared:
        self._check(sub_model, relaxed)
        return super().open(repaired(sub_model), relaxed, configure)

    def compiled(self, sub_model: Graph, relaxed: bool) -> bytes:
        self._check(sub_model, relaxed)
        read = tuple(name for name in sub_model.inputs if name in sub_model.consumers)
        step = repaired(replace(sub_model, inputs=read))
        provider = self.located.stock(relaxed)
        key = self._key("context", relaxed, format_of(step).digest(step))
        if (known := _answers.get(key)) is not None:
            return known
        try:
            return _answers.put(key, compiled_context(step, provider))
        except Interrupted:
            raise
        except DeviceFailed:
            # The runtime's fusions are worth having, but may give a form that the HTP refuses.
            try:
                return _answers.put(key, compiled_context(step, provider, optimise=False))
            except DeviceFailed as cause:
                raise DeviceFailed(self._cannot_open(cause)) from cause

    @cached_property
    def _fault(self) -> str | None:
        try:
            refused = self._left_to_the_cpu(True, self.smallest_model())
        except Interrupted:
            raise
        except DeviceFailed as cause:
            return self._cannot_open(cause)
        return f"{self._label} did not start; check its libraries and options" if refused else None

    def _ruled_out(self, graph: Graph, relaxed: bool) -> dict[str, str]:
        if graph.native.is_body:
            return dict.fromkeys(graph.by_name, "ONNX Runtime gives QNN nothing within a body")
        return mistaken(graph) | super()._ruled_out(graph, relaxed)

    def _left_to_the_cpu(self, relaxed: bool, graph: Graph) -> dict[str, str]:
        key = self._key("support", relaxed, likeness(graph))
        if (known := _answers.get(key)) is None:
            answer = self._ask(without_dropout(graph), relaxed)
            known = _answers.put(key, json.dumps(answer).encode())
        return dict(json.loads(known))

    def _ask(self, graph: Graph, relaxed: bool) -> dict[str, str]:
        provider = self.located.stock(relaxed)
        with step_file(graph) as path:
            trace = path.with_name("trace")
            tracing = {"enable_framework_op_trace": "1", "framework_op_trace_dir": str(trace)}
            traced = replace(provider, options={**provider.options, **tracing})
            # Fusing would rename the operations.
            nodes = assignment(path, [traced], optimise=False)
            reasons = _reasons(trace)
        left = dict.fromkeys([name for name, on in nodes if on != provider.name], "") | reasons
        refused = {
            known: f"QNN: {reason}" if reason else f"{self._label} does not take it"
            for name, reason in left.items()
            if (known := original_name(name, graph.by_name)) in graph.by_name
        }
        if left and not refused:
            raise DeviceFailed("part of what the runtime turns it into is left to the CPU")
        return refused

    def _key(self, question: str, relaxed: bool, subject: str) -> str:
        provider = self.located.stock(relaxed)
        file = Path(provider.library or onnxruntime.__file__).stat()
        versions = onnxruntime.__version__, plugin_version(), file.st_size
        return json.dumps([question, versions, provider.options, subject], sort_keys=True)


def _reasons(trace: Path) -> dict[str, str]:
    """The compiler's own words, by node."""
    return {
        node["node_name"]: " ".join(node["reason"].split()).removeprefix("QNN EP: ")
        for file in sorted(trace.glob("*.json"))
        for node in json.loads(file.read_bytes()).get("unsupported_nodes", ())
    }
