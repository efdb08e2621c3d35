"""The data directory. Its files are the truth, and its index can be made again from them."""

from .disk import remove
from .entries import Table
from .store import Store

__all__ = ["Store", "Table", "remove"]
