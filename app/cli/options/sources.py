"""Finds the files that a run reads, and names the files that it writes for them."""

from __future__ import annotations

import io
import itertools
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InvalidInput
from ...files.input_files import SUFFIXES
from ..terminal import counted, note

STANDARD_INPUT = Path("-")
# File systems allow 255, and a file is first written under a longer name.
_MAX_STEM_BYTES = 200


class Source(NamedTuple):
    path: Path
    # What its outputs are named after: its path within the folder given, or its bare name.
    name: Path
    output: Path | None = None


def listed(paths: Sequence[Path], leave_out: Iterable[Path | str | None]) -> list[Source]:
    """Folders are searched to any depth, in order of name, passing over what is hidden."""
    skipped = {os.path.realpath(path) for path in leave_out if path}
    sources = []
    for path in paths:
        if not os.path.isdir(path):
            sources.append(Source(path, Path(path.name)))
            continue
        files = list(_walk(path, skipped))
        found = [file for file in files if file.suffix.lower() in SUFFIXES]
        if not found:
            raise InvalidInput(f"{path} holds no .npz, .npy, JSON or image file")
        if others := sorted(set(files) - set(found)):
            note(
                f"Passing over {counted(len(others), 'file')} of other kinds, such as {others[0]}."
            )
        sources += [Source(file, file.relative_to(path)) for file in found]
    return sources


def _walk(folder: Path, skipped: set[str]) -> Iterator[Path]:
    def refuse(cause: OSError) -> None:
        raise InvalidInput(f"cannot read {cause.filename}: {cause.strerror}") from cause

    for parent, folders, files in os.walk(folder, onerror=refuse):
        for names in (folders, files):
            shown = (name for name in names if not name.startswith(".") and name != "__MACOSX")
            names[:] = sorted(n for n in shown if os.path.realpath(Path(parent, n)) not in skipped)
        yield from (Path(parent, name) for name in files)


def streamed() -> Iterator[Source]:
    """One file name to a line of standard input, each as soon as it arrives."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding=sys.getfilesystemencoding(), errors="surrogateescape")
    for line in sys.stdin:
        name = line.rstrip("\r\n").removeprefix("\ufeff")
        # Names are often pasted with spaces or quotes around them.
        if name := name if os.path.exists(name) else name.strip().strip('"'):
            yield Source(Path(name), Path(Path(name).name))


def check_output_folder(folder: Path, given: Sequence[Path]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InvalidInput(f"with many inputs, --outputs names a folder, and {folder} is a file")
    if folder.suffix == ".npz" and not folder.is_dir():
        raise InvalidInput(f"with many inputs, --outputs names a folder, not a file like {folder}")
    if not folder.absolute().parent.is_dir():
        raise InvalidInput(f"cannot write {folder}: there is no folder {folder.parent}")
    if os.path.realpath(folder) in map(os.path.realpath, given):
        raise InvalidInput(f"{folder} holds the inputs; name another folder for the outputs")
    if STANDARD_INPUT in given and folder.is_dir() and any(folder.iterdir()):
        raise InvalidInput(
            f"{folder} is not empty, and any file in it might yet be named on standard input; "
            "name a new folder for the outputs"
        )


def with_outputs(
    sources: Iterable[Source], folder: Path, protected: Iterable[Path | str | None]
) -> Iterator[Source]:
    """`cat.png` gives `cat.npz`. A name that is taken or protected becomes `cat-2.npz`."""

    def key(path: Path | str) -> str:
        # Many file systems ignore case and the way that accents are composed.
        return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()

    taken = {key(path) for path in protected if path}
    numbers: dict[str, Iterator[int]] = {}
    for source in sources:
        stem = os.fsencode(source.name.stem.replace("\0", ""))[:_MAX_STEM_BYTES]
        base = folder / source.name.parent / f"{stem.decode(errors='ignore') or 'output'}.npz"
        counter, output = numbers.setdefault(key(base), itertools.count(2)), base
        while key(output) in taken:
            output = base.with_stem(f"{base.stem}-{next(counter)}")
        taken.add(key(output))
        yield source._replace(output=output)
