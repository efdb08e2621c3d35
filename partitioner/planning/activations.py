"""A step's peak of activations, and all that a device holds, in the problem's own terms."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Access, Problem


class Held(NamedTuple):
    # With all their copies.
    constants: int
    # The units' state, and all that the device holds apart from this problem.
    kept: int
    activations: int

    @property
    def total(self) -> int:
        return self.constants + self.kept + self.activations


def held_on(problem: Problem, priced: Priced, device: int) -> Held:
    peaks = (peak_of(problem, step.units) for step in priced.steps if step.device == device)
    peak = max([problem.devices[device].least_peak_bytes, *peaks])
    return Held(*kept_bytes(problem, units_on(priced, device), device), peak)


def weight_bytes_on(problem: Problem, priced: Priced, device: int) -> int:
    return kept_bytes(problem, units_on(priced, device), device)[0]


def units_on(priced: Priced, device: int) -> list[int]:
    return [unit for step in priced.steps if step.device == device for unit in step.units]


def kept_bytes(problem: Problem, units: Sequence[int], device: int) -> tuple[int, int]:
    """The `constants` and `kept` of a device that runs these units."""
    terms = problem.devices[device]
    once = sum(problem.weight_bytes[w] for w in {w for u in units for w in problem.weights[u]})
    state = sum(problem.state_bytes.get(unit, 0) for unit in units)
    return once * terms.weight_copies, terms.taken_bytes + state


def peak_of(problem: Problem, units: Sequence[int]) -> int:
    """The `peak_bytes` of a step that runs these units in this order."""
    return _peak(problem, units, free=frozenset())


def least_peaks(problem: Problem) -> list[int]:
    """By unit: no step that runs it has a lower peak. Its step may be the one that keeps state."""
    return [_peak(problem, [unit], problem.new_state) for unit in range(problem.unit_count)]


def _peak(problem: Problem, units: Sequence[int], free: frozenset[int]) -> int:
    accesses = [
        access
        for unit in units
        for access in problem.accesses.get(unit)
        or [Access(problem.reads[unit], problem.writes[unit])]
    ]
    written_at, last_use = {}, {}
    for position, (reads, writes, _) in enumerate(accesses):
        for tensor in reads:
            last_use[tensor] = position
        for tensor in writes:
            written_at[tensor] = last_use[tensor] = position
    inside, changes = set(units), [0] * (len(accesses) + 1)
    for tensor, last in last_use.items():
        is_written = tensor in written_at
        if tensor in (problem.new_state if is_written else free):
            continue
        leaves = is_written and (
            problem.is_output[tensor] or not inside.issuperset(problem.consumers[tensor])
        )
        size = problem.largest_bytes(tensor)
        changes[written_at.get(tensor, 0)] += size
        changes[-1 if leaves else last + 1] -= size
    return max(
        live + access.body_bytes
        for live, access in zip(accumulate(changes), accesses, strict=False)
    )
