"""Runs an ONNX Runtime session directly on the caller's memory."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime
from onnxruntime.capi.onnxruntime_inference_collection import OrtValue

from partitioner.driver import Run, Value
from partitioner.errors import DeviceFailed, HetplanError, InvalidInput, OutOfMemory
from partitioner.formats.bit_packing import from_bytes, to_bytes
from partitioner.formats.onnx.passes.evaluation import runtime_message
from partitioner.formats.onnx.type_protos import DTYPES, ELEMENT_TYPES
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array, dtype_of, fills_whole_bytes

_CPU = runtime.OrtDevice(runtime.OrtDevice.cpu(), runtime.OrtDevice.default_memory(), 0)
_UNCOPIED_FROM_BYTES = 64 << 10
_FLOATS = (ELEMENT_TYPES["float32"], ELEMENT_TYPES["float16"])


class OrtView(NamedTuple):
    """An OrtValue, and the array whose memory it points into."""

    value: Any
    owner: Array


def to_ort_value(array: Array) -> OrtView:
    code = ELEMENT_TYPES[dtype_of(array)]
    stand_in = array.view(f"u{array.itemsize}") if array.dtype.isbuiltin != 1 else array
    return OrtView(OrtValue.ortvalue_from_numpy_with_onnx_type(stand_in, code), array)


class OrtPrepared:
    def __init__(
        self, session: Any, sub_model: Graph, shared: Mapping[str, Array] | None = None
    ) -> None:
        """`shared` holds the weights that the session takes as further inputs."""
        self.session = session
        self.shared = {name: to_ort_value(array) for name, array in (shared or {}).items()}
        self.inputs, self.outputs = sub_model.inputs, sub_model.outputs
        boundary = [sub_model.operands[name] for name in self.inputs + self.outputs]
        self._bindable = all(
            o.kind == "tensor" and o.dtype not in (None, "string") for o in boundary
        )
        self.dtypes = {operand.name: str(operand.dtype) for operand in boundary}

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        return self.bind()(inputs, outputs)

    def bind(self) -> Run:
        return _IoBinding(self).run if self._bindable else self._run_unbound

    def close(self) -> None:
        self.session, self.shared = None, {}

    def _run_unbound(
        self, inputs: Sequence[Value], outputs: Sequence[Array | None]
    ) -> Sequence[Value]:
        """Strings, sequences, maps and optionals cannot be bound by address."""
        feeds = {
            name: to_ort_value(value).value if _is_extension_dtype(value) else value
            for name, value in zip(self.inputs, inputs, strict=True)
        }
        feeds |= {name: view.value for name, view in self.shared.items()}
        try:
            results = self.session.run(list(self.outputs), feeds)
        except Exception as error:
            raise _translated(error) from error
        return [
            # The runtime may hand back the very memory that it was given.
            _detached(result) if target is None else copied_into(target, result)
            for result, target in zip(results, outputs, strict=True)
        ]


def _nothing() -> None:
    return None


class _IoBinding:
    """Binding costs more than a small step takes to run, so what is bound stays bound."""

    def __init__(self, prepared: OrtPrepared) -> None:
        self._prepared = prepared
        # Beneath the Python wrappers, whose checks on every call would double a small step's cost.
        self._session = prepared.session._sess
        self._binding = runtime.SessionIOBinding(self._session)
        for name, view in prepared.shared.items():
            self._binding.bind_ortvalue_input(name, view.value._ortvalue)
        self._codes = {name: ELEMENT_TYPES[dtype] for name, dtype in prepared.dtypes.items()}
        self._packed = {n for n, dtype in prepared.dtypes.items() if not fills_whole_bytes(dtype)}
        # Weak, so that an idle pool does not keep a caller's arrays alive.
        self._inputs: list[Callable[[], object]] = [_nothing] * len(prepared.inputs)
        self._outputs: list[Callable[[], object]] = [_nothing] * len(prepared.outputs)
        # A pool passes the same tuples at each run, which spares looking into them.
        self._fixed_inputs: Sequence[Value] | None = None
        self._fixed_outputs: Sequence[Value] | None = None

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        try:
            held, all_bound = [], True
            if inputs is not self._fixed_inputs:
                self._fixed_inputs = None
                for position, bound in enumerate(self._inputs):
                    if bound() is not inputs[position]:
                        held.append(self._bind_input(position, inputs[position]))
                if isinstance(inputs, tuple) and _nothing not in self._inputs:
                    self._fixed_inputs = inputs
            if outputs is not self._fixed_outputs:
                self._fixed_outputs = None
                for position, bound in enumerate(self._outputs):
                    target = outputs[position]
                    if target is None or bound() is not target:
                        all_bound &= self._bind_output(position, target)
                if isinstance(outputs, tuple) and all_bound:
                    self._fixed_outputs = outputs
            self._session.run_with_iobinding(self._binding, None)
        except Exception as error:
            raise _translated(error) from error
        return outputs if all_bound else self._collect(outputs)

    def _bind_input(self, position: int, array: Array) -> Array:
        name = self._prepared.inputs[position]
        memory = array
        if name in self._packed:
            memory = np.frombuffer(to_bytes(array), np.uint8)
        elif not array.flags.c_contiguous:  # it would be misread, silently
            memory = array.copy()
        self._binding.bind_input(name, _CPU, self._codes[name], array.shape, memory.ctypes.data)
        self._inputs[position] = weakref.ref(array) if memory is array else _nothing
        return memory

    def _bind_output(self, position: int, target: Array | None) -> bool:
        name = self._prepared.outputs[position]
        if target is None or name in self._packed:
            self._binding.bind_output(name, _CPU)
            self._outputs[position] = _nothing
            return False
        self._binding.bind_output(name, _CPU, self._codes[name], target.shape, target.ctypes.data)
        self._outputs[position] = weakref.ref(target)
        return True

    def _collect(self, outputs: Sequence[Array | None]) -> list[Value]:
        results = list(outputs)
        produced = self._binding.get_outputs()
        for position, (name, target) in enumerate(
            zip(self._prepared.outputs, outputs, strict=True)
        ):
            if self._outputs[position] is _nothing:
                value = produced[position]
                results[position] = (
                    _taken(value) if target is None else copied_into(target, _view_of(value))
                )
                # Lets the runtime's own copy go.
                self._binding.bind_output(name, _CPU)
        return results


def _taken(value: Any) -> Array:
    """A large result stays where the runtime put it, which the array then keeps alive."""
    if value.tensor_size_in_bytes() >= _UNCOPIED_FROM_BYTES and value.element_type() in _FLOATS:
        uncopied: Array = value.numpy()
        return uncopied
    return _view_of(value).copy()


def _view_of(value: Any) -> Array:
    size = value.tensor_size_in_bytes()
    memory = (ctypes.c_char * size).from_address(value.data_ptr()) if size else b""
    return from_bytes(memoryview(memory), DTYPES[value.element_type()], tuple(value.shape()))


def _is_extension_dtype(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2


def _detached(value: Value) -> Value:
    if isinstance(value, list):
        return [_detached(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def copied_into(target: Array, result: Array) -> Array:
    if result.shape != target.shape:
        raise DeviceFailed(f"an output has the shape {result.shape}, not {target.shape}")
    np.copyto(target, result)
    return target


def _translated(error: Exception) -> HetplanError:
    message = runtime_message(error)
    if isinstance(error, MemoryError) or "Failed to allocate" in message or "bad_alloc" in message:
        return OutOfMemory(f"out of memory: {message}")
    if "Non-zero status code returned while running" in message:
        return InvalidInput(message.replace("Non-zero status code returned while running", "in"))
    return DeviceFailed(message)
