"""Runs a compiled OpenVINO model directly on the caller's memory."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import openvino

from devices.hardware_limits import fits_in_int32
from devices.openvino.guards import Guarded
from partitioner.driver import Run, Value
from partitioner.errors import DeviceFailed
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array

_NOISE = re.compile(
    r"(?:Exception from|Check '.*?' failed at) \S+:\d+:|FrontEnd API failed with \w+:"
    r"|Model wasn't fully converted\.|Summary:|--"
)


def openvino_message(error: BaseException) -> str:
    """On one line, without source locations."""
    return " ".join(_NOISE.sub("", str(error)).split())[:500]


class OpenVinoPrepared:
    def __init__(
        self, step: Guarded, read: Callable[[Graph], Any], compile_model: Callable[[Any], Any]
    ) -> None:
        self.step, self._read, self._compile_model = step, read, compile_model
        # By output, the port that gives it, counting OpenVINO's inputs and then its outputs.
        self.sources: list[int] = []
        self.compiled = self._compile()
        self.computes = self.compiled is not None
        # Requests share the compiled model's record of its shapes, which one that fails spoils.
        self.lock = threading.Lock() if step.has_free_shapes else nullcontext()

    def current(self) -> Any:
        if self.compiled is None:
            self.compiled = self._compile()
        return self.compiled

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        return self.bind()(inputs, outputs)

    def bind(self) -> Run:
        return BoundStep(self).run

    def close(self) -> None:
        self.compiled = None

    def _compile(self) -> Any:
        graph = self.step.graph
        model = self._read(graph)
        parameters, results = model.get_parameters(), model.get_results()
        # Tensor names may be dropped or merged, so positions are all that can be trusted.
        if (len(parameters), len(results)) != (len(graph.inputs), len(graph.outputs)):
            raise DeviceFailed("OpenVINO changed the number of the step's inputs or outputs")
        # What does nothing, such as Dropout, is dropped by the reader or by the compiler. An output
        # is then the very tensor of an input or another output, and binding one rebinds both.
        sources = list(range(len(parameters), len(parameters) + len(results)))
        ports = _distinct_ports(model)
        while True:
            kept = set(range(len(parameters)))
            for result, port in zip(model.get_results(), ports[len(parameters) :], strict=True):
                if port in kept:
                    model.remove_result(result)
                kept.add(port)
            sources = [ports[source] for source in sources]
            compiled = self._compile_model(model) if model.get_results() else None
            if compiled is None or not _is_cpu(compiled):
                break
            ports = _distinct_ports(compiled.get_runtime_model())
            if len(set(ports)) == len(ports):
                break
        self.sources = sources
        return compiled


def _is_cpu(compiled: Any) -> bool:
    return bool(compiled.get_property("EXECUTION_DEVICES") == ["CPU"])


def _distinct_ports(model: Any) -> list[int]:
    """Numbers the inputs and then the outputs, giving one number to those that are one tensor."""
    ports = [each.output(0) for each in model.get_parameters()]
    ports += [each.input_value(0) for each in model.get_results()]
    numbers: dict[tuple[int, int], int] = {}
    return [
        numbers.setdefault((port.get_node().get_instance_id(), port.get_index()), len(numbers))
        for port in ports
    ]


class BoundStep:
    """Checks what goes into a request and what comes out, and makes the copies that it does not."""

    def __init__(self, prepared: OpenVinoPrepared) -> None:
        self._step, self._sources = prepared.step, prepared.sources
        self._prepared = prepared
        self.request: OpenVinoRequest | None = None
        graph = self._step.graph
        # By output of the request, the first output of the step that it gives.
        first = {source: at for at, source in reversed(list(enumerate(self._sources)))}
        self._written = [first[source] for source in sorted(first) if source >= len(graph.inputs)]
        self._is_plain = len(self._written) == len(self._sources) and not self._step.complaints

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        if self._is_plain:
            return self._infer(inputs, outputs)
        targets = [*outputs, *[None] * len(self._step.complaints)]
        values = [*inputs, *self._infer(inputs, [targets[at] for at in self._written])]
        results = [
            values[source] if at in self._written else _copy(values[source], targets[at])
            for at, source in enumerate(self._sources)
        ]
        for complaint, passed in zip(self._step.complaints, results[len(outputs) :], strict=True):
            if not passed.all():
                raise DeviceFailed(complaint)
        return results[: len(outputs)]

    def _infer(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        if not self._prepared.computes:
            return ()
        names = self._step.graph.inputs
        for at in self._step.never_empty:
            if not inputs[at].size:
                raise DeviceFailed(f"OpenVINO cannot take {names[at]!r} when it is empty")
        for at in self._step.narrowed:
            if not fits_in_int32(inputs[at]):
                raise DeviceFailed(f"{names[at]!r} does not fit in OpenVINO's 32 bits")
        with self._prepared.lock:
            try:
                compiled = self._prepared.current()
                if self.request is None or self.request.compiled is not compiled:
                    self.request = OpenVinoRequest(compiled)
                return self.request.run(inputs, outputs)
            except RuntimeError as error:
                # Its later runs would give wrong values, or crash, so it is compiled anew.
                self._prepared.compiled = self.request = None
                raise DeviceFailed(openvino_message(error)) from error


class OpenVinoRequest:
    """Binding costs ten times what a small step takes to run, so what is bound stays bound."""

    def __init__(self, compiled: Any) -> None:
        self.compiled, self.native = compiled, compiled.create_infer_request()
        # With one stream of one thread, `infer` swallows an error and keeps the failed task, which
        # then crashes a later run of any model.
        self._swallows = _is_cpu(compiled) and compiled.get_property("INFERENCE_NUM_THREADS") == 1
        # OpenVINO holds bare addresses, so these also keep the memory alive.
        self._inputs: list[Array | None] = [None] * len(compiled.inputs)
        self._outputs: list[Array | None] = [None] * len(compiled.outputs)
        self._ports = compiled.outputs
        # Where its own idea of a shape is vaguer than ours, it must allocate that output itself.
        self._static = [port.get_partial_shape().is_static for port in self._ports]

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        for position, array in enumerate(inputs):
            if array is not self._inputs[position]:
                self._bind_input(position, array)
        results = [self._bind_output(*each) for each in enumerate(outputs)]
        if self._swallows:
            self.native.start_async()
            self.native.wait()
        else:
            self.native.infer(share_outputs=True)
        if all(a is not None and a is b for a, b in zip(results, outputs, strict=True)):
            return outputs
        return [
            _copy(self.native.get_output_tensor(at).data, outputs[at]) if result is None else result
            for at, result in enumerate(results)
        ]

    def _bind_input(self, position: int, array: Array) -> None:
        # It refuses to share memory that is read-only. A copy serves for one run alone.
        memory = array if array.flags.writeable and array.flags.c_contiguous else array.copy()
        self.native.set_input_tensor(position, openvino.Tensor(memory, shared_memory=True))
        self._inputs[position] = memory

    def _bind_output(self, position: int, target: Array | None) -> Array | None:
        if not self._static[position]:
            return None
        if target is None:
            port = self._ports[position]
            target = np.empty(tuple(port.shape), port.element_type.to_dtype())
        if target is not self._outputs[position]:
            self.native.set_output_tensor(position, openvino.Tensor(target, shared_memory=True))
            self._outputs[position] = target
        return target


def _copy(produced: Array, target: Array | None) -> Array:
    if target is None:
        return produced.copy()
    if produced.shape != target.shape:
        raise DeviceFailed(f"an output has the shape {produced.shape}, not {target.shape}")
    np.copyto(target, produced)
    return target
