"""Reaches an actor on a Dask worker, notices its loss, and starts another when it can."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated, Any, Self

import distributed
from pydantic import Field, model_validator

from devices.dask.actor import DeviceActor
from devices.dask.device_thread import STILL_BUSY, StillBusy, no_answer
from partitioner.documents import Schema
from partitioner.errors import DeviceFailed, HetplanError, describe

Seconds = Annotated[float, Field(gt=0, le=86_400)]

# How often a call that is waiting looks whether the scheduler has given its worker up.
_POLL_S = 0.2
# After a failed attempt to connect, runs fall back at once for this many times its length.
_PATIENCE, _LONGEST_PAUSE_S = 4, 60


class Tls(Schema):
    ca_file: str
    cert: str
    # Absent if `cert` holds the key too.
    key: str | None = None


class DaskOptions(Schema):
    scheduler: Annotated[str, Field(min_length=1)]
    worker: str | int | None = None
    resource: str | None = None
    # What runs on the worker, and its own options.
    driver: str = "onnxruntime"
    options: dict[str, Any] = {}
    # Absent: as Dask's own configuration has it.
    tls: Tls | None = None
    connect_timeout_s: Seconds = 10
    run_timeout_s: Seconds = 60
    prepare_timeout_s: Seconds = 600

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.worker is None) == (self.resource is None):
            raise ValueError("choose the worker by one of `worker` (its name) and `resource`")
        if self.tls and not self.scheduler.startswith(("tls://", "wss://")):
            raise ValueError("`tls` needs a scheduler's address that starts with tls://")
        return self


_lock = threading.Lock()
# A client has threads and sockets, and closing one waits, so they last as long as the process.
_clients: dict[tuple[str, Tls | None], Any] = {}
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class _NoAnswer(DeviceFailed):
    pass


class Connection:
    """One actor's life. Dask ends the actor when nothing refers to this any more."""

    def __init__(self, options: DaskOptions, spec: Mapping[str, Any]) -> None:
        client = _client(options)
        workers = _workers(client, options)
        with _lock:
            self.address = _choose(workers, options)
            self._broken = False
            # A call that timed out here, and when. A worker that is frozen cannot say so itself.
            self._unanswered: tuple[Any, float] | None = None
            _connections.add(self)
        self._reaching_s = options.connect_timeout_s
        self._label = f"worker {workers[self.address]['name']!r}"
        # The scheduler lists a machine that has lost its power for minutes more.
        _ask(client, client.rpc(self.address).identity, options)
        self._future = client.submit(
            DeviceActor,
            spec,
            version("hetplan"),
            options.run_timeout_s,
            key=f"hetplan-{uuid.uuid4().hex}",
            actor=True,
            workers=[self.address],
        )
        starting_s = options.run_timeout_s + options.connect_timeout_s
        try:
            if error := self._wait(
                self._future.exception,
                starting_s,
                lambda: self.address in _workers(client, options),
            ):
                raise DeviceFailed(describe(error))
            # An actor's handle binds to the current client, which may be the application's own.
            with client.as_current():
                self._actor = distributed.Actor(DeviceActor, self.address, self._future.key)
            self.call(starting_s, "start")
        except StillBusy:
            raise
        except HetplanError as error:
            raise DeviceFailed(f"{self._label} cannot start the driver: {error}") from error

    @property
    def alive(self) -> bool:
        future = self._future
        return not self._broken and (future.status, future.client.status) == ("finished", "running")

    def call(self, timeout_s: float, method: str, *arguments: object) -> Any:
        """A time-out does not end the connection: the steps are still prepared when it answers."""
        if self._is_silent(0) or self._worker_is_frozen():
            raise StillBusy(STILL_BUSY)
        request = pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)
        try:
            pending = self._actor.call(request, timeout_s)
            answer = pickle.loads(self._wait(pending.result, timeout_s, lambda: self.alive))
        except _NoAnswer as error:
            self._unanswered = pending, time.monotonic()
            raise DeviceFailed(str(error)) from None
        except StillBusy:
            raise
        except Exception as error:
            self._broken = True
            raise DeviceFailed(f"{self._label} was lost: {describe(error)}") from error
        if isinstance(answer, HetplanError):
            raise answer
        return answer

    def tell(self, method: str, *arguments: object) -> None:
        """Never waits, so that the garbage collector may call it."""
        with contextlib.suppress(Exception):
            if self.alive:
                self._actor.tell(pickle.dumps((method, arguments)))

    def _is_silent(self, for_s: float) -> bool:
        if self._unanswered is None:
            return False
        pending, since = self._unanswered
        return not pending.done() and time.monotonic() - since >= for_s and self.alive

    def _worker_is_frozen(self) -> bool:
        """Unless it is, a worker answers every call by its time-out, whichever device it is for."""
        with _lock:
            neighbours = [each for each in _connections if each.address == self.address]
        return any(each._is_silent(self._reaching_s) for each in neighbours)

    def _wait(
        self, result: Callable[..., Any], timeout_s: float, is_there: Callable[[], bool]
    ) -> Any:
        deadline = time.monotonic() + timeout_s
        while True:
            with contextlib.suppress(TimeoutError):
                return result(timeout=min(_POLL_S, timeout_s))
            if not is_there():
                raise DeviceFailed("it has left the cluster")
            if time.monotonic() > deadline:
                raise _NoAnswer(no_answer(timeout_s))
            if self._worker_is_frozen():
                raise StillBusy(STILL_BUSY)


