"""The problem as arrays, with the devices that cannot be told apart grouped into kinds."""

from __future__ import annotations

import itertools
import math
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from partitioner.planning.feasibility import pool_bytes
from partitioner.planning.problem import Problem

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tables:
    problem: Problem
    pool_limit: float = math.inf

    @cached_property
    def time(self) -> Floats:
        """By unit, then device. Infinite too where the unit's weights alone do not fit."""
        problem = self.problem
        time = np.array(problem.time, dtype=float).reshape(-1, len(problem.devices))
        if np.isfinite(self.memory).any():
            held = [sum(problem.weight_bytes[w] for w in each) for each in problem.weights]
            time[np.array(held, dtype=float)[:, None] > self.memory] = math.inf
        time[:, self.max_steps < 1] = math.inf
        return time

    @cached_property
    def launch(self) -> Floats:
        return np.array([terms.launch_us for terms in self.problem.devices], dtype=float)

    @cached_property
    def per_byte(self) -> Floats:
        return np.array([terms.us_per_byte for terms in self.problem.devices], dtype=float)

    @cached_property
    def memory(self) -> Floats:
        """By device: infinite unless the limit can be reached."""
        total = sum(self.problem.weight_bytes)
        limits = [terms.memory_bytes for terms in self.problem.devices]
        return np.array([math.inf if m is None or m >= total else m for m in limits], dtype=float)

    @cached_property
    def max_steps(self) -> Floats:
        limits = [terms.max_steps for terms in self.problem.devices]
        return np.array([math.inf if most is None else most for most in limits], dtype=float)

    @cached_property
    def fastest(self) -> list[float]:
        """By unit: its least compute time."""
        least: list[float] = self.time.min(axis=1).tolist()
        return least

    @cached_property
    def tails(self) -> list[float]:
        """By unit: the least compute time from its start to the end of the model."""
        return self.longest_tails(self.fastest)

    def longest_tails(self, lengths: list[float]) -> list[float]:
        tails = lengths.copy()
        successors = self.problem.successors
        for unit in reversed(range(len(tails))):
            if successors[unit]:
                tails[unit] += max([tails[after] for after in successors[unit]])
        return tails

    @cached_property
    def kinds(self) -> list[list[int]]:
        """Groups of devices that differ in name alone."""
        groups: dict[object, list[int]] = {}
        for device, terms in enumerate(self.problem.devices):
            key = (astuple(terms)[1:], self.time[:, device].tobytes())
            groups.setdefault(key, []).append(device)
        return list(groups.values())

    @cached_property
    def kind_of(self) -> list[int]:
        index_of = {device: index for index, kind in enumerate(self.kinds) for device in kind}
        return [index_of[device] for device in range(len(index_of))]

    @cached_property
    def previous_identical(self) -> dict[int, int]:
        """For symmetry breaking: the device of the same kind that is listed just before each."""
        return {b: a for kind in self.kinds for a, b in itertools.pairwise(kind)}

    @cached_property
    def weight_readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.problem.weight_bytes]
        for unit, weights in enumerate(self.problem.weights):
            for weight in weights:
                readers[weight].append(unit)
        return readers

    @cached_property
    def weight_share(self) -> Floats:
        """By unit: its weights' bytes, split evenly among their readers, so never overstated."""
        size, readers = self.problem.weight_bytes, self.weight_readers
        shares = [sum(size[w] / len(readers[w]) for w in each) for each in self.problem.weights]
        return np.array(shares, dtype=float)

    @cached_property
    def pool_bytes(self) -> list[int]:
        return pool_bytes(self.problem)
