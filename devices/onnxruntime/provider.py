"""Holds an execution provider to its word: what it does not take, the CPU never runs for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import onnxruntime

from devices.engines import refused_unless
from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.session import CPU_PROVIDER, open_session
from devices.openvino.element_types import dtype_refusals
from devices.openvino.repairs import in_need_of_repair
from devices.openvino.supported import unproven
from devices.probing import Prober
from partitioner.driver import Run
from partitioner.errors import DeviceFailed, NotRunnable, suggest
from partitioner.formats import specialise
from partitioner.formats.loading import load_model
from partitioner.formats.onnx.passes.evaluation import runtime_message
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs

_SUFFIX = "ExecutionProvider"
# The option by which each of these providers trades precision for speed.
_LOWERS_PRECISION = {"CUDA": "use_tf32", "Tensorrt": "trt_fp16_enable"}
# It serves operators that call a web service, and is no device.
_NOT_A_DEVICE = "AzureExecutionProvider"
_SMALLEST_MODEL = {
    "operands": [{"name": "x", "dtype": "float32", "shape": [1, 4, 4, 4]}],
    "operations": [{"type": "Relu", "inputs": ["x"], "outputs": ["y"]}],
    "inputs": ["x"],
    "outputs": ["y"],
}


def short_name(provider: str) -> str:
    return provider.removesuffix(_SUFFIX)


def installed_provider(spelling: str) -> str:
    """The full name of `cuda`, `CUDA` or `CUDAExecutionProvider`. Raises ValueError."""
    wanted = spelling.lower().removesuffix(_SUFFIX.lower()).replace(" ", "")
    installed: list[str] = onnxruntime.get_available_providers()
    known: list[str] = [*installed, *onnxruntime.get_all_providers()]
    provider = next((name for name in known if short_name(name).lower() == wanted), None)
    if provider is None:
        raise ValueError(f"unknown provider {spelling!r}{suggest(wanted, map(short_name, known))}")
    if provider not in installed:
        raise ValueError(
            f"this build of ONNX Runtime has only {', '.join(map(short_name, installed))}; replace "
            f"the onnxruntime package with a build that has the {short_name(provider)} provider"
        )
    return provider


def other_providers() -> list[str]:
    """Those that start here. A build lists its providers whether or not their hardware is there."""
    return [
        name
        for name in onnxruntime.get_available_providers()
        if name not in (CPU_PROVIDER, _NOT_A_DEVICE) and not Provider(name, {}, 1).fault()
    ]


class Provider:
    def __init__(self, name: str, options: Mapping[str, object], threads: int | None) -> None:
        self._name, self._options, self._threads = name, options, threads
        self._label = f"the {short_name(name)} provider"
        # It says that it takes what it then gets wrong, like the runtime beneath it.
        self._is_openvino = short_name(name) == "OpenVINO"
        self._probers = {
            relaxed: Prober(partial(self._left_to_the_cpu, relaxed), self._cannot_open)
            for relaxed in (False, True)
        }

    def fault(self) -> str | None:
        """Why it does not start, if it does not."""
        try:
            self._open(specialise(load_model(_SMALLEST_MODEL)), False, _record_assignments).close()
        except (DeviceFailed, NotRunnable) as error:
            return str(error)
        return None

    def unsupported(self, graph: Graph, relaxed: bool) -> Mapping[str, str]:
        if refused := refused_unless("onnx", graph, self._label):
            return refused
        if fault := self.fault():
            return dict.fromkeys(graph.by_name, fault)
        refused = self._unproven(graph) | (
            dtype_refusals(graph, False) if self._is_openvino else {}
        )
        rest = [op for op in graph.operations if op.name not in refused]
        return {**refused, **self._probers[relaxed].refused(graph, rest)}

    def open(
        self, sub_model: Graph, relaxed: bool, configure: Callable[[Any], None] | None = None
    ) -> OrtPrepared:
        def without_cpu(options: Any) -> None:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            if configure:
                configure(options)

        refused = refused_unless("onnx", sub_model, self._label) or self._unproven(sub_model)
        for name, reason in refused.items():
            raise DeviceFailed(f"operation {name!r}: {reason}")
        # A provider may mistake one input for another if any is unused.
        is_read = [name in sub_model.consumers for name in sub_model.inputs]
        graph = replace(sub_model, inputs=tuple(compress(sub_model.inputs, is_read)))
        try:
            return _Rebound(self._open(graph, relaxed, without_cpu).session, graph, is_read)
        except NotRunnable as cause:
            # The processor may well run it, so the model is not at fault.
            raise DeviceFailed(self._cannot_open(cause)) from cause

    def _unproven(self, graph: Graph) -> dict[str, str]:
        if not self._is_openvino:
            return {}
        refused = unproven(graph)
        rest = graph.segment([name for name in graph.by_name if name not in refused])
        return refused | in_need_of_repair(rest)

    def _open(self, graph: Graph, relaxed: bool, configure: Callable[[Any], None]) -> OrtPrepared:
        options = dict(self._options)
        if switch := _LOWERS_PRECISION.get(short_name(self._name)):
            options.setdefault(switch, relaxed)
        # Providers differ in whether they read `True` or `true`, and all read 1.
        spelt = {key: int(v) if isinstance(v, bool) else v for key, v in options.items()}
        prepared = open_session(graph, self._threads, [(self._name, spelt)], configure)
        # A provider that cannot load its libraries only logs that, and the session goes on.
        if self._name not in prepared.session.get_providers():
            raise DeviceFailed(f"{self._label} did not start; check its libraries and options")
        return prepared

    def _left_to_the_cpu(self, relaxed: bool, graph: Graph) -> dict[str, str]:
        prepared = self._open(graph, relaxed, _record_assignments)
        taken: set[str] = set()
        on_cpu: set[str] = set()
        for part in prepared.session.get_provider_graph_assignment_info():
            (taken if part.ep_name == self._name else on_cpu).update(
                node.name for node in part.get_nodes()
            )
        prepared.close()
        known = {name for each in nested_graphs(graph) for name in each.by_name}
        # The runtime expands some operations into others, under names of its own making.
        expanded = not taken | on_cpu <= known
        refused, unclear = [], []
        for op in graph.operations:
            names = _names_within(op)
            # A node may be in no assignment, as one in float16 is that the CPU runs between casts.
            if not on_cpu.isdisjoint(names) or (op.name not in taken and not expanded):
                refused.append(op.name)
            elif not taken.issuperset(names):
                unclear.append(op.name)
        if unclear and len(graph.operations) > 1:
            raise NotRunnable("it is not clear which operation was left to the CPU")
        if unclear and (on_cpu or not taken):
            refused = unclear
        elif unclear:
            self.open(graph, relaxed).close()  # raises if any part is left to the CPU
        return dict.fromkeys(refused, f"{self._label} does not take it")

    def _cannot_open(self, error: Exception) -> str:
        message = runtime_message(error)
        if "fallback to CPU EP has been explicitly disabled" in message:
            return f"{self._label} would leave some of it to the CPU"
        return f"{self._label} cannot open it: {message}"


class _Rebound(OrtPrepared):
    """A provider with memory of its own copies an input when it is bound, not when it is run."""

    def __init__(self, session: Any, graph: Graph, is_read: Sequence[bool]) -> None:
        super().__init__(session, graph)
        self._is_read = is_read

    def bind(self) -> Run:
        fresh = super().bind
        return lambda inputs, outputs: fresh()(list(compress(inputs, self._is_read)), outputs)


def _record_assignments(options: Any) -> None:
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Fusing would rename the operations.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def _names_within(op: Operation) -> list[str]:
    inner = [name for body in op.bodies.values() for g in nested_graphs(body) for name in g.by_name]
    return [op.name, *inner]
