"""`hetplan backup` and `hetplan restore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ..terminal import say
from .serve import require_posix

DataDir = Annotated[
    Path, typer.Option("--data-dir", envvar="HETPLAN_DATA_DIR", help="The service's directory.")
]


def backup(
    data_dir: DataDir,
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip archive to write.")],
) -> None:
    """Back up a service's data directory, also while the service runs."""
    require_posix()
    from ...service.store.archive import back_up

    back_up(data_dir, output)
    say(f"Backed up {data_dir} to {output}")


def restore(
    archive: Annotated[Path, typer.Argument(help="From `hetplan backup`, or GET /backup.")],
    data_dir: DataDir,
) -> None:
    """Restore a backup into a new or empty data directory."""
    require_posix()
    from ...service.store.archive import restore as restore_archive

    restore_archive(archive, data_dir)
    say(f"Restored {archive} to {data_dir}")
