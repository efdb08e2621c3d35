"""Runs a compiled OpenVINO model directly on the caller's memory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino

from partitioner.driver import Run, Value
from partitioner.dtypes import Array
from partitioner.errors import DeviceFailed
from partitioner.graph import Graph

_NOISE = re.compile(
    r"(?:Exception from|Check '.*?' failed at) \S+:\d+:|FrontEnd API failed with \w+:"
    r"|Model wasn't fully converted\.|Summary:|--"
)


def openvino_message(error: BaseException) -> str:
    """On one line, without source locations."""
    return " ".join(_NOISE.sub("", str(error)).split())[:500]


class OpenVinoPrepared:
    def __init__(self, compiled: Any, sub_model: Graph) -> None:
        # Tensor names may be dropped or merged, so positions are all that can be trusted.
        expected = len(sub_model.inputs), len(sub_model.outputs)
        if (len(compiled.inputs), len(compiled.outputs)) != expected:
            raise DeviceFailed("OpenVINO changed the number of the step's inputs or outputs")
        self.compiled = compiled

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        return self.bind()(inputs, outputs)

    def bind(self) -> Run:
        return Request(self.compiled).run

    def close(self) -> None:
        self.compiled = None


class Request:
    """Binding costs ten times what a small step takes to run, so what is bound stays bound."""

    def __init__(self, compiled: Any) -> None:
        self.native = compiled.create_infer_request()
        # OpenVINO holds bare addresses, so these also keep the memory alive.
        self._inputs: list[Array | None] = [None] * len(compiled.inputs)
        self._outputs: list[Array | None] = [None] * len(compiled.outputs)
        self._ports = compiled.outputs
        # Where its own idea of a shape is vaguer than ours, it must allocate that output itself.
        self._static = [port.get_partial_shape().is_static for port in self._ports]

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        try:
            for position, array in enumerate(inputs):
                if array is not self._inputs[position]:
                    self._bind_input(position, array)
            results = [self._bind_output(*each) for each in enumerate(outputs)]
            self.native.infer(share_outputs=True)
            if all(a is not None and a is b for a, b in zip(results, outputs, strict=True)):
                return outputs
            return [
                self._collect(position, outputs[position]) if result is None else result
                for position, result in enumerate(results)
            ]
        except RuntimeError as error:
            raise DeviceFailed(openvino_message(error)) from error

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

    def _collect(self, position: int, target: Array | None) -> Array:
        produced: Array = self.native.get_output_tensor(position).data
        if target is None:
            return produced.copy()
        if produced.shape != target.shape:
            raise DeviceFailed(f"an output has the shape {produced.shape}, not {target.shape}")
        np.copyto(target, produced)
        return target
