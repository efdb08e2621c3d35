"""Where things lie in the data directory. Workers find their files here by id."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from pathlib import Path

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
class Layout:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "hetplan.sqlite3"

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
