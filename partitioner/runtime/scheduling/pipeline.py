"""Keeps several requests in flight, each device working on one of them at a time."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_order(jobs: Iterable[Callable[[], T]], depth: int) -> Iterator[T]:
    """At most `depth` jobs are ever taken from `jobs` ahead of the consumer.

    A thread of its own takes them, so that a source that blocks holds back no finished result.
    """
    pending: queue.SimpleQueue[Future[T] | None] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(depth), threading.Event()
    workers = ThreadPoolExecutor(depth, thread_name_prefix="hetplan-stream")

    def feed() -> None:
        try:
            source = iter(jobs)
            while room.acquire() and not stopped.is_set() and (job := next(source, None)):
                pending.put(workers.submit(job))
        except BaseException as error:
            failed: Future[T] = Future()
            failed.set_exception(error)
            pending.put(failed)
        pending.put(None)

    threading.Thread(target=feed, name="hetplan-feed", daemon=True).start()
    try:
        while future := pending.get():
            yield future.result()
            room.release()
    finally:
        stopped.set()
        room.release()
        workers.shutdown(cancel_futures=True)
