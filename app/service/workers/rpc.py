"""The one interface to a worker: a task's name and arguments go in, and its result comes out.

A message is a list whose items are JSON values or bytes. Nothing is pickled.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    from .state import WorkerState

P = ParamSpec("P")
R = TypeVar("R")

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Task(Generic[R]):
    # `module.function`, within the tasks package.
    name: str
    arguments: Sequence[Any]


def task(
    function: Callable[Concatenate[WorkerState, P], R], *args: P.args, **kwargs: P.kwargs
) -> Task[R]:
    """A call to make in a worker. Its result is a JSON value, bytes, or a tuple of those."""
    assert not kwargs, "a task's arguments go by position"
    return Task(f"{function.__module__.rpartition('.')[2]}.{function.__name__}", args)


def encode(items: Sequence[Any]) -> list[bytes]:
    blobs = {index: item for index, item in enumerate(items) if isinstance(item, bytes)}
    values = [None if index in blobs else item for index, item in enumerate(items)]
    header = json.dumps([values, [(index, len(blob)) for index, blob in blobs.items()]]).encode()
    return [LENGTH.pack(len(header)) + header, *blobs.values()]


def decode_header(header: bytes) -> tuple[list[Any], list[tuple[int, int]]]:
    """The items, and the position and size of each that follows as bytes."""
    items, blobs = json.loads(header)
    return items, blobs
