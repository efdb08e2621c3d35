"""Several problems as one, so that the searches weigh each model's use of memory against all.

A barrier, on a virtual device of its own, stands between one model and the next. No step then
holds units of two, and the joined latency, energy or makespan is the sum of the models' own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from partitioner.driver import Ratio
from partitioner.plan.holdings import Holding
from partitioner.planning.pricing import Schedule, Step
from partitioner.planning.problem import Access, DeviceTerms, Problem

# Sizes are whole numbers, so a scaled tensor is counted in these fractions of a byte.
_PARTS_OF_A_BYTE = 1024
_BY_UNIT = ("members", "time", "energy", "reads", "writes", "weights")
_BY_TENSOR = ("tensor_bytes", "is_output", "poolable")


class Part(NamedTuple):
    problem: Problem
    # What its times and energies are multiplied by, at most 1.
    scale: float
    # By weight. Those with one key are one.
    weight_keys: Sequence[Hashable]


class Joined:
    """A launch has one cost on a device, so `pick` chooses among the parts' scaled ones.

    With `min`, every choice of plans that fits is a schedule here that costs no more.
    """

    def __init__(self, parts: Sequence[Part], pick: Callable[[Iterable[float]], float]) -> None:
        self._devices = len(parts[0].problem.devices)
        self._columns: dict[str, list[Any]] = {name: [] for name in (*_BY_UNIT, *_BY_TENSOR)}
        self._weights: dict[Hashable, int] = {}
        self._weight_bytes: list[int] = []
        self._widest: dict[int, int] = {}
        self._state: dict[int, int] = {}
        self._new_state: set[int] = set()
        self._accesses: dict[int, list[Access]] = {}
        # By part: its units here.
        self._spans: list[range] = []
        arrived: tuple[int, ...] = ()
        for part in parts:
            gate = self._add_barrier(arrived) if self._spans else ()
            arrived = self._add(part, gate) or gate
        self.problem = Problem(
            devices=[
                *(_terms(parts, d, pick) for d in range(self._devices)),
                DeviceTerms("barrier"),
            ],
            host=parts[0].problem.host,
            ratios=[(Ratio(),) * (self._devices + 1)] * len(self._columns["members"]),
            tensor_names=[""] * len(self._columns["tensor_bytes"]),
            weight_bytes=self._weight_bytes,
            widest_bytes=self._widest,
            state_bytes=self._state,
            new_state=frozenset(self._new_state),
            accesses=self._accesses,
            **self._columns,
        )

    def schedule(self, schedules: Sequence[Schedule]) -> list[Step]:
        """From one for each part."""
        steps = []
        for index, (span, schedule) in enumerate(zip(self._spans, schedules, strict=True)):
            steps += [Step(self._devices, [span.start - 1])] if index else []
            steps += [Step(device, [span[u] for u in units]) for device, units in schedule]
        return steps

    def apart(self, schedule: Schedule) -> list[list[Step]]:
        return [
            [Step(d, [u - span.start for u in units]) for d, units in schedule if units[0] in span]
            for span in self._spans
        ]

    def _add(self, part: Part, gate: tuple[int, ...]) -> tuple[int, ...]:
        """Its first units read `gate`. Gives the empty tensors that its last units write."""
        problem, scale, keys = part
        first_unit, first_tensor = len(self._columns["members"]), len(self._columns["poolable"])

        def moved(tensors: Iterable[int]) -> tuple[int, ...]:
            return tuple(first_tensor + tensor for tensor in tensors)

        for tensor, size in enumerate(problem.tensor_bytes):
            scaled = int(size * scale * _PARTS_OF_A_BYTE)
            self._append(_BY_TENSOR, scaled, problem.is_output[tensor], problem.poolable[tensor])
            self._widest[first_tensor + tensor] = problem.largest_bytes(tensor)
        for key, size in zip(keys, problem.weight_bytes, strict=True):
            if key not in self._weights:
                self._weights[key] = len(self._weight_bytes)
                self._weight_bytes.append(size * _own_copies(problem))
        arrived: tuple[int, ...] = ()
        for unit, names in enumerate(problem.members):
            signal = () if problem.successors[unit] else self._signal()
            arrived += signal
            self._append(
                _BY_UNIT,
                names,
                (*(scale * cost for cost in problem.time[unit]), math.inf),
                (*(scale * cost for cost in problem.energy[unit]), math.inf),
                moved(problem.reads[unit]) + (() if problem.predecessors[unit] else gate),
                moved(problem.writes[unit]) + signal,
                tuple(dict.fromkeys(self._weights[keys[w]] for w in problem.weights[unit])),
            )
        self._state |= {first_unit + unit: size for unit, size in problem.state_bytes.items()}
        self._new_state.update(moved(problem.new_state))
        for unit, accesses in problem.accesses.items():
            self._accesses[first_unit + unit] = [
                Access(moved(reads), moved(writes), inner) for reads, writes, inner in accesses
            ]
        self._spans.append(range(first_unit, first_unit + problem.unit_count))
        return arrived

    def _add_barrier(self, arrived: tuple[int, ...]) -> tuple[int, ...]:
        gate, costs = self._signal(), (*[math.inf] * self._devices, 0.0)
        self._append(_BY_UNIT, ("barrier",), costs, costs, arrived, gate, ())
        return gate

    def _signal(self) -> tuple[int, ...]:
        self._append(_BY_TENSOR, 0, False, False)
        return (len(self._columns["poolable"]) - 1,)

    def _append(self, columns: Sequence[str], *values: object) -> None:
        for column, value in zip(columns, values, strict=True):
            self._columns[column].append(value)


def background(part: Part, held: Sequence[Holding], loads: Sequence[float]) -> Part:
    """What other models hold and do, as a part with one unit that is pinned to each device.

    Each unit's step takes the device's load, and the longest launch on top, which is the same for
    all and so changes no choice.
    """
    devices = part.problem.devices
    count, longest = len(devices), max(terms.launch_us for terms in devices)
    sizes = {key: size for holding in held for key, size in holding.constants.items()}
    own = set(part.weight_keys)
    shared = {key: index for index, key in enumerate(key for key in sizes if key in own)}
    terms_left, costs = [], []
    for device, (terms, holding) in enumerate(zip(devices, held, strict=True)):
        apart = sum(size for key, size in holding.constants.items() if key not in shared)
        only = replace(terms, weight_copies=1, taken_bytes=0, max_steps=1)
        terms_left.append(only.beside(apart, holding.state_bytes, holding.activation_bytes))
        cost = loads[device] + longest - terms.launch_us
        costs.append(tuple(cost if other == device else math.inf for other in range(count)))
    problem = Problem(
        devices=terms_left,
        host=part.problem.host,
        members=[("other models",)] * count,
        time=costs,
        energy=costs,
        ratios=[],
        reads=[()] * count,
        writes=[()] * count,
        weights=[tuple(shared[k] for k in holding.constants if k in shared) for holding in held],
        tensor_names=[],
        tensor_bytes=[],
        is_output=[],
        poolable=[],
        weight_bytes=[sizes[key] for key in shared],
    )
    return Part(problem, 1.0, list(shared))


def _own_copies(problem: Problem) -> int:
    """Those that it needs on every limited device. They go into the sizes of its weights."""
    limited = (t for t in problem.devices if (t.memory_bytes, t.capacity_bytes) != (None, None))
    return min((terms.weight_copies for terms in limited), default=1)


def _terms(
    parts: Sequence[Part], device: int, pick: Callable[[Iterable[float]], float]
) -> DeviceTerms:
    each = [part.problem.devices[device] for part in parts]
    steps = [terms.max_steps for terms in each if terms.max_steps is not None]
    copies = (t.weight_copies // _own_copies(p.problem) for t, p in zip(each, parts, strict=True))
    return replace(
        each[0],
        launch_us=pick(t.launch_us * part.scale for t, part in zip(each, parts, strict=True)),
        us_per_byte=min(terms.us_per_byte for terms in each) / _PARTS_OF_A_BYTE,
        max_steps=sum(steps) if len(steps) == len(each) else None,
        weight_copies=max(min(copies), 1),
        taken_bytes=sum(terms.taken_bytes for terms in each),
    )
