"""The objectives under which devices work at the same time: `makespan` and `throughput`."""

from partitioner.planning.search.overlap.driver import parallel_bound, search_parallel

__all__ = ["parallel_bound", "search_parallel"]
