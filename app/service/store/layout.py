"""Where things lie in the data directory. Workers find their files here by id."""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass
from pathlib import Path

FORMAT_VERSION = 1
# The name of an entry's folder, or of a scratch file.
ID = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")

# Within every entry's folder.
RECORD_FILE = ".record"
# Within a model's folder, beside its weight files.
MODEL_FILE = ".model"
# Within a plan's folder: the plan, and what else running it takes.
PLAN_FILE = "plan.json"
CONTEXT_FILE = "context.json"

# A request's body: its bytes if it is small, or else the path of a scratch file.
Payload = bytes | str


def content_of(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else Path(payload).read_bytes()


def new_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class DataDirectory:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "hetplan.sqlite3"

    @property
    def index_files(self) -> list[Path]:
        """The database, its write-ahead log, and the log's own index."""
        return [Path(f"{self.database}{suffix}") for suffix in ("", "-wal", "-shm")]

    @property
    def format_file(self) -> Path:
        """There once every entry has its record. No entry changes while this is locked."""
        return self.root / "hetplan.format"

    @property
    def reserve(self) -> Path:
        return self.root / "hetplan.reserve"

    @property
    def set_aside(self) -> Path:
        """What a start could not use. Only the operator deletes from here."""
        return self.root / "set-aside"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def plans(self) -> Path:
        return self.root / "plans"

    @property
    def scratch(self) -> Path:
        """Uploads in progress and open executions' inputs. Emptied at every start."""
        return self.root / "scratch"

    def execution_inputs(self, execution_id: str) -> Path:
        return self.scratch / execution_id
