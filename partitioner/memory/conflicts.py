"""Packing buffers whose conflicts are given pair by pair, because no timeline orders them."""

from __future__ import annotations

import numpy as np

from partitioner.memory.budget import WorkBudget
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.greedy import lowest_gap
from partitioner.memory.portfolio import (
    Attempts,
    BestLayout,
    round_robin,
    search_at_goal,
    search_towards_goal,
)
from partitioner.memory.timeline import Ints, Mask, ranked

# There are up to as many cliques as buffers, so the search's tables grow with the square.
_MOST_SEARCHED_BUFFERS = 500


def pack_conflicting(
    sizes: Ints, first: Ints, second: Ints, lower_bound: int, budget: WorkBudget
) -> BestLayout:
    """The lowest layout found in which each `first[i]` lies apart from `second[i]`."""
    count = len(sizes)
    pairs = np.sort(np.concatenate([first * count + second, second * count + first]))
    neighbours = np.split(pairs % count, pairs.searchsorted(np.arange(1, count) * count))
    best = BestLayout.of(sizes, _first_fit(sizes, neighbours, ranked(sizes), budget), lower_bound)
    attempts = _attempts(neighbours, best, budget)
    while not best.done and not budget.spent:
        try:
            next(attempts)
        except StopIteration:
            break
    return best


def _attempts(neighbours: list[Ints], best: BestLayout, budget: WorkBudget) -> Attempts:
    sizes, degrees = best.sizes, np.array([len(each) for each in neighbours])
    for ranks in ranked(degrees, sizes), ranked(degrees * sizes.astype(float)):
        best.offer(_first_fit(sizes, neighbours, ranks, budget))
        yield
    if len(sizes) <= _MOST_SEARCHED_BUFFERS:
        conflicts = np.eye(len(sizes), dtype=bool)
        for buffer, others in enumerate(neighbours):
            conflicts[buffer, others] = True
        cliques = _heavy_cliques(sizes, conflicts)
        budget.spend(len(cliques.members))
        best.lower_bound = max(best.lower_bound, int(cliques.load.max()))
        yield
        searches = [search_at_goal, search_towards_goal]
        yield from round_robin([search(cliques, best, budget) for search in searches], budget)


def _first_fit(sizes: Ints, neighbours: list[Ints], ranks: Ints, budget: WorkBudget) -> Ints:
    budget.spend(15 * len(sizes) + sum(map(len, neighbours)) / 100)
    offsets, placed = np.zeros_like(sizes), np.zeros(len(sizes), bool)
    for buffer in np.argsort(-ranks):
        others = neighbours[buffer][placed[neighbours[buffer]]]
        bottoms = offsets[others]
        offsets[buffer] = lowest_gap(bottoms, bottoms + sizes[others], sizes[buffer])
        placed[buffer] = True
    return offsets


def _heavy_cliques(sizes: Ints, conflicts: Mask) -> Cliques:
    """Grow a maximal clique around each buffer, adding the largest buffers first."""
    by_size = np.argsort(sizes, kind="stable")
    rows = np.packbits(conflicts[np.ix_(by_size, by_size)], axis=1, bitorder="little")
    others = [int.from_bytes(row.tobytes(), "little") ^ (1 << n) for n, row in enumerate(rows)]
    found = set()
    for seed, options in enumerate(others):
        clique = [seed]
        while options:
            clique.append(options.bit_length() - 1)
            options &= others[clique[-1]]
        found.add(tuple(sorted(clique)))
    cliques = sorted(found)
    members = by_size[np.concatenate(cliques)]
    owners = np.repeat(np.arange(len(cliques)), [len(clique) for clique in cliques])
    return Cliques(sizes, members, owners, conflicts.__getitem__)
