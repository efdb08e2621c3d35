"""The linear relaxation, a bound for wide graphs: units may be shared out among devices."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.search.latency.cost_function import CostFunction
from partitioner.planning.search.latency.cycles import Edge, broken_cycles
from partitioner.planning.search.linear_program import LinearProgram
from partitioner.planning.search.work import Work

_LONGEST_ROW = 40


@dataclass(frozen=True, slots=True)
class FractionalPlan:
    bound: float
    # The device with the largest share of each unit, and the pairs that are mostly in one step.
    placement: list[int]
    joined: list[Edge]


def relaxed_plans(
    problem: Problem,
    cost_fn: CostFunction,
    work: Work,
    start: int | None = None,
    end: int | None = None,
) -> Iterator[FractionalPlan]:
    """Ever better bounds. Launches are counted only after `start` and up to `end`, if given."""
    model = _Relaxation(problem, cost_fn, start, end)
    work.spend(8 * len(model.program.costs))
    while work.left > 0:
        bound, values, finished = model.program.solve(work)
        if not values:
            return
        cut = model.shares_cut(values)
        placement = [max((values[c], device) for device, c in on.items())[1] for on in model.on]
        joined = [(a, b) for a, b in cut if cut[a, b] < 0.4 and placement[a] == placement[b]]
        yield FractionalPlan(bound, placement, joined)
        if not finished or not model.forbid_cycles(cut, work):
            return


class _Relaxation:
    """Every schedule is a solution, at no more than its cost."""

    def __init__(
        self, problem: Problem, cost_fn: CostFunction, start: int | None, end: int | None
    ) -> None:
        self._problem = problem
        self.program = program = LinearProgram()
        # By unit, then device: the column that says that it runs there.
        self.on = [
            {device: program.column(cost) for device, cost in enumerate(row) if cost < math.inf}
            for row in cost_fn.compute
        ]
        for columns in self.on:
            program.one_of(columns.values())
        # Sets of units, as masks.
        self._ancestors = _reached(problem.predecessors, range(problem.unit_count))
        self._descendants = _reached(problem.successors, range(problem.unit_count)[::-1])
        self._refused = [
            sum(1 << unit for unit, on in enumerate(self.on) if device not in on)
            for device in range(len(problem.devices))
        ]
        # By unit and one that must run after it, then device: the two are in one step there.
        self._joined: dict[Edge, dict[int, int]] = {}
        for unit, predecessors in enumerate(problem.predecessors):
            for before in predecessors:
                self._join(before, unit)
        for tensor, size in enumerate(problem.tensor_bytes):
            for device, rate in enumerate(cost_fn.per_byte):
                if size and rate:
                    self._charge_writing(tensor, device, size * rate)
                    self._charge_reading(tensor, device, size * rate)
        paths = self._paths_between(start, end)
        for device, launch in enumerate(cost_fn.launch):
            if launch and any(device in on for on in self.on):
                self._charge_launches(device, launch, paths)

    def _join(self, before: int, after: int) -> dict[int, int]:
        """A step is convex: with two units, it holds all those on the paths between them."""
        joined = self._joined.get((before, after))
        if joined is None:
            joined = self._joined[before, after] = {}
            held = self._descendants[before] & self._ancestors[after] | 1 << after
            for device, column in self.on[before].items():
                if not held & self._refused[device]:
                    joined[device] = self.program.column_below(column, self.on[after][device])
        return joined

    def _apart(self, unit: int, other: int, device: int) -> dict[int, float]:
        """1 if the unit runs on the device, in a step without the other."""
        terms = {self.on[unit][device]: 1.0} if device in self.on[unit] else {}
        if terms and other != MODEL_INPUT:
            joined = self._join(min(unit, other), max(unit, other))
            if device in joined:
                terms[joined[device]] = -1.0
        return terms

    def _charge_largest(self, choices: Sequence[dict[int, float]], cost: float) -> None:
        choices = [terms for terms in choices if terms]
        if len(choices) == 1:
            for column, coefficient in choices[0].items():
                self.program.costs[column] += cost * coefficient
        elif choices:
            largest = self.program.column(cost, max(map(len, choices)))
            for terms in choices:
                self.program.at_most({**terms, largest: -1})

    def _charge_writing(self, tensor: int, device: int, cost: float) -> None:
        writer, readers = self._problem.producer[tensor], self._problem.consumers[tensor]
        if writer != MODEL_INPUT and device in self.on[writer]:
            outside = [MODEL_INPUT] if self._problem.is_output[tensor] else readers
            ways = [self._apart(writer, unit, device) for unit in outside]
            # A reader that is never in the writer's step makes the others irrelevant.
            self._charge_largest([terms for terms in ways if len(terms) == 1][:1] or ways, cost)

    def _charge_reading(self, tensor: int, device: int, cost: float) -> None:
        """Along readers that must run one after another, each new step fetches the tensor."""
        runs: list[list[int]] = []
        for reader in self._problem.consumers[tensor]:
            if device in self.on[reader]:
                run = next((r for r in runs[-8:] if self._ancestors[reader] >> r[-1] & 1), None)
                if run is None:
                    runs.append([self._problem.producer[tensor], reader])
                else:
                    run.append(reader)
        fetches = [
            {k: v for a, b in pairwise(run) for k, v in self._apart(b, a, device).items()}
            for run in runs
        ]
        self._charge_largest(fetches, cost)

    def _paths_between(self, start: int | None, end: int | None) -> dict[int, list[int]]:
        """By unit on such a path: where it can come from, without the edges that skip a unit."""
        sources: dict[int, list[int]] = {}
        for unit, predecessors in enumerate(self._problem.predecessors):
            if end is not None and unit != end and not self._ancestors[end] >> unit & 1:
                continue
            skipped = 0
            for before in predecessors:
                skipped |= self._ancestors[before]
            direct = [b for b in predecessors if b in sources and not skipped >> b & 1]
            if direct or unit == start:
                sources[unit] = direct
            elif start is None:
                sources[unit] = [MODEL_INPUT]
        return sources

    def _charge_launches(self, device: int, launch: float, paths: dict[int, list[int]]) -> None:
        """A device runs at least as many steps as any one path through the graph enters."""
        most = self._problem.unit_count
        total = self.program.column(launch, most)
        forks = Counter(before for sources in paths.values() for before in sources)
        # By unit: terms that add up to the most steps entered on a path that ends there.
        entered: dict[int, dict[int, float]] = {MODEL_INPUT: {}}
        for unit, sources in paths.items():
            ways = [entered[b] | self._apart(unit, b, device) for b in sources] or [{}]
            if forks[unit] == 1 and len(ways) == 1 and len(ways[0]) < _LONGEST_ROW:
                entered[unit] = ways[0]
                continue
            column = self.program.column(0, most) if forks[unit] else total
            for terms in ways:
                self.program.at_most({**terms, column: -1})
            entered[unit] = {column: 1}

    def shares_cut(self, values: Sequence[float]) -> dict[Edge, float]:
        return {
            edge: 1 - sum(values[column] for column in columns.values())
            for edge, columns in self._joined.items()
        }

    def forbid_cycles(self, cut: Mapping[Edge, float], work: Work) -> bool:
        """Adds rows that this solution breaks; False if there are none."""
        added = False
        for edge, backwards in broken_cycles(cut, work):
            added = True
            if all(one[1] == following[0] for one, following in pairwise(backwards)):
                self._keep_between(edge, backwards)
                continue
            terms: dict[int, float] = defaultdict(float)
            for each, sign in [(edge, -1), *((each, 1) for each in backwards)]:
                for column in self._joined[each].values():
                    terms[column] += sign
            self.program.at_most(terms, len(backwards) - 1)
        return added

    def _keep_between(self, edge: Edge, path: Sequence[Edge]) -> None:
        """A step that holds a whole path holds every edge between its two ends."""
        for device in self.on[path[0][0]]:
            if all(device in self._joined[each] for each in path):
                terms: dict[int, float] = defaultdict(float)
                for each in path:
                    terms[self._joined[each][device]] += 1
                for unit, _ in path[1:]:
                    terms[self.on[unit][device]] -= 1
                if device in self._joined[edge]:
                    terms[self._joined[edge][device]] -= 1
                self.program.at_most(terms)


def _reached(neighbours: Sequence[Sequence[int]], order: range) -> list[int]:
    masks = [0] * len(order)
    for unit in order:
        for other in neighbours[unit]:
            masks[unit] |= masks[other] | 1 << other
    return masks
