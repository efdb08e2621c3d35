"""Says which limit to relax when there is no plan. Each figure it offers comes from a real plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from partitioner.plan.options import PlanOptions
from partitioner.planning.activations import held_on, kept_bytes, least_peaks, weight_bytes_on
from partitioner.planning.feasibility import pool_of, steps_on
from partitioner.planning.pricing import Priced
from partitioner.planning.problem import Problem

Solver = Callable[[Problem, PlanOptions], Priced | None]

_TRIAL_EFFORT = 0.1
_MOST_REMEDIES = 3
_HALVINGS = 6


class _Limit(NamedTuple):
    # A field of the device's terms or, without a device, of the options.
    field: str
    device: int | None = None


_POOL, _DEADLINE = _Limit("pool_limit"), _Limit("deadline_us")


def why_no_plan(problem: Problem, options: PlanOptions, proved: bool, solve: Solver) -> str:
    remedy = _Trials(problem, options, solve).remedy()
    if not proved:
        more = f"Try a higher effort, or {remedy}" if remedy else "Try a higher effort"
        return f"no plan within the limits was found, but one may exist. {more}"
    parts = ["no plan exists within the limits" + _plain_cause(problem)]
    return ". ".join([*parts, f"To get one, {remedy}"] if remedy else parts)


def deadline_raised(given_us: float, needed_us: float) -> str:
    return f"the deadline from {given_us:.12g} to {math.ceil(needed_us * 100) / 100:.12g} µs"


def _plain_cause(problem: Problem) -> str:
    for unit, row in enumerate(problem.time):
        if min(row) == math.inf:
            return f": no device takes operation {problem.members[unit][0]!r}"
    for device, terms in enumerate(problem.devices):
        forced = f": the operations that are pinned to {terms.name}, or that nothing else takes, "
        for field, verb, what in (
            ("memory_bytes", "read", "constants"),
            ("capacity_bytes", "need", "constants, state and activations"),
        ):
            limit = getattr(terms, field)
            if limit is not None and (needed := _forced_bytes(problem, device, field)) > limit:
                return f"{forced}{verb} {needed} bytes of {what}"
    return ""


def _forced_bytes(problem: Problem, device: int, field: str) -> int:
    """What counts against that limit whatever the plan."""
    terms, units = problem.devices[device], problem.forced_units(device)
    constants, kept = kept_bytes(problem, units, device)
    if field == "memory_bytes":
        return constants
    peaks = least_peaks(problem)
    return constants + kept + max([terms.least_peak_bytes, *(peaks[unit] for unit in units)])


class _Trials:
    def __init__(self, problem: Problem, options: PlanOptions, solve: Solver) -> None:
        self._problem, self._solve, self._full_effort = problem, solve, options.effort
        # Reporting no more progress still lets the caller cancel.
        report = options.progress
        self._options = replace(
            options,
            effort=options.effort * _TRIAL_EFFORT,
            progress=None if report is None else lambda _: report(1.0),
        )
        self._given: dict[_Limit, float] = {
            limit: value
            for limit in (
                _DEADLINE,
                _POOL,
                *(
                    _Limit(field, device)
                    for device in range(len(problem.devices))
                    for field in ("memory_bytes", "capacity_bytes", "max_steps")
                ),
            )
            if (value := self._value_of(limit)) is not None
        }
        self._trials_left = min(max(30_000 // (problem.unit_count + 1), 2), 40)

    def remedy(self) -> str | None:
        free = self._plan_with(dict.fromkeys(self._given))
        if free is None:
            return None
        broken = [each for each, value in self._given.items() if self._used(each, free) > value]
        enough: dict[_Limit, Priced] = {}
        for limit in dict.fromkeys([*broken, *self._given]):
            if self._trials_left > 0 and len(enough) < _MOST_REMEDIES:
                priced = free if len(self._given) == 1 else self._plan_with({limit: None})
                if priced is not None and self._used(limit, priced) > self._given[limit]:
                    enough[limit] = priced
        if enough:
            raises = [self._raising(each, self._least(each, enough[each])) for each in enough]
            return "raise " + ", or ".join(raises)
        for limit in broken[::-1]:
            fewer = [each for each in broken if each != limit]
            if self._trials_left > 0 and (priced := self._plan_with(dict.fromkeys(fewer))):
                free, broken = priced, fewer
        raises = [
            self._raising(each, used)
            for each in broken
            if (used := self._used(each, free)) > self._given[each]
        ]
        return "raise " + " and ".join(raises) if raises else None

    def _least(self, limit: _Limit, priced: Priced) -> float:
        """A low value of the limit that is enough, by halving."""
        too_low, enough = self._given[limit], self._used(limit, priced)
        if limit.device is not None and limit.field != "max_steps":
            too_low = max(too_low, _forced_bytes(self._problem, limit.device, limit.field) - 1)
        for halving in range(0 if limit == _DEADLINE else _HALVINGS):
            if self._trials_left <= 0 or enough - too_low <= 1:
                break
            guess = (too_low + enough) // 2 if halving else too_low + 1
            found = self._plan_with({limit: int(guess)})
            if found is None:
                too_low = guess
            else:
                enough = max(self._used(limit, found), too_low + 1)
        return enough

    def _plan_with(self, values: Mapping[_Limit, int | None]) -> Priced | None:
        self._trials_left -= 1
        options, devices = self._options, list(self._problem.devices)
        for limit, value in values.items():
            change: dict[str, Any] = {limit.field: value}
            if limit.device is None:
                options = replace(options, **change)
            else:
                devices[limit.device] = replace(devices[limit.device], **change)
        if _DEADLINE in values:
            # The very search that decides whether a deadline can be met.
            options = replace(options, objective="latency", effort=self._full_effort)
        return self._solve(self._problem.with_costs(devices=devices), options)

    def _value_of(self, limit: _Limit) -> float | None:
        owner = self._options if limit.device is None else self._problem.devices[limit.device]
        value: float | None = getattr(owner, limit.field)
        return value

    def _used(self, limit: _Limit, priced: Priced) -> float:
        if limit.device is None:
            if limit == _DEADLINE:
                return priced.latency_us
            return pool_of(self._problem, priced, self._options.objective).size
        if limit.field == "max_steps":
            return steps_on(priced, limit.device)
        if limit.field == "capacity_bytes":
            return held_on(self._problem, priced, limit.device).total
        return weight_bytes_on(self._problem, priced, limit.device)

    def _raising(self, limit: _Limit, value: float) -> str:
        given = self._given[limit]
        if limit == _DEADLINE:
            return deadline_raised(given, value)
        if limit.device is None:
            return f"the pool limit from {given:.0f} to {value:.0f} bytes"
        name = self._problem.devices[limit.device].name
        return f"the {limit.field} of {name} from {given:.0f} to {value:.0f}"
