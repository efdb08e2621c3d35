"""Buffers that are used by steps which may run at the same time."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.memory.buffers import Buffer
from partitioner.memory.timeline import Ints, distinct, range_pairs


@dataclass(frozen=True, slots=True)
class Releases:
    """When each buffer's bytes may be written again, as seen from each chain of steps.

    A *chain* is a run of steps that each wait for the one before, as those of one device do.
    """

    writers: Ints
    chains: Ints
    """The chain of each buffer's writer."""
    free_from: Ints
    """By buffer and chain: the first step of the chain that waits for all the buffer's readers."""

    @classmethod
    def of(
        cls,
        writers: Sequence[int],
        readers: Sequence[Sequence[int]],
        waits: Sequence[Sequence[int]],
    ) -> Releases:
        """`waits[step]` lists the earlier steps that must end before it starts."""
        chain_of = _fewest_chains(waits)
        never = [len(waits)] * (max(chain_of) + 1)
        followers = [never] * len(waits)
        for step in reversed(range(len(waits))):
            reached = followers[step].copy()
            reached[chain_of[step]] = step
            for earlier in waits[step]:
                followers[earlier] = list(map(min, followers[earlier], reached))
        starts = np.cumsum([0, *map(len, readers)])[:-1]
        by_reader = np.array(followers)[[step for steps in readers for step in steps]]
        written = np.array(writers, np.int64)
        return cls(written, np.array(chain_of)[written], np.maximum.reduceat(by_reader, starts))

    def conflicts(self, most_tested: int) -> tuple[Ints, Ints] | None:
        """Exactly the pairs that conflict, each once; None if too many would need testing."""
        order = np.argsort(self.writers, kind="stable")
        following = np.arange(1, len(order) + 1)
        beyond = self.writers[order].searchsorted(self._stretched_ends()[order])
        if (beyond - following).sum() > most_tested:
            return None
        first, second = (order[each] for each in range_pairs(following, beyond))
        conflicting = self.free_from[first, self.chains[second]] > self.writers[second]
        return first[conflicting], second[conflicting]

    def on_one_timeline(self, sizes: Sequence[int]) -> list[Buffer]:
        """Lifetimes stretched over every later buffer that conflicts. Tight if chains keep step."""
        return list(map(Buffer, self.writers.tolist(), self._stretched_ends().tolist(), sizes))

    def _stretched_ends(self) -> Ints:
        ends = self.writers + 1
        for chain in distinct(self.chains):
            written = np.append(-1, np.sort(self.writers[self.chains == chain]))
            last_conflict = written[written.searchsorted(self.free_from[:, chain]) - 1]
            ends = np.maximum(ends, last_conflict + 1)
        return ends

    def by_chain(self, sizes: Sequence[int]) -> list[dict[int, Buffer]]:
        """Exact lifetimes among the buffers of each chain, by index. Tight if chains run apart."""
        groups: dict[int, dict[int, Buffer]] = {}
        own_release = self.free_from[np.arange(len(sizes)), self.chains].tolist()
        buffers = map(Buffer, self.writers.tolist(), own_release, sizes)
        for index, (chain, buffer) in enumerate(zip(self.chains.tolist(), buffers, strict=True)):
            groups.setdefault(chain, {})[index] = buffer
        return list(groups.values())


def _fewest_chains(waits: Sequence[Sequence[int]]) -> list[int]:
    """Number each step's chain. A maximum matching of steps to waits leaves the fewest chains."""
    successor: dict[int, int] = {}
    predecessor: dict[int, int] = {}
    for step in range(len(waits)):
        # Breadth first, because the path that frees a wait is nearly always short.
        wanted_by: dict[int, int] = {}
        queue, free = deque([step]), None
        while queue and free is None:
            asker = queue.popleft()
            for earlier in sorted(waits[asker], reverse=True):
                if earlier not in wanted_by:
                    wanted_by[earlier] = asker
                    if earlier not in successor:
                        free = earlier
                        break
                    queue.append(successor[earlier])
        while free is not None:
            taker = wanted_by[free]
            given_up = predecessor.get(taker)
            successor[free], predecessor[taker] = taker, free
            free = given_up
    chain_of: list[int] = []
    count = 0
    for step in range(len(waits)):
        chain_of.append(chain_of[predecessor[step]] if step in predecessor else count)
        count += step not in predecessor
    return chain_of
