"""Looking entries up, adding, changing and deleting them."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from partitioner.formats import DEFAULT_LIMITS

from ... import ModelLimits
from ...errors import BadState, InvalidInput, NotFound
from ..messages.records import Job, ModelInfo, PlanSummary
from ..service_errors import StorageFull, writing
from . import index
from .change import Transaction
from .disk import flush_tree, locked
from .entries import Entry, Table
from .layout import DataDirectory
from .recovery import recover

# Deleting a row is a write too, so this much is held back for deleting from a full disk.
_RESERVE_BYTES = 1 << 18


class Store:
    """Reads are quick. Writes wait for the disk, so call those from a thread."""

    def __init__(self, root: Path, limits: ModelLimits = DEFAULT_LIMITS) -> None:
        self.layout = DataDirectory(root.absolute())
        self._lock = threading.RLock()
        try:
            with ExitStack() as opened:
                self._open(opened, limits)
                self._opened = opened.pop_all()
        except (OSError, sqlite3.Error) as cause:
            reason = "another hetplan is using it" if isinstance(cause, BlockingIOError) else cause
            raise InvalidInput(f"cannot use the data directory {root}: {reason}") from cause

    def close(self) -> None:
        with self._lock:
            self._opened.close()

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
        with writing():
            flush_tree(staged)
        with self._change() as change:
            if not change.has("models", model.id):
                change.add(Entry.of("models", model), staged)

    def add_plan(self, plan: PlanSummary, staged: Path) -> None:
        with writing():
            flush_tree(staged)
        with self._change() as change:
            if not change.has("models", plan.model_id):
                raise NotFound("the model was deleted while it was being planned")
            _check_name_free(change.db, plan.name)
            change.add(Entry.of("plans", plan, named=time.time_ns()), staged)

    def name_plan(self, plan_id: str, name: str | None) -> None:
        """Takes the name from any plan that has it, in one step."""
        with self._change() as change:
            query = "SELECT id FROM plans WHERE name = ? AND id != ?"
            holders = change.db.execute(query, [name, plan_id]).fetchall()
            losers = [change.entry("plans", key) for (key,) in holders]
            later = max([time.time_ns(), *(loser.named + 1 for loser in losers)])
            winner = change.entry("plans", plan_id).renamed(name, later)
            change.db.execute("UPDATE plans SET name = NULL WHERE name = ?", [name])
            # The winner first, so that the name is never nobody's.
            for entry in [winner, *(loser.renamed(None) for loser in losers)]:
                change.rewrite(entry)

    def add_system(self, name: str, document: dict[str, Any], replace: bool = False) -> None:
        with self._change() as change:
            if not change.has("systems", name):
                change.add(Entry(table="systems", record=document))
            elif (entry := change.entry("systems", name)).record == document:
                return
            elif replace:
                change.rewrite(Entry(table="systems", record=document, added=entry.added))
            else:
                raise BadState(
                    f"another system is named {name!r}; rename this, or replace that with "
                    "PUT /systems/{name}",
                    name_taken=name,
                )

    def delete(self, table: Table, key: str, cascade: bool = False) -> list[str]:
        """Gives the ids of the plans that went."""
        with self._lock:
            try:
                plan_ids = self._delete(table, key, cascade)
            except StorageFull:
                self.layout.reserve.unlink(missing_ok=True)
                plan_ids = self._delete(table, key, cascade)
            self._hold_reserve()
        return plan_ids

    def add_job(self, job: Job, request: str) -> None:
        with self._change() as change:
            change.add(Entry.of("jobs", job, request=request))

    def end_job(self, job: Job, result: bytes | None) -> None:
        with self._change() as change:
            added = change.entry("jobs", job.id).added
            change.rewrite(Entry.of("jobs", job, added=added, ended=time.time(), result=result))

    def job_result(self, job_id: str) -> bytes:
        query = "SELECT result FROM jobs WHERE id = ?"
        return bytes(self._reader.execute(query, [job_id]).fetchone()[0])

    def unfinished_jobs(self) -> list[tuple[str, str]]:
        query = "SELECT record, request FROM jobs WHERE ended IS NULL ORDER BY seq"
        return self._reader.execute(query).fetchall()

    def forget_jobs(self, ended_before: float) -> None:
        with self._change() as change:
            query = "SELECT id FROM jobs WHERE ended < ?"
            for (job_id,) in change.db.execute(query, [ended_before]).fetchall():
                change.discard("jobs", job_id)

    def _delete(self, table: Table, key: str, cascade: bool) -> list[str]:
        with self._change() as change:
            plan_ids = [key] if table == "plans" else []
            if table == "models":
                rows = change.db.execute("SELECT id FROM plans WHERE model_id = ?", [key])
                plan_ids = [row[0] for row in rows]
                if plan_ids and not cascade:
                    raise BadState(
                        f"the model still has plans ({len(plan_ids)}); delete them first, or add "
                        "?cascade=true"
                    )
                for plan_id in plan_ids:
                    change.discard("plans", plan_id)
            change.discard(table, key)
        return plan_ids

    @contextmanager
    def _change(self) -> Iterator[Transaction]:
        change = Transaction(self.layout, self._writer)
        try:
            with self._lock, writing(), locked(self.layout.format_file), change.made():
                yield change
        finally:
            change.clear_up()

    def _open(self, opened: ExitStack, limits: ModelLimits) -> None:
        self.layout.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        opened.enter_context(locked(self.layout.root, wait=False))
        recover(self.layout, limits)
        self._writer = opened.enter_context(closing(index.connect(self.layout.database)))
        self._reader = opened.enter_context(closing(index.connect(self.layout.database)))
        self._hold_reserve()

    def _hold_reserve(self) -> None:
        reserve = self.layout.reserve
        with suppress(OSError):
            if not reserve.exists() or reserve.stat().st_size < _RESERVE_BYTES:
                reserve.write_bytes(os.urandom(_RESERVE_BYTES))


def _check_name_free(db: sqlite3.Connection, name: str | None) -> None:
    if row := db.execute("SELECT id FROM plans WHERE name = ?", [name]).fetchone():
        raise BadState(
            f"plan {row[0]} is named {name!r} already; to move the name, plan without it and then "
            "PUT /plans/{id}/name"
        )
