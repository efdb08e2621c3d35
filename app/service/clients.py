"""Whether anybody still waits for the work in hand."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, Literal

from .service_errors import Abandoned

# What became of a request's work once its client had gone.
Fate = Literal["dropped", "stopped", "finished"]


class Client:
    def __init__(self, disconnection: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """`disconnection` returns when the client goes."""
        self._disconnection = disconnection
        self._watch: asyncio.Task[None] | None = None
        self.fate: Fate = "finished"

    @property
    def gone(self) -> bool:
        return self._watch is not None and self._watch.done() and not self._watch.cancelled()

    def watch(self) -> asyncio.Task[None]:
        """Only once the request's body has been read, since watching discards what arrives."""
        self._watch = self._watch or asyncio.create_task(self._disconnection())
        return self._watch

    def close(self) -> None:
        if self._watch:
            self._watch.cancel()


# None for work that nobody's leaving ends: jobs and upkeep.
current_client: ContextVar[Client | None] = ContextVar("client", default=None)


def watch_client() -> None:
    if client := current_client.get():
        client.watch()


def client_has_gone() -> bool:
    client = current_client.get()
    return client is not None and client.gone


def check_wanted() -> None:
    if (client := current_client.get()) and client.gone:
        raise _abandoned(client, "dropped")


@asynccontextmanager
async def while_wanted(
    fate: Fate, grace_seconds: float = 0, may_stop: Callable[[], bool] = lambda: True
) -> AsyncIterator[None]:
    """Interrupts the block with `Abandoned`, a grace period after the client goes.

    While `may_stop` says no, another grace period begins.
    """
    client = current_client.get()
    if client is None:
        yield
        return
    loop, watch, is_inside = asyncio.get_running_loop(), client.watch(), True

    def begin_grace(*_: object) -> None:
        loop.call_later(grace_seconds, end_grace)

    def end_grace() -> None:
        if is_inside and may_stop():
            limit.reschedule(loop.time())
        elif is_inside:
            begin_grace()

    try:
        async with asyncio.timeout(None) as limit:
            watch.add_done_callback(begin_grace)
            yield
    except TimeoutError:
        if limit.expired():
            raise _abandoned(client, fate) from None
        raise
    finally:
        is_inside = False
        watch.remove_done_callback(begin_grace)


def _abandoned(client: Client, fate: Fate) -> Abandoned:
    client.fate = fate
    return Abandoned("the client has gone")
