"""Buffers with lifetimes in, offsets out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .buffers import Buffer, Layout


def allocate(
    buffers: Sequence[Buffer], *, alignment: int = 1, capacity: int | None = None, effort: float = 1
) -> Layout:
    """Give each buffer the lowest free offset, largest first."""
    lower = np.array([buffer.lower for buffer in buffers], np.int64)
    upper = np.array([buffer.upper for buffer in buffers], np.int64)
    sizes = np.array([-(-buffer.size // alignment) * alignment for buffer in buffers], np.int64)
    offsets = np.zeros_like(sizes)
    placed = np.zeros(len(buffers), bool)
    for index in np.argsort(-sizes, kind="stable"):
        rivals = np.flatnonzero(placed & (lower < upper[index]) & (upper > lower[index]))
        for rival in rivals[np.argsort(offsets[rivals])]:
            if offsets[index] + sizes[index] <= offsets[rival]:
                break
            offsets[index] = max(offsets[index], offsets[rival] + sizes[rival])
        placed[index] = True
    changes = np.concatenate([-sizes, sizes])[np.argsort(np.r_[upper, lower], kind="stable")]
    return Layout(
        tuple(offsets.tolist()),
        int((offsets + sizes).max(initial=0)),
        int(changes.cumsum().max(initial=0)),
        int(sizes.sum()),
    )
