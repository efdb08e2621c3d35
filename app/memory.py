"""The static allocator: buffers with sizes and lifetimes in, offsets out."""

from partitioner.memory import Buffer, Layout, allocate

__all__ = ["Buffer", "Layout", "allocate"]
