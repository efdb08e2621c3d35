"""Simulated annealing of the period, over interval mappings. A device may get many intervals.

A move is an ejection chain. It transfers an interval, or part of one, to another device. That
usually overloads the receiver, so a few more transfers may follow, each of about the excess.
"""

from __future__ import annotations

import itertools
import math
import random
from bisect import bisect_left, bisect_right

import numpy as np

from partitioner.planning.search.overlap.intervals import IntervalMapping, IntervalTable

# Cuts, devices, and the load of each device.
_State = tuple[list[int], list[int], list[float]]

_STAGES = 20
_LONGEST_EJECTION_CHAIN = 4
# How far a cut may slide to where fewer bytes are live.
_REACHES = (0, 1, 2, 4, 8)
# From the first stage to the last, the norm sharpens and the temperature falls.
_FIRST_POWER, _LAST_POWER = 12, 60
_COOLING = 0.03


def anneal(
    table: IntervalTable,
    mapping: IntervalMapping,
    moves: int,
    initial_temperature: float,
    rng: random.Random,
) -> IntervalMapping:
    """The best mapping seen. Temperature is the share of the period that a move may well lose."""
    neighbourhood, limits = _Neighbourhood(table, rng), _LimitExcess(table)
    state = neighbourhood.state_of(mapping)
    if not 0 < max(state[2]) < math.inf:
        return mapping
    excess = limits.excess(state)
    best, record = mapping, (excess, max(state[2]), len(mapping.devices))
    for stage in range(_STAGES):
        done = stage / (_STAGES - 1)
        # A norm of the loads rewards relief that the maximum alone would not yet show.
        power = _FIRST_POWER * (_LAST_POWER / _FIRST_POWER) ** done
        temperature = initial_temperature * _COOLING**done
        # Summed afresh, so that rounding does not build up.
        state = neighbourhood.state_of(IntervalMapping(*state[:2]))
        norm = _norm(state[2], power)
        for _ in range(moves // _STAGES):
            # The Metropolis rule, drawn beforehand as a threshold.
            allowed = norm * (1 - temperature * math.log(1 - rng.random()))
            if moved := _ejection_chain(neighbourhood, limits, state, excess, power, allowed):
                state, norm, excess = moved
                cuts, devices, loads = state
                if (rank := (excess, max(loads), len(devices))) < record:
                    best, record = IntervalMapping(cuts, devices), rank
    return best


def _ejection_chain(
    neighbourhood: _Neighbourhood,
    limits: _LimitExcess,
    state: _State,
    excess: float,
    power: float,
    allowed: float,
) -> tuple[_State, float, float] | None:
    """The first state that is nearer the limits, or as near and within the allowed norm.

    With its norm and excess.
    """
    period, giver = max(state[2]), -1
    for _ in range(_LONGEST_EJECTION_CHAIN):
        if (trial := neighbourhood.transfer(state, giver, period)) is None:
            break
        state, loads = trial, trial[2]
        top = max(loads)
        # The cheap tests come first: a norm is at least the top load.
        norm = _norm(loads, power) if top <= allowed or excess else math.inf
        if norm <= allowed or excess:
            over = limits.excess(state)
            if over < excess or (over == excess and norm <= allowed):
                return state, norm, over
        giver = loads.index(top)
    return None


def _norm(loads: list[float], power: float) -> float:
    top = max(loads)
    if top <= 0:
        return 0.0
    total: float = sum([(load / top) ** power for load in loads if load > 0])
    return top * math.pow(total, 1 / power)


class _Neighbourhood:
    def __init__(self, table: IntervalTable, rng: random.Random) -> None:
        self._random, self._pieces = rng.random, table.pieces
        self._count = len(table.times)
        # Indexing a memoryview gives plain floats, several times faster than an array's.
        self._times = [np.ascontiguousarray(table.times[d]).data for d in range(self._count)]
        compute = np.zeros((table.pieces + 1, self._count))
        time = table.tables.time
        np.add.at(compute, np.array(table.piece_of) + 1, np.where(np.isinf(time), 0, time))
        self._elapsed: list[list[float]] = compute.cumsum(axis=0).T.tolist()
        live, last = table.live_bytes, table.pieces
        self._slides = [
            [
                min(range(max(0, cut - reach), min(last, cut + reach) + 1),
                    key=lambda other: (live[other], abs(other - cut)))
                for cut in range(last + 1)
            ]
            for reach in _REACHES
        ]  # fmt: skip

    def state_of(self, mapping: IntervalMapping) -> _State:
        loads = [0.0] * self._count
        for device, span in zip(mapping.devices, itertools.pairwise(mapping.cuts), strict=True):
            loads[device] += self._times[device][span]
        return mapping.cuts, mapping.devices, loads

    def transfer(self, state: _State, giver: int, period: float) -> _State | None:
        """Move some of `giver`'s excess over `period`; or anything, if `giver` is negative."""
        cuts, devices, loads = state
        draw = self._random
        interval = int(draw() * len(devices))
        if giver < 0:
            giver = devices[interval]
            amount = loads[giver] * draw() ** 3
        elif giver in devices:
            interval = devices.index(giver, interval if giver in devices[interval:] else 0)
            amount = (loads[giver] - period) * (0.8 + draw()) + period * 0.05 * draw() ** 3
        else:
            return None
        begin, end = cuts[interval], cuts[interval + 1]
        elapsed = self._elapsed[giver]
        slide = self._slides[int(draw() * len(_REACHES))]
        # The interval's tail, its head, some of its middle, or all of it.
        shape = draw()
        neighbour = interval + 1 if shape < 0.35 or shape > 0.9 else interval - 1
        if shape < 0.35:
            cut = slide[max(0, bisect_right(elapsed, elapsed[end] - amount) - 1)]
            begin = max(begin, min(cut, end - 1))
        elif shape < 0.85:
            if shape > 0.7:
                begin = max(begin, min(slide[begin + int(draw() * (end - begin))], end - 1))
                neighbour = -1
            cut = slide[min(self._pieces, bisect_left(elapsed, elapsed[begin] + amount))]
            end = min(end, max(cut, begin + 1))
        # To the interval next to it, to the idlest device, or to any.
        choice = draw()
        if choice < 0.5 and 0 <= neighbour < len(devices):
            taker = devices[neighbour]
        elif choice < 0.8:
            taker = loads.index(min(loads))
        else:
            taker = int(draw() * self._count)
        if taker == giver:
            taker = (giver + 1 + int(draw() * (self._count - 1))) % self._count
        return self._give(state, interval, begin, end, taker)

    def _give(
        self, state: _State, interval: int, begin: int, end: int, taker: int
    ) -> _State | None:
        cuts, devices, loads = state
        giver, low, high = devices[interval], cuts[interval], cuts[interval + 1]
        giving, taking = self._times[giver], self._times[taker]
        # The intervals from `first` up to `until` are replaced. The taker's next to them merge.
        first, until = interval, interval + 1
        new_cuts, new_devices = [], []
        given, taken = -giving[low, high], 0.0
        if begin > low:
            given += giving[low, begin]
            new_cuts, new_devices = [low], [giver]
        elif interval and devices[interval - 1] == taker:
            first, begin = interval - 1, cuts[interval - 1]
            taken -= taking[begin, low]
        new_cuts.append(begin)
        new_devices.append(taker)
        if end < high:
            given += giving[end, high]
            new_cuts.append(end)
            new_devices.append(giver)
        elif until < len(devices) and devices[until] == taker:
            until, end = until + 1, cuts[until + 1]
            taken -= taking[high, end]
        taken += taking[begin, end]
        if given + taken == math.inf:
            return None
        loads = loads.copy()
        loads[giver] += given
        loads[taker] += taken
        return (
            cuts[:first] + new_cuts + cuts[until:],
            devices[:first] + new_devices + devices[until:],
            loads,
        )


class _LimitExcess:
    def __init__(self, table: IntervalTable) -> None:
        tables = table.tables
        self._memory = [(d, m) for d, m in enumerate(tables.memory.tolist()) if m < math.inf]
        self._steps = [(d, m) for d, m in enumerate(tables.max_steps.tolist()) if m < math.inf]
        own = [0] * (table.pieces + 1)
        # Bytes by the set of pieces that read them, for the weights that several pieces read.
        self._shared: dict[int, int] = {}
        sizes = tables.problem.weight_bytes if self._memory else ()
        for size, readers in zip(sizes, tables.weight_readers, strict=False):
            pieces = sum({1 << table.piece_of[unit] for unit in readers})
            if pieces.bit_count() > 1:
                self._shared[pieces] = self._shared.get(pieces, 0) + size
            elif pieces:
                own[pieces.bit_length()] += size
        self._own = list(itertools.accumulate(own))
        self._all_shared = sum(self._shared.values())

    def excess(self, state: _State) -> float:
        """By what shares of their limits the devices are over, summed."""
        cuts, devices, _ = state
        excess = 0.0
        for device, most in self._steps:
            excess += max(0, devices.count(device) - most) / (most + 1)
        if not self._memory:
            return excess
        held, covered = [0] * len(state[2]), [0] * len(state[2])
        for device, begin, end in zip(devices, cuts, cuts[1:], strict=False):
            held[device] += self._own[end] - self._own[begin]
            covered[device] |= (1 << end) - (1 << begin)
        for device, most in self._memory:
            if held[device] + self._all_shared > most:
                shared = sum(size for by, size in self._shared.items() if by & covered[device])
                excess += max(0, held[device] + shared - most) / (most + 1)
        return excess
