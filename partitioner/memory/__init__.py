"""A static allocator: buffers with sizes and lifetimes in, offsets out."""

from partitioner.memory.allocator import allocate
from partitioner.memory.buffers import Buffer, Layout

__all__ = ["Buffer", "Layout", "allocate"]
