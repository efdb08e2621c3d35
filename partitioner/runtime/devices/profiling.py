"""What a driver may offer about its own work, beyond the protocol that every driver implements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from partitioner.driver import PrepareOptions, Value
from partitioner.graph import Graph


@runtime_checkable
class ProfilesOperations(Protocol):
    """A driver that can time each operation of a sub-model."""

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> Mapping[str, float]:
        """Microseconds in one run, by operation name. What it cannot time is absent.

        Timing operations apart undoes fusions, so the figures are weights: `scaled_to` makes them
        add up to a time that was measured whole.
        """


@dataclass(frozen=True, slots=True)
class DriverEvent:
    name: str
    # On the clock of `time.perf_counter`, in microseconds.
    started_us: float
    wall_us: float
    details: Mapping[str, str | float] = field(default_factory=dict)


@runtime_checkable
class OffersEvents(Protocol):
    """A prepared sub-model that records what it does, for a trace.

    If recording costs time, its driver can offer `prepare_traced`, with the signature of `prepare`,
    which is called instead when a trace is wanted.
    """

    def events(self) -> Iterable[DriverEvent]:
        """What it has recorded since the last call. It may stop recording after the first."""


def scaled_to(weights: Mapping[str, float], total_us: float) -> dict[str, float]:
    """Share a measured time among operations in proportion to their profiled times."""
    whole = sum(weights.values())
    return {
        name: total_us * (weight / whole if whole else 1 / len(weights))
        for name, weight in weights.items()
    }
