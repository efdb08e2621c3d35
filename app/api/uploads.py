"""Receives a model into a folder of its own, from a multipart form or a bare body."""

from __future__ import annotations

import errno
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import IO

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from partitioner.errors import suggest

from ..errors import InvalidInput, TooLarge
from ..service.service_errors import writing
from ..service.store.layout import MODEL_FILE, RECORD_FILE
from ..service.threads import in_thread
from .bodies import MAX_DOCUMENT_BYTES, chunks, save

MAX_PARTS = 10_000
_MAX_FOLDER_DEPTH = 8

# It logs each fault that it also raises.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


@dataclass
class Upload:
    is_form: bool = False
    has_model: bool = False
    # From the file's name.
    name: str = "model"
    filename: str | None = None
    fields: list[tuple[str, bytes]] = field(default_factory=list)
    # The fields that were sent as files.
    attached: set[str] = field(default_factory=set)


async def receive_model(
    request: Request, folder: Path, known: Collection[str], large: Mapping[str, Path] | None = None
) -> Upload:
    """`known` names the fields that a form may have besides `model` and `weights`.

    Those in `large` are not held in memory, but written to their paths.
    """
    kind, options = parse_options_header(request.headers.get("content-type", ""))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        await save(chunks(request), folder / MODEL_FILE)
        return Upload(has_model=True)
    with writing():
        form = _Form(folder, known, large or {})
        try:
            parser = form.parser(options[b"boundary"])
            async for chunk in chunks(request):
                await in_thread(parser.write, chunk)
        except FormParserError as cause:
            raise InvalidInput(
                f"Content-Type says multipart/form-data, which the body is not: {cause}"
            ) from cause
        finally:
            form.close_file()
    if not form.ended:
        raise InvalidInput("the multipart body is cut short")
    if not form.upload.has_model:
        raise InvalidInput("the form has no `model`; with curl, add -F model=@model.onnx")
    return form.upload


class _Form:
    def __init__(self, folder: Path, known: Collection[str], large: Mapping[str, Path]) -> None:
        self.upload, self.ended = Upload(is_form=True), False
        self._folder, self._known = folder, ["model", "weights", *known]
        self._large = large
        self._file: IO[bytes] | None = None
        self._header, self._headers = bytearray(), dict[bytes, bytes]()
        self._name, self._value = "", bytearray()
        self._parts = self._held_bytes = 0

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_field": self._header_text,
                "on_header_value": self._header_value,
                "on_header_end": self._header_end,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._data,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _header_text(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        self._check_header()

    def _header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]
        self._check_header()

    def _check_header(self) -> None:
        if len(self._header) + len(self._value) > 8192 or len(self._headers) > 16:
            raise TooLarge("a part of the form has too many or too long headers")

    def _header_end(self) -> None:
        self._headers[bytes(self._header).lower()] = bytes(self._value)
        self._header.clear()
        self._value.clear()

    def _begin_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise TooLarge(f"the form has more than {MAX_PARTS:,} parts, the limit")
        _, options = parse_options_header(self._headers.get(b"content-disposition", b""))
        self._name = name = options.get(b"name", b"").decode(errors="replace")
        filename = options.get(b"filename", b"").decode(errors="replace")
        if name not in self._known:
            raise InvalidInput(
                f"the form has the unknown field {name!r}{suggest(name, self._known)}"
            )
        if name == "weights":
            self._file = _create_weight_file(self._folder, filename)
        elif name == "model" and self.upload.has_model:
            both = f", {self.upload.filename} and {filename:.200}" * bool(
                self.upload.filename and filename
            )
            raise InvalidInput(
                f"the form has two models{both}; send one at a time, and weight files as `weights`"
            )
        elif name == "model":
            self.upload.has_model = True
            self.upload.name = PureWindowsPath(filename).stem[:200] or "model"
            self.upload.filename = filename[-200:] or None
            self._file = (self._folder / MODEL_FILE).open("wb")
        elif name in self._large and self._large[name].exists():
            raise InvalidInput(f"the form gives {name!r} twice")
        elif name in self._large:
            self._file = self._large[name].open("wb")
        if filename:
            self.upload.attached.add(name)

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(memoryview(data)[start:end])
            return
        self._held_bytes += end - start
        if self._held_bytes > MAX_DOCUMENT_BYTES:
            raise TooLarge(f"the form's fields hold more than {MAX_DOCUMENT_BYTES:,} bytes")
        self._value += data[start:end]

    def _end_part(self) -> None:
        if self._file is None:
            self.upload.fields.append((self._name, bytes(self._value)))
        self._value.clear()
        self.close_file()

    def _end(self) -> None:
        self.ended = True


def _create_weight_file(folder: Path, filename: str) -> IO[bytes]:
    # Read the Windows way, which also catches what is absolute or climbs on POSIX.
    path = PureWindowsPath(filename)
    is_plain = 0 < len(path.parts) <= _MAX_FOLDER_DEPTH and not path.anchor and "\0" not in filename
    if not is_plain or ".." in path.parts or path.parts[0].lower() in (MODEL_FILE, RECORD_FILE):
        raise InvalidInput(
            "a weight file needs the name by which the model refers to it, within the model's "
            f"folder, not {filename!r:.200}"
        )
    target = folder.joinpath(*path.parts)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        return target.open("xb")
    except OSError as cause:
        if cause.errno in (errno.EEXIST, errno.ENOTDIR):
            raise InvalidInput(f"the weight file {filename!r:.200} clashes with another") from cause
        if cause.errno in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
            raise InvalidInput(f"weight file {filename!r:.200}: {cause.strerror}") from cause
        raise
