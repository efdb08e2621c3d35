"""Backing up a data directory, in use or not, as a zip archive; and restoring one."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ...errors import InvalidInput
from ..service_errors import writing
from .disk import files_in, flush, flush_tree, locked, remove
from .entries import TABLES, folders_of
from .layout import DataDirectory, new_id

PathLike = str | os.PathLike[str]
_CHUNK_BYTES = 1 << 20
_COMMENT = b"hetplan data directory"


def back_up(data_dir: PathLike, archive: PathLike) -> None:
    """Write all that the directory held at one instant. A service on it carries on meanwhile."""
    layout, target = DataDirectory(Path(data_dir).absolute()), Path(os.path.realpath(archive))
    if target.is_relative_to(layout.root.resolve()):
        raise InvalidInput(f"{archive} is within the data directory; put the backup elsewhere")
    if os.path.exists(archive) and not os.path.isfile(archive):
        raise InvalidInput(f"{archive} is not a file; name the archive to write")
    partial = target.with_name(f".{target.name}.{new_id()}")
    try:
        # As private as the data directory.
        partial.touch(mode=0o600)
        with partial.open("wb") as file, snapshot(layout) as files:
            file.writelines(zipped(files))
        flush(partial)
        partial.replace(target)
        flush(target.parent)
    except OSError as cause:
        raise InvalidInput(f"cannot back up {data_dir} to {archive}: {cause}") from cause
    finally:
        remove(partial)


def restore(archive: PathLike, data_dir: PathLike) -> None:
    """Into a new or empty directory, which is left empty if the archive is damaged."""
    root = Path(data_dir)
    try:
        with zipfile.ZipFile(archive) as opened:
            if opened.comment != _COMMENT:
                raise InvalidInput(f"{archive} is not a backup that hetplan made")
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(root, wait=False):
                _unpack(opened, root)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError) as cause:
        raise InvalidInput(f"{archive} is damaged, cut short or not a backup: {cause}") from cause
    except BlockingIOError:
        raise InvalidInput(f"a service is using {root}; restore into a new directory") from None
    except OSError as cause:
        raise InvalidInput(f"cannot restore {archive} to {root}: {cause}") from cause


@contextmanager
def snapshot(layout: DataDirectory) -> Iterator[dict[str, Path]]:
    """The files of one instant, by their names in the directory.

    No file of an entry is ever written in place, so a hard link keeps it as it is. Changes wait
    only while the links are made.
    """
    with ExitStack() as kept:
        with _at_rest(layout) as shared, writing():
            if os.access(layout.scratch, os.W_OK):
                folder = layout.scratch / new_id()
                folder.mkdir()
            else:
                folder = Path(tempfile.mkdtemp("-hetplan"))
            kept.callback(remove, folder)
            entries = (entry for table in TABLES for entry in folders_of(layout, table))
            files: dict[str, Path] = {}
            for path in [*shared, *(file for entry in entries for file in files_in(entry))]:
                files[str(path.relative_to(layout.root))] = pinned = folder / str(len(files))
                (shutil.copy2 if path in shared else _link_or_copy)(path.resolve(), pinned)
        yield files


def zipped(files: dict[str, Path]) -> Generator[bytes, None, None]:
    """In pieces, and uncompressed, since weights hardly shrink."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        archive.comment = _COMMENT
        for name, path in files.items():
            info = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
            with path.open("rb") as source, archive.open(info, "w") as member:
                while chunk := source.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield pipe.take()
    yield pipe.take()


@contextmanager
def _at_rest(layout: DataDirectory) -> Iterator[list[Path]]:
    """Holds off changes, and gives the files that a backup needs besides the entries'."""
    if layout.format_file.exists():
        # Not the index, which the restored directory's first start makes from the records.
        with locked(layout.format_file):
            yield [layout.format_file]
        return
    if not (layout.database.exists() or folders_of(layout, "models")):
        raise InvalidInput(f"{layout.root} is not a hetplan data directory")
    try:
        with locked(layout.root, wait=False):
            yield [path for path in layout.index_files[:2] if path.exists()]
    except BlockingIOError:
        raise InvalidInput(
            f"the service on {layout.root} is still starting, or is an earlier release that cannot "
            "be backed up while it runs; wait for it, or stop it"
        ) from None


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)


def _unpack(archive: zipfile.ZipFile, root: Path) -> None:
    # A file system's own root has this one.
    if any(path.name != "lost+found" for path in root.iterdir()):
        raise InvalidInput(f"{root} is not empty; restore into a new directory")
    # In scratch until whole, so that no service starts on half a backup.
    staged = DataDirectory(root).scratch / new_id()
    try:
        archive.extractall(staged)
        flush_tree(staged)
    except BaseException:
        remove(staged.parent)
        raise
    for path in list(staged.iterdir()):
        path.rename(root / path.name)
    staged.rmdir()
    flush(root)


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)
