"""Joins several items' inputs along the model's batch dimension, and parts the outputs again."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from partitioner.driver import Value
from partitioner.errors import InvalidInput
from partitioner.formats import specialise
from partitioner.graph import Graph, Operand, format_shape
from partitioner.runtime.arguments import Request, checked_input

# A batch size that a model's other dimensions are unlikely to have.
_TELLING_SIZE = 13


@dataclass(frozen=True)
class BatchItem:
    """One item's inputs, checked."""

    inputs: dict[str, Value]
    # Its extent along the batch dimension.
    rows: int = 1
    # Equal for items that can share a batch.
    kind: Hashable = None


def batch_axes(model: Graph) -> dict[str, int]:
    """For each input that has the batch dimension, its axis. That of the leading input is first."""
    # An input with a default is a weight or a setting.
    given = (model.operands[name] for name in model.inputs if name not in model.defaults)
    tensors = [operand for operand in given if operand.shape]
    # Vectors are often settings, so any input of higher rank leads instead.
    leading = next((o for o in tensors if len(o.shape or ()) > 1), tensors[0] if tensors else None)
    if leading is None or not leading.shape:
        return {}
    axes, batch = {leading.name: 0}, leading.shape[0]
    for operand in tensors:
        shape = operand.shape or ()
        candidates = [axis for axis, dim in enumerate(shape) if dim == batch]
        if not isinstance(batch, int):
            candidates += [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
        if candidates:
            axes.setdefault(operand.name, candidates[0])
    return axes


class Stacker:
    """Inputs without the batch dimension are shared, so items that differ in one go apart."""

    def __init__(self, model: Graph, size: int) -> None:
        if size < 1:
            raise InvalidInput(f"the batch size must be 1 or more: {size}")
        self._model, self.size, self._axes = model, size, batch_axes(model)
        for operand in map(model.operands.__getitem__, model.inputs + model.outputs):
            if operand.kind != "tensor":
                raise InvalidInput(f"cannot run in batches: {operand.name!r} is not a tensor")
        if not self._axes:
            raise InvalidInput("cannot run in batches: no input has a dimension to join them along")
        leading = model.operands[next(iter(self._axes))]
        self._batch_dim = (leading.shape or (None,))[0]
        self.fixed = isinstance(self._batch_dim, int)
        if self.fixed and self._batch_dim != size:
            raise InvalidInput(
                f"cannot run in batches of {size}: {leading.name!r} is "
                f"{format_shape(leading.shape)}, so the batch is fixed at {self._batch_dim}"
            )
        # What one item may be: the model's inputs with any number of rows.
        loose = {name: _resized(model.operands[name], axis) for name, axis in self._axes.items()}
        self._item_model = replace(model, operands={**model.operands, **loose})
        self._output_axes: dict[str, int] | None = None
        self._lock = threading.Lock()

    def entry(self, given: Mapping[str, Value]) -> BatchItem:
        """An item may come with the batch dimension or without."""
        if isinstance(given, Mapping):
            given = {name: self._with_batch_axis(name, value) for name, value in given.items()}
        inputs = Request(self._item_model, given).inputs
        rows = {name: inputs[name].shape[axis] for name, axis in self._axes.items()}
        count = next(iter(rows.values()))
        if set(rows.values()) != {count} or not count:
            raise InvalidInput(f"its inputs must agree on a batch size of 1 or more: {rows}")
        if self.fixed and count > self.size:
            raise InvalidInput(f"it holds {count} rows, and the model's batch is {self.size}")
        kind = tuple(
            _without(value.shape, self._axes[name])
            if name in self._axes
            else (value.shape, repr(value.tolist()) if value.dtype == object else value.tobytes())
            for name, value in inputs.items()
        )
        return BatchItem(inputs, count, kind)

    def load(self, entries: Sequence[BatchItem]) -> int:
        """How much of a batch they fill."""
        return sum(entry.rows for entry in entries) if self.fixed else len(entries)

    def join(self, entries: Sequence[BatchItem]) -> dict[str, Value]:
        """A fixed batch is filled up with the last row, which is sure to be a valid input."""
        missing = self.size - self.load(entries) if self.fixed else 0
        joined = dict(entries[0].inputs)
        for name, axis in self._axes.items():
            parts = [entry.inputs[name] for entry in entries]
            joined[name] = np.concatenate([*parts, parts[-1].take([-1] * missing, axis)], axis)
        return joined

    def split(
        self, outputs: Mapping[str, Value], entries: Sequence[BatchItem]
    ) -> list[dict[str, Value]]:
        """Each item's outputs, which keep the batch dimension."""
        ends = np.cumsum([entry.rows for entry in entries])
        total = self.size if self.fixed else ends[-1]
        if len(entries) == 1 and ends[-1] == total:
            return [dict(outputs)]
        parts = {}
        for name, axis in self.output_axes(entries[0]).items():
            value = outputs[name]
            if value.shape[axis : axis + 1] != (total,):
                raise InvalidInput(
                    f"output {name!r} is {format_shape(value.shape)}, which does not hold the "
                    f"batch of {total}"
                )
            parts[name] = np.split(value, ends, axis)
        return [{name: parts[name][i].copy() for name in parts} for i in range(len(entries))]

    def output_axes(self, example: BatchItem) -> dict[str, int]:
        """From shape inference, or else the dimensions' names. One run's sizes could be chance."""
        with self._lock:
            if self._output_axes is None:
                self._output_axes = self._infer_output_axes(example)
            return self._output_axes

    def _infer_output_axes(self, example: BatchItem) -> dict[str, int]:
        size = self.size if self.fixed else _TELLING_SIZE
        shapes = {name: list(value.shape) for name, value in example.inputs.items()}
        for name, axis in self._axes.items():
            shapes[name][axis] = size
        try:
            graph, axes = specialise(self._model, shapes), {}
        except InvalidInput as cause:
            raise InvalidInput(f"cannot run in batches of any size: {cause}") from cause
        for name in self._model.outputs:
            inferred, declared = graph.operands[name].shape or (), self._model.operands[name].shape
            named = [
                axis
                for axis, dim in enumerate(declared or ())
                if isinstance(dim, str) and dim == self._batch_dim
            ]
            sized = [axis for axis, dim in enumerate(inferred) if dim == size]
            if not (named or sized):
                raise InvalidInput(
                    f"cannot run in batches: output {name!r} has no batch dimension to part it by"
                )
            axes[name] = (named or sized)[0]
        return axes

    def _with_batch_axis(self, name: str, value: Value) -> Value:
        if name not in self._axes:
            return value
        operand = self._model.operands[name]
        array = checked_input(operand, value)
        lacks_it = array.ndim == len(operand.shape or ()) - 1
        return np.expand_dims(array, self._axes[name]) if lacks_it else array


def _resized(operand: Operand, axis: int) -> Operand:
    shape = operand.shape or ()
    return replace(operand, shape=(*shape[:axis], None, *shape[axis + 1 :]))


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
