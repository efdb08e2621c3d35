"""A session's state that stays on a worker, so that a run sends only its key."""

from __future__ import annotations

import itertools
import weakref

from devices.dask.connection import Connection, Link
from devices.dask.payload import Kept
from partitioner.driver import DeviceBuffer
from partitioner.errors import DeviceFailed
from partitioner.graph.dtypes import Array

_keys = itertools.count()


class RemoteBuffer(DeviceBuffer):
    """What is written waits here, and travels with the next run that reads it."""

    def __init__(self, link: Link) -> None:
        self.key, self.shape = next(_keys), ()
        self._link = link
        self._unsent: Array | None = None
        self._held_by: Connection | None = None

    def write(self, values: Array) -> None:
        self._unsent, self.shape = values, values.shape

    def read(self) -> Array:
        if self._unsent is not None:
            return self._unsent.copy()
        try:
            connection = self._link.connection()
            self._check_held_by(connection)
            values: Array = connection.call(self._link.options.run_timeout_s, "read", self.key)
        except DeviceFailed as cause:
            raise DeviceFailed(
                f"the session's state is on a worker, and is lost: {cause}"
            ) from cause
        return values

    def as_input(self, connection: Connection) -> Kept:
        if self._unsent is None:
            self._check_held_by(connection)
        return Kept(self.key, self._unsent)

    def is_held_by(self, connection: Connection, shape: tuple[int, ...]) -> None:
        if connection is not self._held_by:
            weakref.finalize(self, connection.tell, "drop", self.key).atexit = False
        self._unsent, self._held_by, self.shape = None, connection, shape

    def _check_held_by(self, connection: Connection) -> None:
        if connection is not self._held_by:
            raise DeviceFailed("the worker has been away")
