"""Checks what a caller passes to a run, and hands the outputs back in the form asked for."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np

from partitioner.driver import Value
from partitioner.errors import InvalidInput, suggest
from partitioner.formats import fits
from partitioner.graph import Graph, Operand, format_shape
from partitioner.graph.dtypes import Array, dtype_of, numpy_dtype, to_array
from partitioner.graph.ranges import Range
from partitioner.graph.rewriting import with_inputs

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class RunKeywords(TypedDict, total=False):
    # Only these outputs; steps that they do not need are skipped.
    outputs: Sequence[str] | None
    # Arrays to write outputs into, by name. One may be larger than needed.
    out: Mapping[str, Array] | None
    # The 4-D inputs and outputs that the caller holds as NHWC, or True for all of them.
    nhwc: Collection[str] | bool
    # Start from the variables' initial values, and leave the compiled model's own as they are.
    fresh_state: bool


class Request:
    def __init__(
        self,
        model: Graph,
        inputs: Mapping[str, Value],
        outputs: Sequence[str] | None = None,
        out: Mapping[str, Array] | None = None,
        nhwc: Collection[str] | bool = False,
        fresh_state: bool = False,
    ) -> None:
        self.fresh_state = fresh_state
        self._buffers, self._nhwc = out or {}, [nhwc] if isinstance(nhwc, str) else nhwc
        self.partial = outputs is not None
        self.outputs = (
            model.outputs if outputs is None else _names(outputs, model.outputs, "output")
        )
        if self._nhwc and self._nhwc is not True:
            _names(self._nhwc, model.inputs + model.outputs, "input or output")
        self.inputs = self._checked_inputs(model, inputs)
        if self._buffers:
            self._check_buffers()

    def own_inputs(self) -> None:
        """For a run that goes on after the call, when the caller may reuse its arrays."""
        self.inputs = copy.deepcopy(self.inputs)

    def direct_buffers(self, graph: Graph) -> dict[str, Array]:
        """The caller's buffers that steps can write straight into, in their outputs' shapes."""
        direct = {}
        for name in self._buffers:
            operand = graph.operands[name]
            if operand.static_shape is not None:
                view = self._view(name, str(operand.dtype), operand.static_shape)
                if operand.poolable and not self._is_nhwc(name, len(operand.static_shape)):
                    direct[name] = view
        return direct

    def deliver(self, output: Callable[[str], Value]) -> dict[str, Value]:
        results = {name: output(name) for name in self.outputs}
        if not (self._nhwc or self._buffers):
            return results
        for name, value in results.items():
            if self._is_nhwc(name, getattr(value, "ndim", 0)):
                value = value.transpose(_TO_NHWC)
                results[name] = value if name in self._buffers else np.ascontiguousarray(value)
            if name in self._buffers:
                if not isinstance(value, np.ndarray):
                    raise InvalidInput(f"output {name!r} is not a tensor, and takes no buffer")
                results[name] = self._view(name, dtype_of(value), value.shape)
                if not np.may_share_memory(value, results[name]):
                    np.copyto(results[name], value)
        return results

    def _checked_inputs(self, model: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
        if not isinstance(inputs, Mapping):
            raise InvalidInput(f"inputs go by name, in a dictionary: {', '.join(model.inputs)}")
        for name in inputs:
            if name in model.operands and model.operands[name].constant:
                remedy = (
                    "to feed it, give its shape when planning, as for any input"
                    if name in model.overridable
                    else "only an initializer that the model lists as an input too can be fed"
                )
                raise InvalidInput(f"{name!r} was planned as a constant; {remedy}")
        _names(inputs, model.inputs, "input")
        checked = {}
        for name in model.inputs:
            operand = model.operands[name]
            if name not in inputs and name in model.defaults:
                checked[name] = checked_input(operand, model.defaults[name].array())
                continue
            if name not in inputs and not operand.kind.startswith("optional"):
                raise InvalidInput(
                    f"input {name!r} ({operand.dtype} {format_shape(operand.shape)}) is missing"
                )
            value = checked_input(operand, inputs.get(name))
            if self._nhwc and self._is_nhwc(name, getattr(value, "ndim", 0)):
                value = np.ascontiguousarray(value.transpose(_TO_NCHW))
            checked[name] = _of_its_shape(operand, value)
        return checked

    def _is_nhwc(self, name: str, rank: int) -> bool:
        if isinstance(self._nhwc, bool):
            return self._nhwc and rank == 4
        if name in self._nhwc and rank != 4:
            raise InvalidInput(f"{name!r} is not a 4-D tensor, and so has no NHWC form")
        return name in self._nhwc

    def _check_buffers(self) -> None:
        _names(self._buffers, self.outputs, "output")
        for name, buffer in self._buffers.items():
            if not isinstance(buffer, np.ndarray) or not buffer.flags.carray:
                raise InvalidInput(
                    f"the buffer for {name!r} must be a writable, C-contiguous array"
                )
            for other, value in itertools.chain(self.inputs.items(), self._buffers.items()):
                shared = isinstance(value, np.ndarray) and np.may_share_memory(buffer, value)
                if shared and (other != name or value is not buffer):
                    raise InvalidInput(f"the buffer for {name!r} shares memory with {other!r}")

    def _view(self, name: str, dtype: str, shape: tuple[int, ...]) -> Array:
        buffer, count = self._buffers[name], math.prod(shape)
        if buffer.dtype != numpy_dtype(dtype):
            raise InvalidInput(f"the buffer for {name!r} must be {dtype}, not {buffer.dtype}")
        if buffer.size < count:
            raise InvalidInput(
                f"the buffer for {name!r} has {buffer.nbytes} bytes, and its shape "
                f"{format_shape(shape)} needs {count * buffer.itemsize} ({count} elements)"
            )
        return buffer if buffer.shape == shape else buffer.reshape(-1)[:count].reshape(shape)


def checked_inputs(model: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """As a run would take them, for a model that is not compiled yet."""
    return Request(with_inputs(model, inputs), inputs).inputs


def shaped_input(operand: Operand, value: Value) -> Value:
    return _of_its_shape(operand, checked_input(operand, value))


def _of_its_shape(operand: Operand, value: Value) -> Value:
    if operand.kind == "tensor" and not fits(operand.shape, value.shape):
        raise InvalidInput(
            f"input {operand.name!r} must have the shape {format_shape(operand.shape)}, "
            f"not {format_shape(value.shape)}"
        )
    return value


def check_ranges(graph: Graph, inputs: Mapping[str, Value]) -> None:
    """Support and memory were settled for these sizes alone. State may be empty to begin with."""
    for name, axes in graph.ranges.items():
        shape = inputs[name].shape
        for axis, varying in axes.items():
            if axis < len(shape) and shape[axis] in varying:
                continue
            is_state = any(link.input == name for link in graph.state)
            if not (is_state and isinstance(varying, Range) and shape[axis : axis + 1] == (0,)):
                raise InvalidInput(
                    f"{'the state' if is_state else 'input'} {name!r} is {format_shape(shape)}, "
                    f"and the plan is for {format_shape(graph.input_shapes[name])}; plan with "
                    "sizes that include it"
                )


def checked_input(operand: Operand, value: Value) -> Value:
    """An array must have the right dtype already; lists and numbers are converted to it."""
    if operand.kind.startswith("optional") and value is None:
        return None
    if operand.kind.endswith("sequence"):
        if not isinstance(value, list | tuple):
            raise InvalidInput(f"input {operand.name!r} is a sequence: give a list of arrays")
        return [item if isinstance(item, dict) else _tensor(operand, item) for item in value]
    if operand.kind == "map" and not isinstance(value, dict):
        raise InvalidInput(f"input {operand.name!r} is a map: give a dictionary")
    return value if operand.kind == "map" else _tensor(operand, value)


def _tensor(operand: Operand, value: Value) -> Array:
    dtype = str(operand.dtype)
    if not isinstance(value, np.ndarray | np.generic) or dtype == "string":
        try:
            return to_array(value, dtype)
        except ValueError as cause:
            raise InvalidInput(f"input {operand.name!r}: {cause}") from cause
    wanted = numpy_dtype(dtype)
    if value.dtype != wanted and value.dtype.newbyteorder() != wanted:
        raise InvalidInput(f"input {operand.name!r} must be {dtype}, not {value.dtype}")
    array = np.asarray(value, wanted, order="C")
    # Always a new object: what is bound to a pool is recognised by identity.
    return array.view() if array.flags.aligned else array.copy()


def _names(given: Collection[str], known: Sequence[str], what: str) -> Sequence[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise InvalidInput(f"the model has no {what} {name!r}{suggest(str(name), known)}")
    return names
