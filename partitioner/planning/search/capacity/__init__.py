"""Keeps `capacity_bytes`, by reducing it to the limit on constants that the searches know."""

from partitioner.planning.search.capacity.branching import within_capacity

__all__ = ["within_capacity"]
