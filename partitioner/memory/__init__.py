"""A static allocator: buffers with sizes and lifetimes in, offsets out."""

from .allocator import allocate
from .buffers import Buffer, Layout

__all__ = ["Buffer", "Layout", "allocate"]
