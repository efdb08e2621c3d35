"""A beam search along one order of the units: scores the children, and keeps the best.

Children with the same signature, a hash of all that bears on their futures, count as one.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.pricing import Step
from partitioner.planning.search.incumbent import ROUNDING
from partitioner.planning.search.overlap.beam import Beam, Children, Placements
from partitioner.planning.search.overlap.limit_penalties import DeviceLimitPenalty, PoolPenalty
from partitioner.planning.search.overlap.list_scheduling import OpenSteps
from partitioner.planning.search.overlap.operand_slots import SlottedOrder, UnitOperands
from partitioner.planning.search.overlap.scores import Scorer
from partitioner.planning.search.overlap.tables import Floats, Ints, Tables

# The work of placing a unit: a fixed part, and a part for each cell of the arrays.
WORK_PER_UNIT = 150
_CELL_WORK = 0.015
_CELLS_TO_SORT = 12
_RELATIVE_SHARE = 0.5
_ALWAYS_KEPT = -1e300


@dataclass(frozen=True, slots=True)
class BeamSettings:
    width: int
    scorer: Scorer
    penalties: Floats
    # By position: a known schedule's device, and whether its step begins there. That schedule, or
    # a like one that scores better, always stays in the beam.
    guide: Sequence[tuple[int, bool]] = ()
    pool_penalty: PoolPenalty | None = None


def work_per_state(tables: Tables, slotted: SlottedOrder, scorer: Scorer) -> float:
    choices = np.isfinite(tables.time).sum() / len(slotted.units) * (1 + scorer.waits)
    rows = slotted.tensor_slots + slotted.weight_slots + len(tables.launch) + _CELLS_TO_SORT
    return float(choices * rows * _CELL_WORK)


def beam_search(
    tables: Tables, slotted: SlottedOrder, settings: BeamSettings, spend: Callable[[float], None]
) -> list[Step] | None:
    """None if every state of the beam ran into a limit. `spend` is told of the work done."""
    search = _BeamSearch(tables, slotted, settings)
    per_state = work_per_state(tables, slotted, settings.scorer)
    trail = []
    for position, operands in enumerate(slotted.units):
        trail.append(search.place(position, operands))
        spend(WORK_PER_UNIT + trail[-1].shape[1] * per_state)
        if not trail[-1].size:
            return None
    state = search.winner()
    decisions = []
    for links in reversed(trail):
        state, device, joins = links[:, state].tolist()
        decisions.append((device, joins))
    steps = OpenSteps(tables.problem)
    for operands, (device, joins) in zip(slotted.units, reversed(decisions), strict=True):
        steps.place(operands.unit, device, joins)
    return steps.schedule()


class _BeamSearch:
    def __init__(self, tables: Tables, slotted: SlottedOrder, settings: BeamSettings) -> None:
        self._tables, self._settings = tables, settings
        self._beam = Beam.empty(tables, slotted, settings.scorer.waits)
        devices, slots = len(tables.launch), slotted.tensor_slots
        # By slot: the least time from the tensor to the end of the model.
        self._tails = np.zeros((slots, 1, 1))
        rng = random.Random(0)
        salts = np.array([rng.getrandbits(62) | 1 for _ in range(slots + devices)], np.int64)
        self._slot_salts, self._device_salts = salts[:slots, None, None], salts[slots:, None, None]
        self._limits = None
        if np.isfinite(tables.memory).any() or np.isfinite(tables.max_steps).any():
            self._limits = DeviceLimitPenalty(
                tables, slotted, settings.penalties, self._device_salts
            )
        # By state: the penalties for the limits that it has used.
        self._penalty: Floats = np.zeros(1)
        # The state that follows the guide.
        self._guided = 0 if settings.guide else None
        self._takes = np.isfinite(tables.time)
        self._known_choices: dict[bytes, Placements] = {}

    def winner(self) -> int:
        """By pool overflows, then cost, then steps, then work."""
        beam, pool = self._beam, self._settings.pool_penalty
        cost = beam.ends.max(axis=0)
        cost = np.maximum(cost, cost.min() * (1 + ROUNDING))
        overflows = self._penalty // (pool.per_overflow if pool else math.inf)
        return int(np.lexsort((beam.work, beam.counts.sum(axis=0), cost, overflows))[0])

    def place(self, position: int, operands: UnitOperands) -> NDArray[np.int32]:
        """Advances the beam. Returns each new state's parent, device and whether it joined."""
        beam, limits, pool = self._beam, self._limits, self._settings.pool_penalty
        choices = self._choices(operands.unit)
        children = beam.children(self._tables, operands, choices)
        score, signature = self._scored(position, operands, children)

        penalty = self._penalty + np.zeros(score.shape)
        if pool is not None:
            penalty += pool.of(position, children, signature)
        if limits is not None:
            penalty += limits.of(operands, beam, children, signature)
        # Results that the next units consume in place are never written back.
        rate = self._settings.scorer.rate(choices.devices)
        score += penalty - operands.written_bytes * choices.per_byte * rate

        picks = self._survivors(position, choices.devices, score, signature)
        choice, parent = np.divmod(picks, score.shape[1])
        devices = choices.devices[choice]
        beam.advance(children, picks, choice, parent)
        self._penalty = penalty.take(picks)
        if pool is not None:
            pool.advance(picks, devices)
        if limits is not None:
            limits.advance(operands, picks, devices, parent)
        return np.array([parent, devices, ~children.opens_step.take(picks)], dtype=np.int32)

    def _scored(
        self, position: int, operands: UnitOperands, children: Children
    ) -> tuple[Floats, Ints]:
        """Each child's score and signature, limits aside."""
        scorer, choices = self._settings.scorer, children.choices
        for read in operands.reads:
            self._tails[read.slot] = read.tail
        for slot, tail in operands.writes:
            self._tails[slot] = tail
        score = scorer.score(position, children.ends, children.ready + self._tails, children.work)
        if choices.previous is not None:
            # Symmetry breaking: identical devices come into use in their listed order.
            has_previous = (choices.previous != choices.devices)[:, None]
            score[(self._beam.counts[choices.previous] == 0) & has_previous] = math.inf
        signature = (children.marks * self._slot_salts).sum(axis=0)
        signature += scorer.signature(children.ends, self._device_salts)
        return score, signature

    def _survivors(self, position: int, devices: Ints, score: Floats, signature: Ints) -> Ints:
        picks = _best_by_signature(score, signature)
        leader = None
        if self._guided is not None:
            device, begins = self._settings.guide[position]
            choice = np.flatnonzero(devices == device)[-1 if begins else 0]
            alike = np.flatnonzero(signature.take(picks) == signature[choice, self._guided])
            leader = int(alike[0]) if len(alike) else None
        self._guided = leader
        if len(picks) <= self._settings.width:
            return picks
        # A hop looks bad until it has paid off, so a state is in part measured against the best
        # of its own choice, and that best always stays.
        own, best = score.take(picks), score.min(axis=1)[picks // score.shape[1]]
        merit = np.where(own == best, _ALWAYS_KEPT, own - _RELATIVE_SHARE * best)
        if leader is not None:
            merit[leader], self._guided = -math.inf, 0
        return picks[merit.argsort(kind="stable")[: self._settings.width]]

    def _choices(self, unit: int) -> Placements:
        key = self._takes[unit].tobytes()
        if key not in self._known_choices:
            takers = np.flatnonzero(self._takes[unit])
            self._known_choices[key] = Placements.of(self._tables, takers, self._beam.waits)
        return self._known_choices[key]


def _best_by_signature(score: Floats, signature: Ints) -> Ints:
    """The flat index of the best child with each signature, best first."""
    ranked = score.argsort(axis=None, kind="stable")[: np.count_nonzero(score < math.inf)]
    alike = signature.take(ranked)
    grouped = alike.argsort(kind="stable")
    alike = alike[grouped]
    leads = np.ones(len(alike), dtype=bool)
    leads[1:] = alike[1:] != alike[:-1]
    return ranked[np.sort(grouped[leads])]