class Link:
    """A device's present connection."""

    def __init__(self, options: DaskOptions, spec: Mapping[str, Any]) -> None:
        self.options, self._spec = options, spec
        # Held while weights travel, so that two steps that share one do not both send it.
        self.sending = threading.Lock()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._failure, self._retry_at = "", 0.0

    def connection(self) -> Connection:
        """Raises DeviceFailed if the worker cannot be reached."""
        with self._lock:
            if self._connection and self._connection.alive:
                return self._connection
            if self._connection:
                with _lock:
                    _connections.discard(self._connection)
                self._connection = None
            started = time.monotonic()
            if started >= self._retry_at:
                try:
                    self._connection = Connection(self.options, self._spec)
                    return self._connection
                except StillBusy:  # it says so at once from now on, so there is no need to pause
                    raise
                except Exception as error:
                    self._failure = f"at {self.options.scheduler}: {describe(error)}"
                ended = time.monotonic()
                self._retry_at = ended + min(_PATIENCE * (ended - started), _LONGEST_PAUSE_S)
            raise DeviceFailed(self._failure)


def _client(options: DaskOptions) -> Any:
    key, tls = (options.scheduler, options.tls), options.tls
    client = _clients.get(key)
    if client is None or client.status != "running":
        security = tls and distributed.Security(
            require_encryption=True,
            tls_ca_file=tls.ca_file,
            tls_client_cert=tls.cert,
            tls_client_key=tls.key,
        )
        _clients[key] = client = distributed.Client(
            options.scheduler,
            timeout=options.connect_timeout_s,
            security=security,
            set_as_default=False,
            direct_to_workers=True,
            name="hetplan",
        )
    return client


def _workers(client: Any, options: DaskOptions) -> Any:
    # Unlike `scheduler_info`, this is neither served from a cache nor willing to wait for ever.
    return _ask(client, client.scheduler.identity, options, n_workers=-1)["workers"]


def _ask(client: Any, question: Any, options: DaskOptions, **arguments: object) -> Any:
    return client.sync(question, callback_timeout=options.connect_timeout_s, **arguments)


def _choose(workers: Mapping[str, Mapping[str, Any]], options: DaskOptions) -> str:
    """Devices that ask for the same resource spread over the workers that have it."""
    if options.resource is None:
        wanted = f"is named {options.worker!r}"
        fitting = [at for at, info in workers.items() if str(info["name"]) == str(options.worker)]
    else:
        wanted = f"has the resource {options.resource!r}"
        fitting = [at for at, info in workers.items() if info["resources"].get(options.resource)]
    if not fitting:
        names = ", ".join(sorted(repr(info["name"]) for info in workers.values())[:12])
        raise DeviceFailed(f"no worker {wanted}; the scheduler has {names or 'no workers'}")
    load = Counter(connection.address for connection in _connections)
    return min(fitting, key=lambda at: (load[at], str(workers[at]["name"])))
