"""Keeps a compiler's answers between processes. Losing any of it costs only time."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from partitioner.lru import LruCache

_MAX_DISK_BYTES = 512 << 20
_MAX_MEMORY_BYTES = 64 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """The least recently used entries go first. A folder that cannot be written is no error."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._recent: LruCache[bytes] = LruCache()

    def get(self, key: str) -> bytes | None:
        if (content := self._recent.get(key)) is not None:
            return content
        with suppress(OSError):
            stored = (path := self._path(key)).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(content).digest() == checksum:
                self._remember(key, content)
                os.utime(path)
        return self._recent.get(key)

    def put(self, key: str, content: bytes) -> bytes:
        self._remember(key, content)
        with suppress(OSError):
            path = self._path(key)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(file.name, path)
            _trim(path.parent)
        return content

    def _remember(self, key: str, content: bytes) -> None:
        self._recent.put(key, content, len(content))
        while len(self._recent) > 1 and self._recent.size_bytes > _MAX_MEMORY_BYTES:
            self._recent.keep_newest(len(self._recent) - 1)

    def _path(self, key: str) -> Path:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hetplan")
        folder = Path(os.environ.get("HETPLAN_CACHE_DIR") or usual, self._name)
        return folder / hashlib.sha256(key.encode()).hexdigest()


def _trim(folder: Path) -> None:
    entries = sorted(
        ((path.stat(), path) for path in folder.iterdir()), key=lambda e: -e[0].st_mtime
    )
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > _MAX_DISK_BYTES:
            path.unlink()
