"""A worker process: does one task at a time until its service goes."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import resource
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import HetplanError, OutOfMemory, TooLarge
from ..service_errors import Abandoned
from .rpc import LENGTH, decode_header, encode
from .state import WorkerSettings, WorkerState

_PR_SET_PDEATHSIG = 1
_PROGRESS_EVERY_SECONDS = 0.1
# Messages quote names, which can be of any length.
_MAX_MESSAGE_LENGTH = 10_000


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._incoming = self._socket.makefile("rb")
        self._progress_due = 0.0

    def send(self, items: Sequence[Any]) -> None:
        for part in encode(items):
            self._socket.sendall(part)

    def receive(self) -> list[Any] | None:
        prefix = self._incoming.read(LENGTH.size)
        if not prefix:
            return None
        items, blobs = decode_header(self._incoming.read(*LENGTH.unpack(prefix)))
        for index, size in blobs:
            items[index] = self._incoming.read(size)
        return items

    def progress(self, share: float) -> None:
        if time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + _PROGRESS_EVERY_SECONDS
            self.send(["progress", float(share)])

    @contextmanager
    def preparing(self) -> Iterator[None]:
        self.send(["preparing"])
        yield
        self.send(["prepared"])
        if self.receive() != [True]:
            raise Abandoned("the client has gone")


def main() -> None:
    channel, settings = _Channel(int(sys.argv[1])), WorkerSettings(**json.loads(sys.argv[2]))
    _confine(settings.memory_bytes)
    worker = WorkerState(settings, channel.progress, channel.preparing)
    with suppress(ConnectionError):
        channel.send(["ready"])
        while message := channel.receive():
            outcome, *values = _perform(worker, message[0], message[1:])
            channel.send([outcome, worker.take_report(), *values])
            del message, values
    # Nothing here needs saving, and a driver's threads must not keep the process alive.
    os._exit(0)


def _confine(memory_bytes: int) -> None:
    # A supervisor may signal every process at once, and the service drains through its workers.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Not the address space, of which threads and GPU runtimes reserve far more than they use.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    if sys.platform == "linux":
        # A worker stuck in native code would never notice that its service was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _perform(worker: WorkerState, name: str, arguments: Sequence[Any]) -> list[Any]:
    module, _, function = name.partition(".")
    error: HetplanError
    try:
        worker.tidy()
        tasks = importlib.import_module(f".tasks.{module}", __package__)
        result = getattr(tasks, function)(worker, *arguments)
        return ["tuple", *result] if isinstance(result, tuple) else ["value", result]
    except HetplanError as raised:
        error = raised
    except MemoryError:
        limit = worker.settings.memory_bytes
        error = OutOfMemory(f"the request needs more memory than a worker's {limit:,} bytes")
    except RecursionError:
        error = TooLarge("the request is nested too deeply")
    except Exception:
        return ["bug", traceback.format_exc()]
    message = str(error).replace(worker.settings.root, "…")
    return ["error", error.code, message[:_MAX_MESSAGE_LENGTH], error.details]


if __name__ == "__main__":
    main()
