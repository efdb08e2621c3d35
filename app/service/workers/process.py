"""One worker process, as the service sees it."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import IO, Any, TypeVar

from ...errors import HetplanError, OutOfMemory
from ...types import Progress
from ..clients import Client, check_wanted, client_has_gone, current_client, while_wanted
from ..service_errors import OUR_FAULT, Abandoned, Busy, Crashed, TimedOut, error_of
from .memory_usage import resident_bytes
from .rpc import LENGTH, Task, decode_header, encode
from .state import WorkerReport, WorkerSettings

R = TypeVar("R")
_log = logging.getLogger("hetplan")
_START_TIMEOUT_SECONDS = 120
_BUFFER_BYTES = 1 << 20
# An abandoned task that ends within this costs less than a new process would.
_GRACE_SECONDS = 1.0
_MAX_LINE_LENGTH = 10_000


class Worker:
    """Its process starts when first needed, and again after it has died."""

    def __init__(self, settings: WorkerSettings, report: Callable[[WorkerReport], None]) -> None:
        self._settings, self._report = settings, report
        self._process: asyncio.subprocess.Process | None = None
        self._over_memory = self._preparing = self.working = False
        self._client: Client | None = None
        # Leased, be it working or between tasks.
        self.busy = False
        # Its sessions, and the executions in it whose values a replay could change.
        self.holds: set[str] = set()
        self.last_used = 0.0
        # The models or plans that it is likely to hold, the latest last.
        self.recent: list[str] = []
        self.starts = self.prepared = self.pool_bytes = 0

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    @property
    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid) if self._process and self.alive else 0

    @property
    def abandoned(self) -> bool:
        """Whether it has a task that nobody waits for."""
        return self._client is not None and self._client.gone

    async def perform(
        self, task: Task[R], seconds: float, progress: Progress | None = None, stop: bool = True
    ) -> R:
        """With `stop`, the task is stopped if its client goes."""
        check_wanted()
        async with self._in_use():
            if not self.alive or self._reader.at_eof():
                await self._start()
        check_wanted()
        async with (
            self._in_use(),
            while_wanted("stopped", _GRACE_SECONDS, lambda: stop and not self._preparing),
        ):
            outcome, usage, *values = await self._exchange(task, seconds, progress)
        self.prepared, self.pool_bytes = usage["prepared"], usage["pool_bytes"]
        self._report(usage)
        if outcome == "bug":
            _log.error("a task failed", extra={"task": task.name, "traceback": values[0]})
            raise HetplanError(OUR_FAULT)
        if outcome == "error":
            error = error_of(*values)
            if isinstance(error, OutOfMemory):  # the runtime's arena never gives memory back
                await self.stop()
            if isinstance(error, Abandoned):
                check_wanted()
            raise error
        result: Any = tuple(values) if outcome == "tuple" else values[0]
        return result  # type: ignore[no-any-return]

    def enforce_memory_limit(self) -> None:
        """For shared mappings, which the process's own limit does not count."""
        if self._process and self.resident_bytes > self._settings.memory_bytes:
            self._over_memory = True
            _kill(self._process)

    async def stop(self) -> None:
        process, self._process = self._process, None
        self.recent, self.holds, self.prepared, self.pool_bytes = [], set(), 0, 0
        if process:
            _kill(process)
            self._writer.transport.abort()
            await process.wait()

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        self._client, self._preparing, self.working = current_client.get(), False, True
        try:
            yield
        except BaseException:
            # Native code cannot be interrupted, so this is also how a task is cancelled.
            await self.stop()
            raise
        finally:
            self._client, self.working = None, False

    async def _start(self) -> None:
        await self.stop()
        self._over_memory = False
        self.starts += 1
        try:
            ours, theirs = socket.socketpair()
            with theirs, _logged_pipe() as output:
                for end in (ours, theirs):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                self._reader, self._writer = await asyncio.open_connection(
                    sock=ours, limit=_BUFFER_BYTES
                )
                # -P keeps the current folder, and whatever packages it holds, off the path.
                self._process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "hetplan.service.workers.worker"),
                    *(str(theirs.fileno()), json.dumps(asdict(self._settings))),
                    stdin=asyncio.subprocess.DEVNULL,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    env=_environment(),
                    start_new_session=True,
                )
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await self._receive()
        except (OSError, EOFError) as cause:
            _log.error("a worker did not start", exc_info=True)
            raise Busy("the service could not start a worker; try again") from cause

    async def _exchange(self, task: Task[R], seconds: float, progress: Progress | None) -> Any:
        try:
            async with asyncio.timeout(seconds):
                self._send([task.name, *task.arguments])
                while True:
                    match await self._receive():
                        case ["progress", share]:
                            if progress:
                                progress(share)
                        # Preparing is never stopped. Clients that give up sooner than it takes
                        # would otherwise keep a plan from ever being ready.
                        case ["preparing"]:
                            self._preparing = True
                        case ["prepared"]:
                            self._preparing = False
                            self._send([not client_has_gone()])
                        case message:
                            return message
        except TimeoutError:
            raise TimedOut(
                f"the request was stopped after {seconds:g} s, the limit; the model may loop "
                "without end, or need a service with a longer time-out"
            ) from None
        except (EOFError, ConnectionError):
            raise await self._cause_of_death() from None

    def _send(self, items: list[Any]) -> None:
        for part in encode(items):
            self._writer.write(part)

    async def _receive(self) -> list[Any]:
        read = self._reader.readexactly
        items, blobs = decode_header(await read(*LENGTH.unpack(await read(LENGTH.size))))
        for index, size in blobs:
            items[index] = await read(size)
        return items

    async def _cause_of_death(self) -> HetplanError:
        status = None
        if self._process:
            with suppress(TimeoutError):
                status = await asyncio.wait_for(self._process.wait(), 5)
        _log.warning("a worker died", extra={"status": status})
        if self._over_memory:
            limit = self._settings.memory_bytes
            return OutOfMemory(f"the request needs more memory than a worker's {limit:,} bytes")
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        return Crashed(
            f"the worker process died over this request ({how}); the model may be malformed, or "
            "need more memory than a worker has"
        )


def _logged_pipe() -> IO[bytes]:
    """Native libraries write to standard error, which would break the log's JSON lines."""
    reading, writing = os.pipe()

    def relay() -> None:
        with open(reading, encoding="utf-8", errors="replace") as lines:
            while line := lines.readline(_MAX_LINE_LENGTH):
                _log.warning("a worker wrote", extra={"text": line.rstrip()})

    # Not asyncio's own pipe, which would have `wait` outlast the worker's children too.
    threading.Thread(target=relay, daemon=True).start()
    return open(writing, "wb")


def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        # The group, for drivers that start processes of their own.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "HETPLAN_TOKEN"}
    # On a large machine numpy's idle threads alone would take much of the memory limit.
    return {"OPENBLAS_NUM_THREADS": "1", **inherited}
