"""One tensor of a session's state, and the buffers that it lies in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from partitioner.driver import DeviceBuffer, Driver, Value, on_host
from partitioner.errors import InvalidInput, OutOfMemory
from partitioner.graph import Graph, Operand, StateLink, format_shape
from partitioner.graph.dtypes import Array, numpy_dtype
from partitioner.runtime.program import Program


class Carried:
    """A run reads `value` and writes elsewhere, unless in place. `commit` then makes that count."""

    def __init__(self, link: StateLink) -> None:
        self.input, self.output = link.input, link.output
        self.value: Value = None
        self.in_place = False
        self._spare: Value = None
        self._program: Program | None = None
        self._keeper: Driver | None = None
        self._array_type: tuple[tuple[int, ...], Any] | None = None

    def set(self, values: Array | None) -> None:
        self.value, self._spare, self._program = values, None, None

    def destination(self, program: Program) -> Value:
        """Where the new value is to be written, if its place can be known. Moves `value` first."""
        if program is not self._program:
            self._settle(program)
        new_buffer = getattr(self._keeper, "new_buffer", None)
        if new_buffer and not isinstance(self.value, DeviceBuffer):
            values, self.value = self.value, new_buffer()
            self.value.write(values)
        if self.in_place:
            return self.value
        if self._spare is None and new_buffer:
            self._spare = new_buffer()
        elif self._spare is None and self._array_type:
            self._spare = np.empty(*self._array_type)
        return self._spare

    def commit(self, new: Value) -> None:
        if new is not self.value:
            is_alike = isinstance(new, DeviceBuffer) or new.shape == self.value.shape
            self._spare = self.value if new is self._spare and is_alike else None
            self.value = new

    def _settle(self, program: Program) -> None:
        link = program.graph.resident.get(self.input)
        stage = next((s for s in program.stages if link and self.output in s.outputs), None)
        keeper = stage.target.driver if stage and not stage.bodies else None
        array_type = program.graph.operands[self.output].array_type if link else None
        if keeper is not self._keeper:
            self.value = on_host(self.value)
        if (keeper, array_type) != (self._keeper, self._array_type):
            self._spare = None
        self._program, self._keeper, self._array_type = program, keeper, array_type
        self.in_place = bool(link and link.in_place and getattr(keeper, "updates_in_place", False))


def initial_value(graph: Graph, link: StateLink, inputs: Mapping[str, Value]) -> Array:
    """Zeros. A dimension that grows starts empty, and one named in an input takes its size."""
    old = graph.operands[link.input]
    named = {
        dim: size
        for name, value in inputs.items()
        if graph.operands[name].kind == "tensor"
        for dim, size in zip(graph.operands[name].shape or (), value.shape, strict=False)
        if isinstance(dim, str)
    }
    sizes = [
        dim if isinstance(dim, int) else 0 if _grows(graph, link, axis) else named.get(str(dim))
        for axis, dim in enumerate(old.shape or ())
    ]
    if old.shape is None or None in sizes:
        raise InvalidInput(
            f"the state {old.name!r} is {format_shape(old.shape)}, so its first value is not "
            "known; plan with its shape, or give it as an input to the first run"
        )
    return _zeros(old, tuple(size or 0 for size in sizes))


def _grows(graph: Graph, link: StateLink, axis: int) -> bool:
    old, new = graph.operands[link.input], graph.operands[link.output]
    if "past" in str((old.shape or ())[axis]).lower():
        return True
    before, after = old.largest_shape, new.largest_shape
    # A guess that differs elsewhere too is a poor guess, and no sign of growth.
    differing = [
        at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]
    ]
    return len(before) == len(after) and differing == [axis] and after[axis] > before[axis]


def _zeros(operand: Operand, shape: tuple[int, ...]) -> Array:
    try:
        # Unlike `zeros`, this takes the pages now, so that memory does not creep up as it fills.
        return np.full(
            shape, "" if operand.dtype == "string" else 0, numpy_dtype(str(operand.dtype))
        )
    except (MemoryError, ValueError) as cause:
        raise OutOfMemory(
            f"cannot allocate the state {operand.name!r} of shape {format_shape(shape)}"
        ) from cause
