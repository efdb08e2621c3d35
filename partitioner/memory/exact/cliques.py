"""A packing problem as the search sees it: sets of buffers that must all lie apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partitioner.memory.timeline import Ints, Mask, Timeline, range_pairs


@dataclass(frozen=True)
class Cliques:
    """Every buffer is in at least one clique. On a timeline, the cliques are its sections."""

    sizes: Ints
    members: Ints
    """The buffers of the first clique, then those of the second, and so on."""
    owners: Ints
    """The clique of each entry of `members`, ascending."""
    neighbours: Callable[[int], Mask]
    """Which buffers conflict with the given one, itself included."""
    timeline: Timeline | None = None

    @classmethod
    def of(cls, timeline: Timeline) -> Cliques:
        members, owners = range_pairs(timeline.lower, timeline.upper)
        order = np.argsort(owners, kind="stable")

        def neighbours(buffer: int) -> Mask:
            result: Mask = (timeline.lower < timeline.upper[buffer]) & (
                timeline.upper > timeline.lower[buffer]
            )
            return result

        return cls(timeline.sizes, members[order], owners[order], neighbours, timeline)

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @cached_property
    def by_clique(self) -> list[Ints]:
        return np.split(self.members, self.starts[1:])

    @cached_property
    def by_buffer(self) -> list[Ints]:
        order = np.argsort(self.members, kind="stable")
        return np.split(self.owners[order], self.spans.cumsum()[:-1])

    @cached_property
    def spans(self) -> Ints:
        return np.bincount(self.members)

    @cached_property
    def load(self) -> Ints:
        return np.add.reduceat(self.sizes[self.members], self.starts)

    @cached_property
    def pressure(self) -> Ints:
        """For each buffer, the highest load among its cliques."""
        result = np.zeros_like(self.sizes)
        np.maximum.at(result, self.members, self.load[self.owners])
        return result
