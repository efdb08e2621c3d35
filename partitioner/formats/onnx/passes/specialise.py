"""These names are in `partitioner.formats`."""

from partitioner.formats import Shapes, fits, specialise

__all__ = ["Shapes", "fits", "specialise"]
