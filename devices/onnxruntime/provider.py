"""Holds an execution provider to its word: what it does not take, the CPU never runs for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import onnxruntime

from devices.engines import refused_unless
from devices.hardware_limits import check_fit_in_int32, needing_dynamic_shapes, needing_float32
from devices.onnxruntime.dialects import Dialect, short_name
from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.located import Located
from devices.onnxruntime.session import open_session
from devices.onnxruntime.webgpu_rules import mistaken_by_webgpu
from devices.openvino.element_types import dtype_refusals
from devices.openvino.repairs import in_need_of_repair
from devices.openvino.supported import unproven
from devices.probing import Prober
from partitioner.driver import Prepared, Run, Value
from partitioner.errors import DeviceFailed, NotRunnable
from partitioner.exporting.stock.sessions import compiled_context, original_name
from partitioner.formats import specialise
from partitioner.formats.loading import load_model
from partitioner.formats.onnx.passes.evaluation import runtime_message
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import nested_graphs

_SMALLEST_MODEL = {
    "operands": [{"name": "x", "dtype": "float32", "shape": [1, 4, 4, 4]}],
    "operations": [{"type": "Relu", "inputs": ["x"], "outputs": ["y"]}],
    "inputs": ["x"],
    "outputs": ["y"],
}

_one_call = threading.RLock()


class Provider:
    def __init__(self, located: Located, threads: int | None) -> None:
        self.located, self._name, self._threads = located, located.name, threads
        self._label = f"the {short_name(self._name)} provider"
        # It says that it takes what it then gets wrong, like the runtime beneath it.
        self._is_openvino = short_name(self._name) == "OpenVINO"
        self._probers = {
            relaxed: Prober(partial(self._left_to_the_cpu, relaxed), self._cannot_open)
            for relaxed in (False, True)
        }

    @staticmethod
    def smallest_model() -> Graph:
        return specialise(load_model(_SMALLEST_MODEL))

    def fault(self) -> str | None:
        """Why it does not start, if it does not."""
        try:
            with _turn(self.located.dialect):
                self._open(self.smallest_model(), False, _record_assignments).close()
        except (DeviceFailed, NotRunnable) as error:
            return str(error)
        return None

    def unsupported(self, graph: Graph, relaxed: bool) -> Mapping[str, str]:
        if refused := refused_unless("onnx", graph, self._label):
            return refused
        refused = self._ruled_out(graph, relaxed)
        if self._is_openvino:
            refused |= dtype_refusals(graph, False)
        if self.located.place.absent:
            return refused
        if fault := self.fault():
            return dict.fromkeys(graph.by_name, fault)
        rest = [op for op in graph.operations if op.name not in refused]
        with _turn(self.located.dialect):
            return {**refused, **self._probers[relaxed].refused(graph, rest)}

    def prepare(self, sub_model: Graph, relaxed: bool) -> Prepared:
        return self.open(sub_model, relaxed)

    def compiled(self, sub_model: Graph, relaxed: bool) -> bytes:
        self._check(sub_model, relaxed)
        return compiled_context(sub_model, self.located.stock(relaxed))

    def open(
        self, sub_model: Graph, relaxed: bool, configure: Callable[[Any], None] | None = None
    ) -> OrtPrepared:
        def without_cpu(options: Any) -> None:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            if configure:
                configure(options)

        def as_it_was_asked(options: Any) -> None:
            """The runtime's fusions may give a form that the provider refuses."""
            without_cpu(options)
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

        self._check(sub_model, relaxed)
        # A provider may mistake one input for another if any is unused.
        is_read = [name in sub_model.consumers for name in sub_model.inputs]
        graph = replace(sub_model, inputs=tuple(compress(sub_model.inputs, is_read)))
        for settings in (without_cpu, as_it_was_asked):
            try:
                with _turn(self.located.dialect):
                    session = self._open(graph, relaxed, settings).session
                return _Rebound(session, graph, is_read, self.located.dialect)
            except NotRunnable as cause:
                failure = cause
        # The processor may well run it, so the model is not at fault.
        raise DeviceFailed(self._cannot_open(failure)) from failure

    def _check(self, sub_model: Graph, relaxed: bool) -> None:
        if absent := self.located.place.absent:
            raise NotRunnable(absent)
        foreign = refused_unless("onnx", sub_model, self._label)
        for name, reason in (foreign or self._ruled_out(sub_model, relaxed)).items():
            raise DeviceFailed(f"operation {name!r}: {reason}")

    def _ruled_out(self, graph: Graph, relaxed: bool) -> dict[str, str]:
        """What the provider would take, and should not."""
        refused, dialect = {}, self.located.dialect
        if self._is_openvino:
            refused = unproven(graph)
            rest = graph.segment([name for name in graph.by_name if name not in refused])
            refused |= in_need_of_repair(rest)
        if short_name(self._name) == "WebGpu":
            refused = mistaken_by_webgpu(graph)
        if dialect.needs_static_shapes:
            refused |= needing_dynamic_shapes(graph, self._label)
        if dialect.lacks_float32 and not relaxed:
            refused |= needing_float32(graph, self._label)
        return refused

    def _open(self, graph: Graph, relaxed: bool, configure: Callable[[Any], None]) -> OrtPrepared:
        stock = self.located.stock(relaxed)

        def with_plugin(options: Any) -> None:
            # Given only a plug-in's name, the runtime would open the CPU's provider.
            devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == stock.name]
            options.add_provider_for_devices([devices[stock.position]], stock.options)
            configure(options)

        if stock.library:
            prepared = open_session(graph, self._threads, (), with_plugin)
        else:
            prepared = open_session(graph, self._threads, [(stock.name, stock.options)], configure)
        # A provider that cannot load its libraries only logs that, and the session goes on.
        if self._name not in prepared.session.get_providers():
            raise DeviceFailed(f"{self._label} did not start; check its libraries and options")
        return prepared

    def _left_to_the_cpu(self, relaxed: bool, graph: Graph) -> dict[str, str]:
        prepared = self._open(graph, relaxed, _record_assignments)
        known = {name for each in nested_graphs(graph) for name in each.by_name}
        taken: set[str] = set()
        on_cpu: set[str] = set()
        for part in prepared.session.get_provider_graph_assignment_info():
            (taken if part.ep_name == self._name else on_cpu).update(
                original_name(node.name, known) for node in part.get_nodes()
            )
        prepared.close()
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

    def __init__(
        self, session: Any, graph: Graph, is_read: Sequence[bool], dialect: Dialect
    ) -> None:
        super().__init__(session, graph)
        self._is_read, self._dialect = is_read, dialect

    def bind(self) -> Run:
        return self.run

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        read = list(compress(inputs, self._is_read))
        if self._dialect.narrows_int64:
            label = f"the {short_name(self._dialect.provider)} provider"
            check_fit_in_int32(self.inputs, read, label)
        with _turn(self._dialect):
            return super().bind()(read, outputs)

    def close(self) -> None:
        with _turn(self._dialect):
            super().close()


def _turn(dialect: Dialect) -> AbstractContextManager[object]:
    return _one_call if dialect.takes_one_call_at_a_time else nullcontext()


def _record_assignments(options: Any) -> None:
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Fusing would rename the operations.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def _names_within(op: Operation) -> list[str]:
    inner = [name for body in op.bodies.values() for g in nested_graphs(body) for name in g.by_name]
    return [op.name, *inner]
