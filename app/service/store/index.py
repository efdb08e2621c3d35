"""The SQLite index of the entries, which the service looks things up in."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .disk import flush
from .entries import TABLES, Entry, Place, Table
from .layout import FORMAT_VERSION, DataDirectory, new_id

_SCHEMA = f"""
BEGIN;
CREATE TABLE models (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, record TEXT);
CREATE TABLE systems (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, record TEXT);
CREATE TABLE plans (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, record TEXT,
                    name TEXT UNIQUE, model_id TEXT REFERENCES models (id));
CREATE INDEX plans_by_model ON plans (model_id);
CREATE TABLE jobs (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, record TEXT,
                   request TEXT, ended REAL, result BLOB);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# These say that the index cannot be read just now, and nothing of what it holds.
_OBSTACLES = ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "NOMEM", "PERM", "READONLY")
_WRITE_VERSION_OFFSET = 18


@dataclass
class IndexContents:
    """As much as could be read of an index."""

    entries: dict[Place, Entry] = field(default_factory=dict)
    version: int = 0
    damage: str | None = None

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError) as cause:
            name = getattr(cause, "sqlite_errorname", "")
            if name.removeprefix("SQLITE_").startswith(_OBSTACLES):
                raise
            self.damage = str(cause)


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        db.execute(f"PRAGMA {pragma}")
    return db


def row_of(entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {"id": entry.key, "record": json.dumps(entry.record)}
    if entry.table == "plans":
        row |= {"name": entry.record.get("name"), "model_id": entry.record["model_id"]}
    if entry.table == "jobs":
        result = None if entry.result is None else entry.result.encode()
        row |= {"request": entry.request, "ended": entry.ended, "result": result}
    return row


def put(db: sqlite3.Connection, entry: Entry) -> None:
    row = row_of(entry)
    columns, values = ", ".join(row), ", ".join(f":{column}" for column in row)
    db.execute(
        f"INSERT INTO {entry.table} ({columns}) VALUES ({values}) "
        f"ON CONFLICT (id) DO UPDATE SET ({columns}) = ({values})",
        row,
    )


def write_index(path: Path, entries: Iterable[Entry]) -> None:
    with closing(connect(path)) as db:
        db.executescript(_SCHEMA)
        with db:
            for entry in sorted(entries, key=lambda each: (each.table != "models", each.added)):
                put(db, entry)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    flush(path)


def read_index(layout: DataDirectory) -> IndexContents:
    """Read-only, so that a damaged index is no worse for it."""
    _keep_lone_log(layout)
    if not layout.database.exists():
        return IndexContents(damage="it is missing")
    reading = IndexContents()
    with closing(sqlite3.connect(f"{layout.database.as_uri()}?mode=ro", uri=True)) as db:
        db.row_factory = sqlite3.Row
        # This makes SQLite read what is left of a truncated file, which it otherwise refuses.
        db.execute("PRAGMA writable_schema = ON")
        with reading.noting_damage():
            reading.version = db.execute("PRAGMA user_version").fetchone()[0]
        for table in TABLES:
            with reading.noting_damage():
                _read_table(db, table, reading)
        with reading.noting_damage():
            db.execute("PRAGMA writable_schema = RESET")
            _check_whole(db)
    # Once it is closed, since closing any descriptor of a file drops SQLite's locks on it.
    if not (reading.damage or _is_writable(layout.database)):
        reading.damage = "its header makes it read-only"
    return reading


def _is_writable(database: Path) -> bool:
    """SQLite reads a file whose write version it does not know, and fails only at a change."""
    with database.open("rb") as file:
        file.seek(_WRITE_VERSION_OFFSET)
        return file.read(1) <= b"\x02"


def _check_whole(db: sqlite3.Connection) -> None:
    if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise ValueError(verdict)
    with closing(sqlite3.connect(":memory:")) as blank:
        blank.executescript(_SCHEMA)
        for query in ("SELECT sql FROM sqlite_master ORDER BY name", "PRAGMA user_version"):
            if list(map(tuple, db.execute(query))) != blank.execute(query).fetchall():
                raise ValueError("its tables are not hetplan's")


def _read_table(db: sqlite3.Connection, table: Table, reading: IndexContents) -> None:
    for found in db.execute(f"SELECT * FROM {table}"):
        row = dict(found)
        try:
            fields = {"table": table, "record": json.loads(row["record"]), "added": row["seq"]}
            entry = Entry.model_validate(row | fields)
            if any(row[key] != value for key, value in row_of(entry).items() if key != "record"):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            reading.damage = f"a row of its {table} makes no sense"
        else:
            reading.entries[entry.place] = entry


def _keep_lone_log(layout: DataDirectory) -> None:
    """SQLite deletes the write-ahead log of an empty file, though the log may hold every row."""
    database, log, _ = layout.index_files
    if log.exists() and not (database.exists() and database.stat().st_size):
        blank = layout.scratch / new_id()
        connect(blank).close()
        blank.replace(database)
