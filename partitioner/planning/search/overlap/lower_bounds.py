"""Lower bounds, and the penalties on time, memory and steps that come with them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from partitioner.planning.pricing import Step, price
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.unlimited import least_cost
from partitioner.planning.search.overlap.dual import (
    CLOSE_ENOUGH,
    MARGIN,
    MEMORY,
    STEPS,
    TIME,
    Dual,
    Subproblem,
)
from partitioner.planning.search.overlap.path_relaxation import (
    PathRelaxation,
    PathSection,
    cheapest_use,
)
from partitioner.planning.search.overlap.tables import Floats, Tables
from partitioner.planning.search.work import Work

_SAMPLED_SECTIONS = 4
_CAP_HALVINGS = 7
_HEAVIEST_UNITS = 128
_ROUNDS_PER_MULTIPLIER = 12


@dataclass(frozen=True, slots=True)
class DualBound:
    bound: float
    multipliers: Floats
    # By TIME, MEMORY or STEPS, then device: what one more costs the objective.
    penalties: Floats


def quick_bound(tables: Tables, makespan: bool) -> DualBound:
    """From compute times and memory alone."""
    if max(tables.fastest) == math.inf or tables.weight_share.sum() * MARGIN > tables.memory.sum():
        return DualBound(math.inf, np.zeros(0), np.zeros(0))
    dual = Dual(tables, serial=False)
    oracle = partial(cheapest_use, [PathSection(tables, None, makespan=False)], math.inf)
    rounds = min(_ROUNDS_PER_MULTIPLIER * len(dual.even), 100)
    multipliers, value = dual.maximise(oracle, dual.even, math.inf, lambda done: done < rounds)
    path = max(tables.tails) + float(tables.launch.min()) if makespan else 0.0
    return _relaxed(tables, dual, multipliers, max(value, _pigeonhole(tables), path * MARGIN))


def _pigeonhole(tables: Tables) -> float:
    """The heaviest units need a place each, and a device's nth place ends after its n quickest."""
    alone = (tables.time + tables.launch).min(axis=1)
    heaviest = tables.time[(-alone).argsort(kind="stable")[:_HEAVIEST_UNITS]]
    bound = 0.0
    for count in range(2, len(heaviest) + 1):
        ends = np.sort(heaviest[:count], axis=0).cumsum(axis=0) + tables.launch
        bound = max(bound, float(np.partition(ends, count - 1, axis=None)[count - 1]))
    return max(float(alone.max()), bound * MARGIN)


def path_bound(
    tables: Tables,
    makespan: bool,
    lengths: list[float],
    known: float,
    rounds: int,
    start: Floats | None = None,
) -> DualBound:
    """The path is the longest by `lengths`. `known` is some valid schedule's cost.

    The steps on the path run one after another, which bounds the makespan. For the period they
    are the steps whose launches and transfers are counted.
    """
    relaxation, dual = PathRelaxation(tables, lengths, makespan), Dual(tables, serial=makespan)
    maximise = partial(dual.maximise, start=dual.even if start is None else start, enough=known)
    count = relaxation.section_count
    if count > _SAMPLED_SECTIONS:
        picks = [(2 * k + 1) * count // (2 * _SAMPLED_SECTIONS) for k in range(_SAMPLED_SECTIONS)]
        sample = list(relaxation.sections(picks))
        scale = tables.problem.unit_count / sum(section.unit_count for section in sample)

        def scaled_up(penalties: Floats) -> Subproblem | None:
            answer = cheapest_use(sample, math.inf, penalties)
            return answer and Subproblem(answer.used * scale, answer.least * scale)

        multipliers, _ = maximise(scaled_up, go_on=lambda done: done < rounds)
        answer = cheapest_use(
            relaxation.sections(range(count)), math.inf, dual.penalties(multipliers)
        )
        return _relaxed(tables, dual, multipliers, min(dual.bound(multipliers, answer), known))
    sections = list(relaxation.sections(range(count)))
    # No step of a schedule is longer than its period. So either the period is over a cap, or the
    # bound for steps within that cap holds.
    high = known / MARGIN
    multipliers, low = maximise(partial(cheapest_use, sections, high), go_on=lambda n: n < rounds)
    for _ in range(0 if makespan or high == math.inf else _CAP_HALVINGS):
        if high - low > CLOSE_ENOUGH * high:
            cap = (max(low, 0) + high) / 2
            value = dual.bound(
                multipliers, cheapest_use(sections, cap, dual.penalties(multipliers))
            )
            low, high = max(low, min(value, cap * MARGIN)), high if value >= cap else cap
    return _relaxed(tables, dual, multipliers, min(low, known))


def weighted_latency_bound(
    tables: Tables, start: Floats, known: float, work: Work, found: Callable[[list[Step]], object]
) -> DualBound:
    """A bound on the period that counts every transfer: a weighted sum of loads is a latency."""
    dual = Dual(tables, serial=False)
    latest: list[list[Step]] = []

    def oracle(by_kind: Floats) -> Subproblem:
        penalties = by_kind[:, tables.kind_of]
        # A penalty of zero must leave a refusal infinite.
        rates = np.maximum(penalties[TIME], 1e-200)
        cost_fn = CostFunction(
            (tables.time * rates + tables.weight_share[:, None] * penalties[MEMORY]).tolist(),
            (tables.launch * rates + penalties[STEPS]).tolist(),
            (tables.per_byte * rates).tolist(),
        )
        steps, least = least_cost(tables.problem, cost_fn, latest, work.share(0, work.budget))
        latest[:] = [steps]
        found(steps)
        used = np.zeros_like(by_kind)
        for step in price(tables.problem, steps).steps:
            held = tables.weight_share[list(step.units)].sum()
            used[:, tables.kind_of[step.device]] += (step.time_us, held, 1)
        work.spend(20 * tables.problem.unit_count)
        return Subproblem(used, least)

    multipliers, value = dual.maximise(oracle, start, known, lambda _: work.left > work.budget / 10)
    return _relaxed(tables, dual, multipliers, min(value, known))


def _relaxed(tables: Tables, dual: Dual, multipliers: Floats, bound: float) -> DualBound:
    return DualBound(bound, multipliers, dual.penalties(multipliers)[:, tables.kind_of])
