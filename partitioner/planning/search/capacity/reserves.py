"""The problem that is left once each device has reserved room for its activations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from partitioner.planning.activations import least_peaks
from partitioner.planning.problem import DeviceTerms, Problem


class Reserve(NamedTuple):
    """The range in which a device's largest step's activations are taken to lie."""

    least: int
    most: int


# By device, for those with a capacity.
Reserves = Mapping[int, Reserve]


class Relaxations:
    """Problems whose only limit on memory is `memory_bytes`, for one copy of the weights.

    Every schedule whose peaks lie within the reserves is a schedule of the relaxation, so its
    bound holds for them: a device refuses the units that alone need more than `most`, and has
    `least` fewer bytes for constants.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._capacities = {
            device: terms.capacity_bytes - terms.taken_bytes
            for device, terms in enumerate(problem.devices)
            if terms.capacity_bytes is not None
        }
        self.least_peaks = least_peaks(problem) if self._capacities else []
        # A weight has one size on all devices, so state is scaled for the one with most copies.
        copies = max((problem.devices[d].weight_copies for d in self._capacities), default=1)
        self.state_as_weight = {u: size // copies for u, size in problem.state_bytes.items()}

    def widest(self) -> Reserves:
        """Those that hold for every schedule."""
        problem, reserves = self._problem, {}
        for device, capacity in self._capacities.items():
            forced = (self.least_peaks[unit] for unit in problem.forced_units(device))
            least = max([problem.devices[device].least_peak_bytes, *forced])
            reserves[device] = Reserve(least, capacity)
        return reserves

    def within(
        self, reserves: Reserves, *, with_state: bool, ceilings: Mapping[int, int] | None = None
    ) -> Problem:
        """`with_state` counts each unit's state as a weight of its own.

        `ceilings` lower the devices' memory further, and then the bound holds for nothing.
        """
        problem = self._problem
        state = self.state_as_weight if with_state else {}
        weights, weight_bytes = list(problem.weights), list(problem.weight_bytes)
        for unit, size in state.items():
            weights[unit] = (*weights[unit], len(weight_bytes))
            weight_bytes.append(size)
        devices = []
        for device, terms in enumerate(problem.devices):
            limits = [ceilings[device]] if ceilings and device in ceilings else []
            if terms.memory_bytes is not None:
                limits.append(terms.memory_bytes // terms.weight_copies + sum(state.values()))
            if device in reserves:
                left = self._capacities[device] - reserves[device].least
                limits.append(left // terms.weight_copies)
            memory = min(limits, default=None)
            devices.append(
                DeviceTerms(terms.name, terms.launch_us, terms.us_per_byte, memory, terms.max_steps)
            )
        time, energy = list(problem.time), list(problem.energy)
        for device, reserve in reserves.items():
            for unit in range(problem.unit_count):
                if not self._admits(unit, device, reserve):
                    for table in (time, energy):
                        table[unit] = (*table[unit][:device], math.inf, *table[unit][device + 1 :])
        return replace(
            problem,
            devices=devices,
            time=time,
            energy=energy,
            weights=weights,
            weight_bytes=weight_bytes,
        )

    def _admits(self, unit: int, device: int, reserve: Reserve) -> bool:
        problem, peak = self._problem, self.least_peaks[unit]
        constants = sum(problem.weight_bytes[weight] for weight in problem.weights[unit])
        kept = constants * problem.devices[device].weight_copies + problem.state_bytes.get(unit, 0)
        return peak <= reserve.most and kept + max(peak, reserve.least) <= self._capacities[device]
