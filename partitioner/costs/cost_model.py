"""The protocol by which a device's costs are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from partitioner.driver import Ratio, Refusal
from partitioner.graph import Graph


class OperationCosts(NamedTuple):
    """On one device, each in the order of the graph's operations."""

    time: Sequence[float]
    energy: Sequence[float]
    # As the device declares them. NNAPI's rule chooses by these alone.
    ratios: Sequence[Ratio]


class CostModel(Protocol):
    def refusals(self, graph: Graph) -> Mapping[str, Refusal]:
        """The operations, by name, that it has no figure for."""

    def operation_costs(self, graph: Graph, host_us: Sequence[float]) -> OperationCosts:
        """`host_us` is each operation's time on the host."""
