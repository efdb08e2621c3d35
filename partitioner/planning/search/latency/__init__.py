"""The objectives under which steps run one after another: `latency` and `energy`."""

from partitioner.planning.search.latency.limited import search_latency

__all__ = ["search_latency"]
