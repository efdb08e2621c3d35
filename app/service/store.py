"""The data directory. An entry exists once its row does, and its files are on disk before that."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from partitioner.errors import BadState, InvalidInput, NotFound

from .errors import StorageFull, writing
from .layout import Layout
from .records import Job, ModelInfo, PlanSummary

FORMAT_VERSION = 1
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
_ID = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")
# Deleting a row is a write too, so this much is held back for deleting from a full disk.
_RESERVE_BYTES = 1 << 18

Table = Literal["models", "systems", "plans", "jobs"]


class Store:
    """Reads are quick. Writes wait for the disk, so call those from a thread."""

    def __init__(self, root: Path) -> None:
        self.layout = Layout(root.absolute())
        self._lock = threading.RLock()
        self._reserve = self.layout.root / "hetplan.reserve"
        try:
            with writing():
                self._open()
        except (OSError, sqlite3.Error) as cause:
            reason = getattr(cause, "strerror", None) or cause
            raise InvalidInput(f"cannot use the data directory {root}: {reason}") from cause

    def close(self) -> None:
        with self._lock:
            self._reader.close()
            self._writer.close()
            os.close(self._claim)

    def find(self, table: Table, key: str) -> str | None:
        row = self._reader.execute(f"SELECT record FROM {table} WHERE id = ?", [key]).fetchone()
        return row[0] if row else None

    def record(self, table: Table, key: str) -> str:
        found = self.find(table, key)
        if found is None:
            raise NotFound(f"there is no {table[:-1]} {key!r:.100}; GET /{table} lists them")
        return found

    def page(self, table: Table, limit: int, before: int | None) -> tuple[list[str], int | None]:
        """Records, newest first, and what to pass as `before` for the next ones."""
        rows = self._reader.execute(
            f"SELECT seq, record FROM {table} WHERE seq < ? ORDER BY seq DESC LIMIT ?",
            [2**63 - 1 if before is None else before, limit + 1],
        ).fetchall()
        return [row[1] for row in rows[:limit]], rows[limit - 1][0] if rows[limit:] else None

    def plan_id(self, id_or_name: str) -> str:
        query = "SELECT id FROM plans WHERE id = :key OR name = :key"
        row = self._reader.execute(query, {"key": id_or_name}).fetchone()
        if row is None:
            raise NotFound(f"there is no plan {id_or_name!r:.100}; GET /plans lists them")
        return str(row[0])

    def check_name_free(self, name: str | None) -> None:
        _check_name_free(self._reader, name)

    def add_model(self, model: ModelInfo, staged: Path) -> None:
        """If the same content is there already, that entry stays as it is."""
        _flush_tree(staged)
        with self._lock:
            if not _has(self._writer, "models", model.id):
                with self._installing(staged, self.layout.models / model.id) as db:
                    values = [model.id, model.model_dump_json()]
                    db.execute("INSERT INTO models (id, record) VALUES (?, ?)", values)

    def add_plan(self, plan: PlanSummary, staged: Path) -> None:
        _flush_tree(staged)
        with self._installing(staged, self.layout.plans / plan.id) as db:
            if not _has(db, "models", plan.model_id):
                raise NotFound("the model was deleted while it was being planned")
            _check_name_free(db, plan.name)
            db.execute(
                "INSERT INTO plans (id, record, name, model_id) VALUES (?, ?, ?, ?)",
                [plan.id, plan.model_dump_json(), plan.name, plan.model_id],
            )

    def name_plan(self, plan_id: str, name: str | None) -> None:
        """Takes the name from any plan that has it, in one step."""
        update = "UPDATE plans SET name = :name, record = json_set(record, '$.name', :name) WHERE "
        with self._transaction() as db:
            db.execute(update + "name = :old", {"name": None, "old": name})
            if not db.execute(update + "id = :id", {"name": name, "id": plan_id}).rowcount:
                raise NotFound("the plan has been deleted")

    def add_system(self, name: str, document: dict[str, Any]) -> None:
        with self._transaction() as db:
            row = db.execute("SELECT record FROM systems WHERE id = ?", [name]).fetchone()
            record = json.dumps(document)
            if row is None:
                db.execute("INSERT INTO systems (id, record) VALUES (?, ?)", [name, record])
            elif json.loads(row[0]) != document:
                raise BadState(f"another system is named {name!r}; rename this, or delete that")

    def delete(self, table: Table, key: str, cascade: bool = False) -> list[str]:
        """Gives the ids of the plans that went."""
        with self._lock:
            try:
                plan_ids = self._delete_rows(table, key, cascade)
            except StorageFull:
                self._reserve.unlink(missing_ok=True)
                plan_ids = self._delete_rows(table, key, cascade)
            for plan_id in plan_ids:
                remove(self.layout.plans / plan_id)
            if table == "models":
                remove(self.layout.models / key)
            self._hold_reserve()
        return plan_ids

    def add_job(self, job: Job, request: str) -> None:
        with self._transaction() as db:
            values = [job.id, job.model_dump_json(), request]
            db.execute("INSERT INTO jobs (id, record, request) VALUES (?, ?, ?)", values)

    def end_job(self, job: Job, result: bytes | None) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE jobs SET record = ?, request = NULL, ended = ?, result = ? WHERE id = ?",
                [job.model_dump_json(), time.time(), result, job.id],
            )

    def job_result(self, job_id: str) -> bytes:
        query = "SELECT result FROM jobs WHERE id = ?"
        return bytes(self._reader.execute(query, [job_id]).fetchone()[0])

    def unfinished_jobs(self) -> list[tuple[str, str]]:
        query = "SELECT record, request FROM jobs WHERE ended IS NULL ORDER BY seq"
        return self._reader.execute(query).fetchall()

    def forget_jobs(self, ended_before: float) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM jobs WHERE ended < ?", [ended_before])

    def _delete_rows(self, table: Table, key: str, cascade: bool) -> list[str]:
        with self._transaction() as db:
            plan_ids = [key] if table == "plans" else []
            if table == "models":
                rows = db.execute("SELECT id FROM plans WHERE model_id = ?", [key])
                plan_ids = [row[0] for row in rows]
                if plan_ids and not cascade:
                    raise BadState(
                        f"the model still has plans ({len(plan_ids)}); delete them first, or add "
                        "?cascade=true"
                    )
                db.execute("DELETE FROM plans WHERE model_id = ?", [key])
            if not db.execute(f"DELETE FROM {table} WHERE id = ?", [key]).rowcount:
                raise NotFound(f"there is no {table[:-1]} {key!r:.100}")
        return plan_ids

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, writing(), self._writer:
            yield self._writer

    @contextmanager
    def _installing(self, staged: Path, target: Path) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._transaction() as db:
                    remove(target)
                    staged.rename(target)
                    _flush(target.parent)
                    yield db
            except BaseException:
                remove(target)
                raise

    def _open(self) -> None:
        layout = self.layout
        folders = (layout.models, layout.plans, layout.scratch)
        layout.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._claim = os.open(layout.root, os.O_RDONLY)
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError("another hetplan service is using it") from None
        # With no index to say what belongs, the sweep below would delete everything.
        if not layout.database.exists() and any(f.exists() and any(f.iterdir()) for f in folders):
            raise OSError(f"it holds other files and no {layout.database.name}; choose another")
        self._writer = sqlite3.connect(layout.database, check_same_thread=False)
        version = self._writer.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise OSError(f"its format is version {version}; this hetplan reads {FORMAT_VERSION}")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            self._writer.execute(f"PRAGMA {pragma}")
        if version == 0:
            self._writer.executescript(_SCHEMA)
        self._reader = sqlite3.connect(layout.database, check_same_thread=False)
        rows = self._reader.execute("SELECT id FROM models UNION SELECT id FROM plans")
        known = {row[0] for row in rows}
        for folder in folders:
            folder.mkdir(exist_ok=True)
            for entry in folder.iterdir():
                if _ID.fullmatch(entry.name) and entry.name not in known:
                    remove(entry)
        _flush(layout.root)
        self._hold_reserve()

    def _hold_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))


def remove(path: Path) -> None:
    """What cannot be removed now is swept up at the next start."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _has(db: sqlite3.Connection, table: Table, key: str) -> bool:
    return db.execute(f"SELECT 1 FROM {table} WHERE id = ?", [key]).fetchone() is not None


def _check_name_free(db: sqlite3.Connection, name: str | None) -> None:
    if row := db.execute("SELECT id FROM plans WHERE name = ?", [name]).fetchone():
        raise BadState(
            f"plan {row[0]} is named {name!r} already; to move the name, plan without it and then "
            "PUT /plans/{id}/name"
        )


def _flush_tree(folder: Path) -> None:
    with writing():
        for path in [*folder.rglob("*"), folder]:
            _flush(path)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
