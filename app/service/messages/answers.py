"""The forms in which a run or an execution is answered."""

from __future__ import annotations

import io
import secrets
from collections.abc import Mapping
from typing import Literal, TypedDict

from ...files.npz import flattened, write_npz
from ...types import Value

JSON, NPZ, MULTIPART = "application/json", "application/x-npz", "multipart/form-data"
# A browser holds them all in its memory, whether or not they are ever saved.
MAX_ATTACHED_BYTES = 256 << 20


class Form(TypedDict):
    # `multipart` is the JSON together with an .npz of the very outputs that it describes.
    encoding: Literal["json", "npz", "multipart"]
    # Whether the JSON has the tensors in full.
    values: bool
    # Whether it has their previews, and estimates for the shapes that were given.
    detail: bool


def media_type(form: Form, content: bytes) -> str:
    if form["encoding"] != "multipart":
        return NPZ if form["encoding"] == "npz" else JSON
    boundary = content[2 : content.index(b"\r")].decode()
    return f"{MULTIPART}; boundary={boundary}"


def wrapped(form: Form, report: bytes, outputs: Mapping[str, Value] | None) -> bytes:
    if form["encoding"] != "multipart":
        return report
    parts = [('name="report"', JSON, report)]
    if outputs is not None and _size(outputs) <= MAX_ATTACHED_BYTES:
        parts.append(('name="outputs"; filename="outputs.npz"', NPZ, npz_bytes(outputs)))
    boundary, pieces = f"--{secrets.token_hex(16)}", []
    for names, kind, content in parts:
        head = f"Content-Disposition: form-data; {names}\r\nContent-Type: {kind}"
        pieces += [f"{boundary}\r\n{head}\r\n\r\n".encode(), content, b"\r\n"]
    return b"".join([*pieces, f"{boundary}--\r\n".encode()])


def npz_bytes(values: Mapping[str, Value]) -> bytes:
    archive = io.BytesIO()
    write_npz(archive, values)
    return archive.getvalue()


def _size(values: Mapping[str, Value]) -> int:
    return sum(array.nbytes for array in flattened(values).values())
