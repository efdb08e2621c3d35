"""The objectives under which devices work at the same time: `makespan` and `throughput`."""

from partitioner.planning.search.overlap.stages import overlap_bound, search_overlap

__all__ = ["overlap_bound", "search_overlap"]
