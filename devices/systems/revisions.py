"""Every revision that a built-in system has had, so that what was stored for one finds it.

After changing a built-in system, add it with: python -m devices.systems.revisions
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


def main() -> None:
    from devices.systems.system_files import built_in_systems, load_system

    for system in map(load_system, built_in_systems()):
        if system.sha256 not in revisions():
            with ARCHIVE.open("a", encoding="utf-8", newline="\n") as file:
                print(json.dumps({"sha256": system.sha256, "system": system.document}), file=file)
            print(f"added {system.name} {system.sha256[:12]}")


if __name__ == "__main__":
    main()
