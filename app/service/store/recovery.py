"""At each start, brings the index level with the files. It deletes nothing but scratch files."""

from __future__ import annotations

import logging
import shutil
from contextlib import nullcontext
from pathlib import Path

from ... import ModelLimits
from ..messages.records import now
from .disk import flush, flush_tree, locked, remove
from .entries import TABLES, Entry, Place
from .index import IndexContents, read_index, row_of, write_index
from .layout import FORMAT_VERSION, ID, MODEL_FILE, PLAN_FILE, RECORD_FILE, DataDirectory, new_id
from .survey import DirectoryScan

_log = logging.getLogger("hetplan")


def recover(layout: DataDirectory, limits: ModelLimits) -> None:
    """A crash at any point of this leaves a directory that it recovers alike."""
    is_marked = layout.format_file.exists()
    _check_is_ours(layout)
    with locked(layout.format_file) if is_marked else nullcontext():
        layout.scratch.mkdir(exist_ok=True)
        reading = read_index(layout)
        _check_version(reading.version, layout.database)
        for path in layout.scratch.iterdir():
            if ID.fullmatch(path.name.partition("-")[0]):
                remove(path)
        for table in TABLES:
            (layout.root / table).mkdir(exist_ok=True)
        survey = DirectoryScan(layout, reading.entries, limits)
        aside = layout.set_aside / f"{now():%Y%m%dT%H%M%S.%fZ}"
        _write_records(layout, survey, aside)
        for place, reason in survey.orphans.items():
            _set_aside(survey.folders[place], aside.joinpath(*place), reason)
        _level_index(layout, reading, survey.served, aside)
        if not is_marked:
            layout.format_file.write_text(f"{FORMAT_VERSION}\n")
            flush(layout.format_file)
        flush(layout.root)


def _check_is_ours(layout: DataDirectory) -> None:
    if layout.format_file.exists():
        version = layout.format_file.read_bytes().strip()
        _check_version(int(version) if version.isdigit() else 0, layout.format_file)
    elif not layout.database.exists():
        signs = (f"models/*/{MODEL_FILE}", f"plans/*/{PLAN_FILE}", f"*/*/{RECORD_FILE}")
        holds_ours = any(any(layout.root.glob(sign)) for sign in signs)
        if not holds_ours and any(any(layout.root.glob(f"{n}/*")) for n in (*TABLES, "scratch")):
            raise OSError(f"it holds other files and no {layout.database.name}; choose another")


def _check_version(version: int, source: Path) -> None:
    if version > FORMAT_VERSION:
        raise OSError(
            f"its format is version {version}, and this hetplan reads {FORMAT_VERSION}; use a "
            f"later one, or if {source.name} is merely damaged, move that file out"
        )


def _write_records(layout: DataDirectory, survey: DirectoryScan, aside: Path) -> None:
    changed = [each for place, each in survey.entries.items() if each != survey.recorded.get(place)]
    # Plans last: it is they that show whether the index's other rows are to be taken.
    for entry in sorted(changed, key=lambda each: each.table == "plans"):
        _free_reserve(layout)
        folder, staged = layout.root.joinpath(*entry.place), layout.scratch / new_id()
        entry.write(staged)
        folder.mkdir(exist_ok=True)
        if entry.place not in survey.recorded and (folder / RECORD_FILE).exists():
            _set_aside(folder / RECORD_FILE, aside / "-".join(entry.place), "it is damaged")
        staged.replace(folder / RECORD_FILE)
        flush(folder)
        flush(folder.parent)
        if entry.inferred:
            remedy = "; any name that it had is lost, so PUT /plans/{id}/name"
            _log.warning(
                f"a {entry.table[:-1]} without a record was recovered from the other files"
                + (remedy if entry.table == "plans" else ""),
                extra={"id": entry.key},
            )


def _level_index(
    layout: DataDirectory, old: IndexContents, served: dict[Place, Entry], aside: Path
) -> None:
    unbacked = [
        row
        for place, row in old.entries.items()
        if place not in served or row_of(served[place]) != row_of(row)
    ]
    unlisted = len(served.keys() - old.entries.keys())
    if not (old.damage or unbacked or unlisted):
        return
    _free_reserve(layout)
    fresh = layout.scratch / new_id()
    write_index(fresh, served.values())
    for row in unbacked:
        if row.place not in served:
            _log.warning(
                f"the index listed a {row.table[:-1]} whose files are deleted, lost or set aside",
                extra={"id": row.key, "named": row.record.get("name")},
            )
    keeps_old = bool(old.damage or unbacked) and layout.database.exists()
    if keeps_old:
        # A copy, and before the next step: a crash must not part the index from its log.
        aside.mkdir(parents=True, exist_ok=True)
        for path in filter(Path.exists, layout.index_files):
            shutil.copy(path, aside)
        flush_tree(aside)
    # The old log must never be applied to the new index.
    for path in layout.index_files[1:]:
        path.unlink(missing_ok=True)
    flush(layout.root)
    fresh.replace(layout.database)
    if served or keeps_old:
        _log.warning(
            "the index was rebuilt from the files",
            extra={
                "reason": old.damage or "it did not match them",
                "entries": len(served),
                "not_listed_before": unlisted,
                "old_index": aside if keeps_old else None,
            },
        )


def _set_aside(path: Path, target: Path, reason: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    flush(target.parent)
    _log.warning(
        "files were set aside; once they are mended, move them back and restart",
        extra={"path": path, "moved_to": target, "reason": reason},
    )


def _free_reserve(layout: DataDirectory) -> None:
    """The service must start on a full disk too, since only it deletes entries."""
    layout.reserve.unlink(missing_ok=True)
