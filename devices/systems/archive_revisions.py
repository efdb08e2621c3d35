"""Adds each built-in system that has changed to the archive of revisions."""

import json

from devices.systems.revisions import ARCHIVE, revisions
from devices.systems.system_files import built_in_systems, load_system

if __name__ == "__main__":
    for system in map(load_system, built_in_systems()):
        if system.sha256 not in revisions():
            with ARCHIVE.open("a", encoding="utf-8", newline="\n") as file:
                print(json.dumps({"sha256": system.sha256, "system": system.document}), file=file)
            print(f"added {system.name} {system.sha256[:12]}")
