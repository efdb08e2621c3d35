"""The objectives under which steps run one after another: `latency` and `energy`."""

from partitioner.planning.search.latency.driver import search_sequential

__all__ = ["search_sequential"]
