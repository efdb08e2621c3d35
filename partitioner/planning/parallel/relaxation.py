"""Lower bounds, and the prices on time, memory and steps that come with them.

No path leaves a step and comes back to it, so every schedule cuts a path through the graph, the
spine, into stretches: one a step, each with all that lies between its ends. Those steps run one
after another, which bounds the makespan. For the period, any weighted mean of the devices' loads
is at most the largest. Both are shortest paths over the stretches, with limits charged at a price.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.planning.parallel.multipliers import best_multipliers
from partitioner.planning.parallel.spans import Spans
from partitioner.planning.parallel.tables import Floats, Tables

# A long spine is bounded in sections, each of about this many matrix entries.
_SECTION_ENTRIES = 600_000
_SECTION_PLACES = 400
_LONG_SECTION_PLACES = 150
_SAMPLED_SECTIONS = 4
_CLOSE_ENOUGH = 1e-4
_CAP_HALVINGS = 7
# Rounding must never lift a bound over the optimum.
_MARGIN = 1 - 1e-10
TIME, MEMORY, STEPS = range(3)


@dataclass(frozen=True, slots=True)
class Relaxed:
    bound: float
    # By TIME, MEMORY or STEPS, then device: what one more costs the objective.
    prices: Floats


def quick_bound(tables: Tables, makespan: bool) -> Relaxed:
    """From compute times and memory alone."""
    heaviest = float((tables.time + tables.launch).min(axis=1).max())
    if heaviest == math.inf:
        return Relaxed(math.inf, np.zeros((3, len(tables.launch))))
    dual = _Dual(tables, makespan=False)
    loose = [_Section(tables, None, makespan=False)]
    multipliers, value = dual.climb(loose, 1.0, math.inf, 12 * len(dual.rows))
    path = max(tables.tails) + float(tables.launch.min()) if makespan else 0.0
    return Relaxed(max(value * _MARGIN, heaviest, path * _MARGIN), dual.by_device(multipliers))


def spine_bound(
    tables: Tables, makespan: bool, lengths: list[float], known: float, rounds: int
) -> Relaxed:
    """The spine is the longest path by `lengths`. `known` is some valid schedule's cost."""
    spine = _Spine(tables, lengths, makespan)
    dual = _Dual(tables, makespan)
    count = spine.section_count
    if count > _SAMPLED_SECTIONS:
        picks = [(2 * k + 1) * count // (2 * _SAMPLED_SECTIONS) for k in range(_SAMPLED_SECTIONS)]
        sample = list(spine.sections(picks))
        scale = tables.problem.unit_count / sum(section.unit_count for section in sample)
        multipliers, _ = dual.climb(sample, scale, math.inf, rounds)
        value, _ = dual.evaluate(spine.sections(range(count)), 1.0, math.inf, multipliers)
        return Relaxed(min(value * _MARGIN, known), dual.by_device(multipliers))
    sections = list(spine.sections(range(count)))
    # No step of a schedule is longer than its period. So either the period is over a cap, or the
    # bound for steps within that cap holds.
    cap = known / _MARGIN
    multipliers, value = dual.climb(sections, 1.0, cap, rounds)
    low, high = min(value, cap), cap
    for _ in range(0 if makespan or cap == math.inf else _CAP_HALVINGS):
        if high - low > _CLOSE_ENOUGH * high:
            cap = (low + high) / 2
            value, _ = dual.evaluate(sections, 1.0, cap, multipliers)
            low, high = max(low, min(value, cap)), high if value >= cap else cap
    return Relaxed(min(low * _MARGIN, known), dual.by_device(multipliers))


class _Section:
    """Some units and their part of the spine. Units that no stretch holds run where cheapest."""

    def __init__(
        self,
        tables: Tables,
        spans: Spans | None,
        makespan: bool,
        open_ends: tuple[bool, bool] = (False, False),
    ) -> None:
        devices = [kind[0] for kind in tables.kinds]
        units = np.arange(len(tables.time)) if spans is None else spans.units
        time = tables.time[units][:, devices]
        self.unit_count = len(units)
        self._spans, self._open_start = spans, open_ends[0]
        self._barred = np.where(np.isinf(time), math.inf, 0.0)
        # Off the spine's steps, a unit adds to its device's load but not to the spine's length.
        self._time = np.where(np.isinf(time) | makespan, 0.0, time)
        self._bytes = tables.weight_share[units]
        if spans is not None:
            self._step_times = np.array(spans.step_times(devices, open_ends))
            self._step_bytes = spans.total(self._bytes) if np.isfinite(tables.memory).any() else 0

    def cheapest(self, prices: Floats, cap: float) -> Floats | None:
        """What the cheapest relaxed schedule uses, by resource and kind; None if there is none."""
        alone = self._time * prices[TIME] + self._bytes[:, None] * prices[MEMORY] + self._barred
        used = np.zeros_like(prices)
        loose = np.ones(self.unit_count, dtype=bool)
        if (spans := self._spans) is not None:
            stretches = self._stretches(spans, alone.min(axis=1), prices, cap)
            if stretches is None:
                return None
            for begin, end, kind in stretches:
                held = (spans.begins >= begin) & (spans.ends <= end)
                loose &= ~held
                used[TIME, kind] += self._step_times[kind, begin, end]
                used[MEMORY, kind] += self._bytes[held].sum()
                used[STEPS, kind] += begin > 0 or not self._open_start
        units = np.flatnonzero(loose)
        kinds = alone[units].argmin(axis=1)
        used[TIME] += np.bincount(kinds, self._time[units, kinds], prices.shape[1])
        used[MEMORY] += np.bincount(kinds, self._bytes[units], prices.shape[1])
        return used

    def _stretches(
        self, spans: Spans, alone: Floats, prices: Floats, cap: float
    ) -> list[tuple[int, int, int]] | None:
        # A price of zero must leave a refusal infinite.
        costs = self._step_times * np.maximum(prices[TIME], 1e-200)[:, None, None]
        if cap < math.inf:
            costs[self._step_times > cap] = math.inf
        for kind, (_, per_byte, per_step) in enumerate(prices.T):
            if per_byte:
                costs[kind] += per_byte * self._step_bytes
            if per_step:
                costs[kind, int(self._open_start) :] += per_step
        extra = costs.min(axis=0) - spans.total(alone)
        to_go = np.zeros(spans.cuts)
        ends = [0] * spans.cuts
        for begin in reversed(range(spans.cuts - 1)):
            totals = extra[begin] + to_go
            ends[begin] = end = int(totals.argmin())
            to_go[begin] = totals[end]
        if to_go[0] == math.inf:
            return None
        stretches, begin = [], 0
        while begin < spans.cuts - 1:
            stretches.append((begin, ends[begin], int(costs[:, begin, ends[begin]].argmin())))
            begin = ends[begin]
        return stretches


class _Spine:
    def __init__(self, tables: Tables, lengths: list[float], makespan: bool) -> None:
        self._tables, self._makespan = tables, makespan
        problem = tables.problem
        tails = tables.longest_tails(lengths)
        path = [max(range(len(tails)), key=tails.__getitem__)]
        while after := problem.successors[path[-1]]:
            path.append(max(after, key=tails.__getitem__))
        self._length = len(path)
        self._first, self._last = first, last = [-1] * len(tails), [len(path)] * len(tails)
        for place, unit in enumerate(path):
            first[unit] = last[unit] = place
        for unit in range(len(tails)):
            if first[unit] < 0:
                first[unit] = max([first[u] for u in problem.predecessors[unit]], default=-1)
        for unit in reversed(range(len(tails))):
            if last[unit] == len(path):
                last[unit] = min([last[u] for u in problem.successors[unit]], default=len(path))
        size = min(_SECTION_PLACES, math.isqrt(_SECTION_ENTRIES // len(tables.kinds)))
        self._size = size if len(path) <= size else min(size, _LONG_SECTION_PLACES)
        self.section_count = -(-len(path) // self._size)
        self._units: list[list[int]] = [[] for _ in range(self.section_count)]
        for unit, place in enumerate(last):
            self._units[min(place, len(path) - 1) // self._size].append(unit)

    def sections(self, indices: Iterable[int]) -> Iterator[_Section]:
        for index in indices:
            places = range(index * self._size, min((index + 1) * self._size, self._length))
            spans = Spans(self._tables, self._units[index], self._first, self._last, places)
            open_ends = (index > 0, index + 1 < self.section_count)
            yield _Section(self._tables, spans, self._makespan, open_ends)


class _Dual:
    """Rows turn what a schedule uses into times that the objective is at least, then limits."""

    def __init__(self, tables: Tables, makespan: bool) -> None:
        self._kinds = kinds = tables.kinds
        # Times are scaled to about 1 for the linear program.
        self._scale = float((tables.time + tables.launch).min(axis=1).sum()) or 1.0
        rows = []
        for resource, limits in (
            (TIME, np.full(len(tables.launch), self._scale)),
            (MEMORY, tables.memory),
            (STEPS, tables.max_steps),
        ):
            for index, kind in enumerate(kinds):
                if limits[kind[0]] < math.inf:
                    rows.append(np.zeros((3, len(kinds))))
                    rows[-1][resource, index] = 1 / (len(kind) * (limits[kind[0]] or 1))
        if makespan:
            rows[: len(kinds)] = [np.zeros((3, len(kinds)))]
            rows[0][TIME] = 1 / self._scale
        self.rows = np.array(rows)
        self._clocks = 1 if makespan else len(kinds)

    def climb(
        self, sections: Sequence[_Section], scale: float, cap: float, rounds: int
    ) -> tuple[Floats, float]:
        """The best multipliers found by cutting planes, and their bound."""
        best = trial = (np.arange(len(self.rows)) < self._clocks) / self._clocks
        highest, seen = -math.inf, []
        for _ in range(rounds):
            value, shares = self.evaluate(sections, scale, cap, trial)
            improved = value > highest
            if improved:
                best, highest = trial, value
            if shares is None or len(self.rows) == 1:
                break
            seen.append(shares)
            target, ceiling = best_multipliers(np.array(seen), self._clocks)
            if highest >= min(cap, ceiling * self._scale * (1 - _CLOSE_ENOUGH)):
                break
            # Staying near the best so far damps the swings of plain cutting planes.
            trial = (target + best) / 2 if len(seen) % 4 else target
        return best, highest

    def evaluate(
        self, sections: Iterable[_Section], scale: float, cap: float, multipliers: Floats
    ) -> tuple[float, Floats | None]:
        prices = self._prices(multipliers)
        total = np.zeros_like(prices)
        for section in sections:
            used = section.cheapest(prices, cap)
            if used is None:
                return math.inf, None
            total += used
        shares = (self.rows * total).sum(axis=(1, 2)) * scale
        value = (shares * multipliers).sum() - multipliers[self._clocks :].sum() / _MARGIN
        return float(value * self._scale / max(1, multipliers[: self._clocks].sum())), shares

    def _prices(self, multipliers: Floats) -> Floats:
        prices: Floats = (self.rows * multipliers[:, None, None]).sum(axis=0) * self._scale
        return prices

    def by_device(self, multipliers: Floats) -> Floats:
        kind_of = {device: index for index, kind in enumerate(self._kinds) for device in kind}
        return self._prices(multipliers)[:, [kind_of[d] for d in range(len(kind_of))]]
