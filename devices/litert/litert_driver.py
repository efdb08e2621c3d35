"""The `litert` driver: TFLite models on the processor, or behind an external delegate."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from devices.base import BaseDriver
from devices.engines import CpuOptions, Engines, refused_unless
from devices.litert.interpreters import LiteRtPrepared
from devices.probing import Prober
from devices.systems.schema import DeviceSpec
from partitioner.documents import Schema
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.errors import DeviceFailed, InvalidSystem, NotRunnable
from partitioner.formats.tflite.kernel_trials import in_short
from partitioner.formats.tflite.tflite_writer import runnable_file
from partitioner.graph import Graph


class DelegateSpec(Schema):
    # A shared library that exports `tflite_plugin_create_delegate`.
    library: str
    options: dict[str, str | bool | int | float] = {}


class LiteRtOptions(CpuOptions):
    # Offered the operations in this order.
    delegates: list[DelegateSpec] = []
    # Without it, LiteRT's built-in kernels compute everything.
    xnnpack: bool = True


class LiteRtDriver(BaseDriver):
    version = version("ai-edge-litert")

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = self.parse_options(LiteRtOptions)
        self._engines = Engines(spec.name, self._options.threads)
        # Nothing is known of a delegate's threads or kernels.
        self.thread_safe = self.uses_engines = not self._options.delegates
        self._prober = Prober(self._left_by_delegates, in_short)
        self._load_delegates()

    def unsupported(self, graph: Graph, options: PrepareOptions) -> Mapping[str, str]:
        if not self._options.delegates:
            return {}
        if refused := refused_unless("tflite", graph, "a LiteRT delegate"):
            return refused
        # On the host, LiteRT's own kernels compute what the delegates leave.
        return {} if self.is_host else self._prober.refused(graph, graph.operations)

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        if sub_model.format != "tflite":
            return self._engines.prepare(sub_model)
        try:
            xnnpack, delegated = self._options.xnnpack, not self.uses_engines
            return LiteRtPrepared(
                sub_model, partial(self._interpreter, xnnpack=xnnpack), xnnpack, delegated
            )
        except (RuntimeError, ValueError) as cause:
            failure = NotRunnable if self.uses_engines else DeviceFailed
            raise failure(f"LiteRT: {in_short(cause)}") from cause

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> Mapping[str, float]:
        """LiteRT's interpreter has no profiler that Python can reach."""
        return (
            {} if sub_model.format == "tflite" else self._engines.profile(sub_model, inputs, runs)
        )

    def _interpreter(self, content: bytes, xnnpack: bool) -> Any:
        return Interpreter(
            model_content=content,
            experimental_delegates=self._load_delegates(),
            num_threads=self._options.threads or os.cpu_count(),
            experimental_op_resolver_type=(
                OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            ),
        )

    def _load_delegates(self) -> list[Any]:
        """Anew for each interpreter, which a delegate may take itself to belong to."""
        delegates = []
        for each in self._options.delegates:
            options = {
                k: str(v).lower() if isinstance(v, bool) else v for k, v in each.options.items()
            }
            try:
                # LiteRT's own wrapper, if it finds no library, fails again when it is collected.
                ctypes.CDLL(each.library).tflite_plugin_create_delegate  # noqa: B018
                delegates.append(load_delegate(each.library, options))
            except (OSError, ValueError, AttributeError) as cause:
                raise InvalidSystem(
                    f"device {self.name!r}: cannot load the delegate {each.library}: "
                    f"{' '.join(str(cause).split())}"
                ) from cause
        return delegates

    def _left_by_delegates(self, graph: Graph) -> dict[str, str]:
        """A delegate's node stands for all that lies between its outputs and its inputs."""
        file, writer = runnable_file(graph)
        nodes = self._interpreter(file.content(), xnnpack=False)._interpreter
        names = {index: name for name, index in writer.tensors[0].items()}
        left = dict.fromkeys(graph.by_name, "its delegate does not take it")
        for node in range(len(writer.operations[0]), nodes.NumNodes()):
            boundary = {names.get(index) for index in nodes.NodeInputs(node).tolist()}
            pending = [names.get(index, "") for index in nodes.NodeOutputs(node).tolist()]
            while pending:
                op = graph.producers.get(name := pending.pop())
                if op and name not in boundary and left.pop(op.name, None):
                    pending += op.reads
        return left
