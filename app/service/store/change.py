"""One change to the entries' files and to the index, made whole or not at all."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import NotFound
from . import index
from .disk import flush, remove
from .entries import Entry, Table, place_of, read_entry
from .layout import RECORD_FILE, DataDirectory, new_id


class Transaction:
    """Each entry changes by one rename, flushed before the index commits.

    A crash therefore leaves the index behind the files, and the next start brings it level.
    """

    def __init__(self, layout: DataDirectory, db: sqlite3.Connection) -> None:
        self.db, self._layout = db, layout
        # The renames that would undo it.
        self._undo: list[tuple[Path, Path]] = []
        self._litter: list[Path] = []

    @contextmanager
    def made(self) -> Iterator[None]:
        try:
            with self.db:
                yield
        except BaseException:
            for source, target in reversed(self._undo):
                source.replace(target)
                flush(target.parent)
            raise

    def clear_up(self) -> None:
        for path in self._litter:
            remove(path)

    def has(self, table: Table, key: str) -> bool:
        return bool(self.db.execute(f"SELECT 1 FROM {table} WHERE id = ?", [key]).fetchone())

    def entry(self, table: Table, key: str) -> Entry:
        found = read_entry(self._folder(table, key)) if self.has(table, key) else None
        if found is None:
            raise NotFound(f"the {table[:-1]} has been deleted")
        return found

    def add(self, entry: Entry, staged: Path | None = None) -> None:
        """`staged` holds its other files, flushed already."""
        if staged is None:
            staged = self._scratch()
            staged.mkdir()
        index.put(self.db, entry)
        entry.write(staged / RECORD_FILE)
        flush(staged)
        self._move(staged, self._folder(entry.table, entry.key))

    def rewrite(self, entry: Entry) -> None:
        path = self._folder(entry.table, entry.key) / RECORD_FILE
        old, new = self._scratch(), self._scratch()
        index.put(self.db, entry)
        # Both are written first, so that undoing needs no room on the disk.
        self.entry(entry.table, entry.key).write(old)
        entry.write(new)
        new.replace(path)
        self._undo.append((old, path))
        flush(path.parent)

    def discard(self, table: Table, key: str) -> None:
        if not self.db.execute(f"DELETE FROM {table} WHERE id = ?", [key]).rowcount:
            raise NotFound(f"there is no {table[:-1]} {key!r:.100}")
        folder = self._folder(table, key)
        if folder.exists():
            self._move(folder, self._scratch())

    def _move(self, source: Path, target: Path) -> None:
        source.rename(target)
        self._undo.append((target, source))
        flush(source.parent)
        flush(target.parent)

    def _folder(self, table: Table, key: str) -> Path:
        return self._layout.root.joinpath(*place_of(table, key))

    def _scratch(self) -> Path:
        self._litter.append(self._layout.scratch / new_id())
        return self._litter[-1]
