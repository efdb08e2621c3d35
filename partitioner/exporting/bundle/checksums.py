"""Opens a bundle's files: only those in its folder, and only as they were written."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from partitioner.documents import parse_json, read_file
from partitioner.errors import InvalidModel
from partitioner.exporting.bundle import manifest as names
from partitioner.formats.folders import is_model_folder
from partitioner.formats.weights import WeightFile

_CHECKSUM_LINE = re.compile(rf"([0-9a-f]{{64}}) [ *]({names.FILE_NAME})")


def bundle_folder(path: str | os.PathLike[str]) -> Path | None:
    """The folder, if the path is one and holds no model, or is the manifest in one."""
    given = Path(path)
    if given.is_dir():
        return None if is_model_folder(given) else given
    is_manifest = given.name == names.MANIFEST and (given.parent / names.CHECKSUMS).exists()
    return given.parent if is_manifest else None


class BundleFiles:
    """Raises InvalidModel, with messages that leave naming the bundle to the caller."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if not (folder / names.MANIFEST).exists():
            raise InvalidModel(f"it is not a bundle: there is no {names.MANIFEST} in it")
        # First, because another version may keep its checksums in another way.
        _check_version(self._parse(names.MANIFEST, self._unchecked(names.MANIFEST)))
        self._checksums = {}
        listing = self._unchecked(names.CHECKSUMS).decode(errors="replace")
        for number, line in enumerate(listing.splitlines(), 1):
            if not (match := _CHECKSUM_LINE.fullmatch(line)):
                raise InvalidModel(
                    f"line {number} of {names.CHECKSUMS} is not a checksum and a plain file name"
                )
            self._checksums[match[2]] = match[1]

    def read(self, name: str) -> bytes:
        content = self._unchecked(name)
        self._check(name, hashlib.sha256(content).hexdigest())
        return content

    def document(self, name: str) -> Any:
        return self._parse(name, self.read(name))

    def weights(self) -> WeightFile:
        path = self._path(names.WEIGHTS)
        try:
            file = WeightFile(path.open("rb", buffering=0), os.fspath(path))
            self._check(names.WEIGHTS, file.digest(0, file.size))
        except OSError as cause:
            raise InvalidModel(f"cannot read {names.WEIGHTS}: {cause.strerror}") from cause
        return file

    def _unchecked(self, name: str) -> bytes:
        return read_file(self._path(name), InvalidModel)

    def _path(self, name: str) -> Path:
        path = self._folder / name
        if path.is_symlink():
            raise InvalidModel(f"{name} is a link; a bundle must hold its files itself")
        if not path.is_file():
            raise InvalidModel(f"{name} is missing; copy or export the bundle again")
        return path

    def _check(self, name: str, digest: str) -> None:
        if name not in self._checksums:
            raise InvalidModel(f"{names.CHECKSUMS} has no checksum for {name}")
        if digest != self._checksums[name]:
            raise InvalidModel(
                f"{name} does not match its checksum: it was damaged or changed after the export; "
                "copy or export the bundle again"
            )

    @staticmethod
    def _parse(name: str, content: bytes) -> Any:
        return parse_json(content, lambda message: InvalidModel(f"{name}: {message}"))


def _check_version(manifest: Any) -> None:
    if not isinstance(manifest, dict) or manifest.get("format") != names.FORMAT:
        raise InvalidModel(f"{names.MANIFEST} does not describe a hetplan bundle")
    if (version := manifest.get("format_version")) != names.FORMAT_VERSION:
        raise InvalidModel(
            f"this hetplan reads bundles of version {names.FORMAT_VERSION}, not {version!r:.20}; "
            "upgrade it, or export the bundle again"
        )
