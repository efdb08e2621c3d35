"""The objectives under which steps run one after another: `latency` and `energy`."""

from partitioner.planning.sequential.driver import search_sequential

__all__ = ["search_sequential"]
