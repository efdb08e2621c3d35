"""Every revision that a built-in system has had, so that what was stored for one finds it.

After changing a built-in system, add it with: python -m devices.systems.archive_revisions
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

ARCHIVE = Path(__file__).parent / "built_in" / "revisions.jsonl"


@cache
def revisions() -> dict[str, dict[str, Any]]:
    """Each system's document, by its hash."""
    records = map(json.loads, ARCHIVE.read_bytes().splitlines())
    return {record["sha256"]: record["system"] for record in records}
