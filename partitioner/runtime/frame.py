"""One pool, and each step's binding to it. An execution has a frame to itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from partitioner.driver import Run
from partitioner.errors import OutOfMemory
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array
from partitioner.plan import Pool


class Call:
    """A step's arguments, where they all lie in the pool and so never change."""

    __slots__ = ("inputs", "outputs", "run")

    def __init__(self, inputs: tuple[Array, ...] | None, outputs: tuple[Array, ...] | None) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.run: Run | None = None


class Frame:
    def __init__(
        self,
        pool: Pool,
        graph: Graph,
        boundaries: Sequence[tuple[Sequence[str], Sequence[str]]],
        own: Mapping[str, Array] | None = None,
    ) -> None:
        """A frame that has one user's `own` inputs and outputs among its slots is that user's."""
        memory = _allocate(pool)
        # Slots of certain shape, which steps read and write in place.
        self.views: dict[str, Array] = dict(own or {})
        # The bytes set aside on a hint, which a value moves into if it turns out to fit.
        self.hinted: dict[str, Array] = {}
        for slot in pool.temporaries:
            span = memory[slot.offset : slot.offset + slot.size]
            # A slot has room for the largest size, and this graph may be at a smaller one.
            operand = graph.operands[slot.name]
            if operand.array_type is None or operand.estimated_bytes > slot.size:
                self.hinted[slot.name] = span
            else:
                shape, dtype = operand.array_type
                self.views[slot.name] = span[: operand.estimated_bytes].view(dtype).reshape(shape)
        self.calls = [Call(self._all_views(ins), self._all_views(outs)) for ins, outs in boundaries]
        # An abandoned step may still be using it, so it must serve no other execution.
        self.retired = bool(own)

    def _all_views(self, names: Sequence[str]) -> tuple[Array, ...] | None:
        if all(name in self.views for name in names):
            return tuple(self.views[name] for name in names)
        return None


def _allocate(pool: Pool) -> Array:
    try:
        memory = np.empty(pool.size + pool.alignment, np.uint8)
    except (MemoryError, ValueError) as cause:
        raise OutOfMemory(
            f"cannot allocate the pool of {pool.size:,} bytes; use smaller inputs, or plan with a "
            "pool limit"
        ) from cause
    return memory[-memory.ctypes.data % pool.alignment :]
