"""The errors that only a service can have."""

from __future__ import annotations

import errno
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..errors import HetplanError, UserError

# All that a client is told of an unexpected exception.
OUR_FAULT = "hetplan has a fault; the service's log has the details"


class Unauthorized(UserError):
    code = "unauthorized"


class Forbidden(UserError):
    code = "forbidden"


class Crashed(UserError):
    """A worker died over this request."""

    code = "crashed"


class TimedOut(UserError):
    code = "timed_out"


class Abandoned(UserError):
    """The client has gone, so only the log and the metrics hear of this."""

    code = "abandoned"


class Busy(HetplanError):
    code = "busy"


class StorageFull(HetplanError):
    code = "storage_full"


def error_of(code: str, message: str, details: Mapping[str, object] | None = None) -> HetplanError:
    """An error again, from what a worker or a stored job says of it."""
    kinds = [HetplanError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {kind.code: kind for kind in kinds}.get(code, HetplanError)(message, **details or {})


@contextmanager
def writing() -> Iterator[None]:
    """Around anything that writes to the data directory."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as cause:
        if isinstance(cause, OSError):
            full = cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        else:
            # SQLite reports a quota, or a limit on a file's size, as a failed write.
            full = cause.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
        if not full:
            raise
        raise StorageFull(
            "the service's disk is full, and nothing of this request was stored; delete plans or "
            "models, or give the data directory more room"
        ) from cause
