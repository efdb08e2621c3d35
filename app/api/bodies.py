"""Reads request bodies within the limits. Content-Type is never trusted to say what one is."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request

from ..errors import InvalidInput, TooLarge
from ..service.service_errors import TimedOut, writing
from ..service.store import remove
from ..service.store.layout import Payload, new_id
from ..service.threads import in_thread
from .common import service_of

# For systems and options, which the service's own process parses.
MAX_DOCUMENT_BYTES = 1 << 20
# A larger body waits on disk, so that a full queue does not fill the memory.
_IN_MEMORY_BYTES = 1 << 20
_EITHER_HEADER = 32 + zlib.MAX_WBITS


async def chunks(request: Request, limit: int | None = None) -> AsyncIterator[bytes]:
    """The body, decompressed."""
    settings = service_of(request).settings
    limit = min(limit or settings.max_body_bytes, settings.max_body_bytes)
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise InvalidInput(f"Content-Encoding {encoding!r:.40} is unknown; use gzip or deflate")
    _check_size(int(request.headers.get("content-length", 0)), limit, "is")
    inflater = None if encoding == "identity" else _Inflater(encoding)
    stream, received, inflated = request.stream(), 0, 0
    while chunk := await _next(stream, settings.body_timeout):
        received += len(chunk)
        _check_size(received, limit, "is")
        if inflater is None:
            yield chunk
            continue
        for part in inflater.feed(chunk):
            inflated += len(part)
            _check_size(inflated, limit, "decompresses to")
            yield part
            await asyncio.sleep(0)
    if inflater and not inflater.ended:
        raise InvalidInput(f"the body's {encoding} data is cut short")


async def document(request: Request) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, MAX_DOCUMENT_BYTES)])


@asynccontextmanager
async def payload(request: Request) -> AsyncIterator[Payload]:
    """The body in a form for a worker, which is where it is parsed."""
    parts, size, stream = [], 0, chunks(request)
    async for chunk in stream:
        parts.append(chunk)
        size += len(chunk)
        if size > _IN_MEMORY_BYTES:
            break
    else:
        yield b"".join(parts)
        return
    path = service_of(request).layout.scratch / new_id()
    try:
        await save(stream, path, b"".join(parts))
        parts.clear()
        yield str(path)
    finally:
        await in_thread(remove, path)


async def save(stream: AsyncIterator[bytes], path: Path, head: bytes = b"") -> None:
    with writing(), path.open("wb") as file:
        await in_thread(file.write, head)
        async for chunk in stream:
            await in_thread(file.write, chunk)


def head_of(body: Payload) -> bytes:
    if isinstance(body, bytes):
        return body[:16]
    with open(body, "rb") as file:
        return file.read(16)


async def _next(stream: AsyncIterator[bytes], seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await anext(stream, b"")
    except TimeoutError:
        raise TimedOut(f"nothing more of the body came for {seconds:g} s") from None


def _check_size(size: int, limit: int, verb: str) -> None:
    if size > limit:
        raise TooLarge(f"the body {verb} more than {limit:,} bytes, the limit")


class _Inflater:
    def __init__(self, encoding: str) -> None:
        self._encoding, self._stream = encoding, zlib.decompressobj(_EITHER_HEADER)

    @property
    def ended(self) -> bool:
        return self._stream.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        """In bounded pieces, since a little data can stand for a great deal."""
        part = b""
        while data or (part and not self._stream.eof):
            if self._stream.eof:  # gzip files may be joined end to end
                self._stream = zlib.decompressobj(_EITHER_HEADER)
            try:
                part = self._stream.decompress(data, _IN_MEMORY_BYTES)
            except zlib.error as cause:
                raise InvalidInput(
                    f"the body is not valid {self._encoding} data: {cause}"
                ) from None
            data = self._stream.unused_data or self._stream.unconsumed_tail
            yield part
