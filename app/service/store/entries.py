"""An entry is a folder with a record file, which holds all that the index says of it."""

from __future__ import annotations

import hashlib
import json
import time
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from devices.systems import SystemSpec
from partitioner.plan import Record

from ..messages.records import Job, ModelInfo, PlanSummary
from .disk import flush
from .layout import ID, RECORD_FILE, DataDirectory

Table = Literal["models", "plans", "systems", "jobs"]
# Models come before the plans that refer to them.
TABLES: dict[Table, type[BaseModel]] = {
    "models": ModelInfo,
    "plans": PlanSummary,
    "systems": SystemSpec,
    "jobs": Job,
}
# An entry's table, and the name of its folder.
Place = tuple[Table, str]


class Entry(Record):
    table: Table
    record: dict[str, Any]
    # Orders the lists.
    added: float = Field(default_factory=time.time)
    # When a plan was given its name. If a crash leaves two with one name, the later has it.
    named: int = 0
    # Worked out from the other files, so an index that turns up later knows better.
    inferred: bool = False
    # A job's.
    request: str | None = None
    ended: float | None = None
    result: str | None = None

    @classmethod
    def of(cls, table: Table, record: BaseModel, **fields: Any) -> Self:
        return cls(table=table, record=record.model_dump(mode="json"), **fields)

    @model_validator(mode="after")
    def _can_be_served(self) -> Self:
        TABLES[self.table].model_validate(self.record)
        if self.table == "jobs" and self.ended is None:
            json.loads(self.request or "")
        return self

    @property
    def key(self) -> str:
        if self.table == "systems":  # its document may leave the name to the default
            return str(self.record.get("name", SystemSpec.model_fields["name"].default))
        return str(self.record["id"])

    @property
    def place(self) -> Place:
        return place_of(self.table, self.key)

    def renamed(self, name: str | None, named: int = 0) -> Self:
        changes = {"record": self.record | {"name": name}, "named": named, "inferred": False}
        return self.model_copy(update=changes)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(dict(self)))
        flush(path)


def place_of(table: Table, key: str) -> Place:
    # A system's name may be any text.
    return table, hashlib.sha256(key.encode()).hexdigest() if table == "systems" else key


def folders_of(layout: DataDirectory, table: Table) -> list[Path]:
    """Whatever has another kind of name is somebody else's, and is left alone."""
    parent = layout.root / table
    found = parent.iterdir() if parent.exists() else ()
    return sorted(path for path in found if ID.fullmatch(path.name) and path.is_dir())


def read_entry(folder: Path) -> Entry | None:
    """None if the folder has no record file, a damaged one, or another entry's."""
    try:
        entry = Entry.model_validate(json.loads((folder / RECORD_FILE).read_bytes()))
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    return entry if entry.place == (folder.parent.name, folder.name) else None
