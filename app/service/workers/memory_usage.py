"""How much memory the machine and a worker have."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path


def machine_bytes() -> int:
    """Or the container's limit, if that is less."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def resident_bytes(pid: int) -> int:
    """Without mapped files, which the system can drop. 0 where the system does not say."""
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(rb"^Rss(?:Anon|Shmem):\s*(\d+)", status, re.MULTILINE)))
