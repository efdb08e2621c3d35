"""A step on a device that needs static shapes, at one listed size."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from partitioner.driver import Run, Value
from partitioner.formats import ModelLimits
from partitioner.graph import Graph, Operand
from partitioner.graph.dtypes import Array, numpy_dtype
from partitioner.planning.listed_sizes import Size, step_at
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.devices.ledger import OwnCopy
from partitioner.runtime.run_settings import RunSettings
from partitioner.runtime.target import Target


class SizedTarget(Target):
    """It is called like the step whose sizes are free. The device sees only what does not fold."""

    def __init__(
        self,
        source: StepSource,
        settings: RunSettings,
        check: Callable[[], None] | None,
        size: Size,
        folded: Collection[str],
        limits: ModelLimits,
    ) -> None:
        free, known = source.sub_model, size.known
        self._ahead = {
            position: _value_ahead(known[name])
            for position, name in enumerate(free.outputs)
            if known[name].constant or free.producers[name].name in folded
        }
        self._computed = [at for at in range(len(free.outputs)) if at not in self._ahead]
        computing = replace(free, outputs=tuple(free.outputs[at] for at in self._computed))
        sized = _without_unread_inputs(step_at(computing, known, limits))
        self._read = [free.inputs.index(name) for name in sized.inputs]
        # Each size has its own copy of the weights.
        super().__init__(
            replace(source, sub_model=sized, owner=OwnCopy(source.owner, size)), settings, check
        )

    def prepare_ahead(self) -> None:
        if self._computed:
            self.prepare()

    def bind(self) -> Run:
        run = super().bind() if self._computed else None

        def at_size(inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
            results = {at: values.copy() for at, values in self._ahead.items()}
            if run:
                made = run(
                    [inputs[at] for at in self._read], [outputs[at] for at in self._computed]
                )
                results.update(zip(self._computed, made, strict=True))
            return [results[at] for at in range(len(outputs))]

        return at_size

    def reload(self) -> None:
        if self._computed:
            super().reload()


def _value_ahead(operand: Operand) -> Array:
    """An operation is also folded away if only the shape of its result is ever read."""
    if operand.data:
        return operand.data.array()
    return np.zeros(operand.estimated_shape, numpy_dtype(str(operand.dtype)))


def _without_unread_inputs(graph: Graph) -> Graph:
    read = [name for name in graph.inputs if name in graph.consumers]
    return graph.part(graph.by_name, read, graph.outputs)
