"""Branch and bound over the fixed divisions of the devices' memory among the models.

It prices each model by its own search, so it also sees what the joined problem cannot: nested
plans, each model's own limits, and launches at different weights.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from partitioner.plan.options import PlanOptions
from partitioner.planning.problem import DeviceTerms
from partitioner.planning.search.incumbent import as_good_as
from partitioner.planning.together.candidates import Candidates
from partitioner.planning.together.members import Candidate, joint_cost, overfull


class Share(NamedTuple):
    """The range in which the bytes of one model's constants on one device are taken to lie."""

    least: int = 0
    most: float = math.inf


# By model and device.
Shares = Mapping[tuple[int, int], Share]


def search_divisions(candidates: Candidates, options: PlanOptions, trials: int) -> None:
    """Best first. A node plans each model in all the room that the others' least shares leave."""
    serial = itertools.count()
    nodes: list[tuple[float, int, Shares, list[Candidate]]] = [(0.0, -1, {}, candidates.alone)]
    while nodes and trials > 0:
        _, _, shares, inherited = heapq.heappop(nodes)
        chosen = []
        for model, before in enumerate(inherited):
            room = _room(candidates, shares, model)
            if _fits(before, room):
                chosen.append(before)
            elif found := candidates.within(model, room, options):
                trials -= 1
                chosen.append(found)
            else:
                trials -= 1
                break
        else:
            candidates.offer(chosen)
            cost = joint_cost(chosen)
            # Under `throughput` less room may well balance the devices better.
            if options.objective == "throughput" or not as_good_as(candidates.cost, cost):
                for half in _halves(shares, chosen):
                    heapq.heappush(nodes, (cost, next(serial), half, chosen))


def _halves(shares: Shares, chosen: list[Candidate]) -> list[Shares]:
    """The model that is furthest above its least share takes less, or the others make way."""
    for device, excess in overfull(chosen):
        used = [candidate.held[device].constant_bytes for candidate in chosen]
        above = [size - shares.get((m, device), Share()).least for m, size in enumerate(used)]
        model = above.index(max(above))
        if above[model] > 0:
            least, most = shares.get((model, device), Share())
            cut = used[model] - min(excess, above[model]) // 2
            halves = Share(least, cut - 1), Share(cut, most)
            return [{**shares, (model, device): half} for half in halves]
    return []


def _room(candidates: Candidates, shares: Shares, model: int) -> list[DeviceTerms]:
    room = []
    for device, terms in enumerate(candidates.members[model].alone.scope.problem.devices):
        others = sum(s.least for (m, d), s in shares.items() if d == device and m != model)
        left, most = terms.beside(others, 0, 0), shares.get((model, device), Share()).most
        if most < (math.inf if left.memory_bytes is None else left.memory_bytes):
            left = replace(left, memory_bytes=int(most))
        room.append(left)
    return room


def _fits(candidate: Candidate, room: list[DeviceTerms]) -> bool:
    whole = candidate.solution.scope.problem.devices
    for held, left, own in zip(candidate.held, room, whole, strict=True):
        taken = left.taken_bytes - own.taken_bytes
        if held.excess(left.memory_bytes, left.capacity_bytes and left.capacity_bytes - taken):
            return False
    return True
