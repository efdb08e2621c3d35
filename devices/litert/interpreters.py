"""A step, open in LiteRT's interpreter."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from partitioner.driver import Value
from partitioner.errors import DeviceFailed, InvalidInput, NotRunnable
from partitioner.formats import format_of
from partitioner.formats.tflite.kernel_trials import has_static_inputs, rehearse
from partitioner.formats.tflite.native import can_cross, is_variable
from partitioner.formats.tflite.tflite_writer import runnable_file
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array, numpy_dtype

# From a file's content to an interpreter.
Open = Callable[[bytes], Any]


class LiteRtPrepared:
    """An interpreter serves one thread, so there are more of them only when runs overlap."""

    def __init__(self, sub_model: Graph, open_file: Open, xnnpack: bool, delegated: bool) -> None:
        for operand in map(sub_model.operands.__getitem__, sub_model.inputs + sub_model.outputs):
            if not can_cross(operand):
                raise NotRunnable(
                    f"LiteRT cannot hand over {operand.name!r}, which is {operand.dtype}"
                )
        file, writer = runnable_file(sub_model)
        if not delegated:
            rehearse(sub_model, file, xnnpack)
        self._content, self._open = file.content(), open_file
        self._is_static, self._has_run = has_static_inputs(sub_model), False
        # LiteRT's own kernels give up only on values that they cannot take.
        self._failure = DeviceFailed if delegated else InvalidInput
        index, operands = writer.tensors[0], sub_model.operands
        self._inputs = [index[name] for name in sub_model.inputs]
        self._outputs = [(index[n], numpy_dtype(operands[n].dtype)) for n in sub_model.outputs]
        self._variables = [
            i for name, i in index.items() if name in operands and is_variable(operands[name])
        ]
        self._text = {
            i for name, i in index.items() if name in operands and operands[name].dtype == "string"
        }
        copies = 1 if format_of(sub_model).is_stateful(sub_model) else os.cpu_count() or 1
        self._vacancies = threading.Semaphore(copies)
        self._idle = [self._new()]

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        with self._vacancies:
            try:
                interpreter, shapes = held = self._idle.pop()
            except IndexError:
                interpreter, shapes = held = self._new()
            try:
                if shapes != (sizes := [value.shape for value in inputs]):
                    shapes.clear()  # in case resizing fails half-way
                    self._resize(interpreter, sizes)
                    shapes += sizes
                for index, value in zip(self._inputs, inputs, strict=True):
                    if value.size:
                        given = _encoded(value) if index in self._text else value
                        interpreter.set_tensor(index, given)
                interpreter.invoke()
                self._has_run = True
                pairs = zip(self._outputs, outputs, strict=True)
                return [self._result(interpreter, *each, output) for each, output in pairs]
            except (RuntimeError, ValueError, TypeError) as cause:
                raise self._failure(f"LiteRT: {' '.join(str(cause).split())}") from cause
            finally:
                self._idle.append(held)

    def close(self) -> None:
        self._idle.clear()

    def _new(self) -> tuple[Any, list[tuple[int, ...]]]:
        """With the shapes that it is allocated for, which are none until the inputs' are known."""
        interpreter = self._open(self._content)
        if not self._is_static:
            return interpreter, []
        interpreter.allocate_tensors()
        return interpreter, [tuple(each["shape"]) for each in interpreter.get_input_details()]

    def _resize(self, interpreter: Any, shapes: list[tuple[int, ...]]) -> None:
        """Allocating clears the variables, so they are put back."""
        state = {index: interpreter.get_tensor(index) for index in self._variables if self._has_run}
        for index, shape in zip(self._inputs, shapes, strict=True):
            interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
        for index, value in state.items():
            interpreter.set_tensor(index, value)

    def _result(self, interpreter: Any, index: int, dtype: Any, output: Array | None) -> Array:
        shape = tuple(interpreter._interpreter.TensorSize(index, 0))
        if 0 in shape:  # which LiteRT will not hand over
            return np.empty(shape, dtype)
        if index in self._text:
            texts = np.asarray(interpreter.get_tensor(index), object)
            return np.array(
                [text.decode(errors="surrogateescape") for text in texts.flat], object
            ).reshape(shape)
        if output is None or output.shape != shape:
            return np.asarray(interpreter.get_tensor(index))
        # A view, which must be gone before the next call into the interpreter.
        np.copyto(output, interpreter.tensor(index)(), casting="no")
        return output


def _encoded(texts: Array) -> Array:
    return np.array([text.encode(errors="surrogateescape") for text in texts.flat], object).reshape(
        texts.shape
    )
