"""Walks an ONNX file's bytes, so that its large initializers can stay in the file."""

from __future__ import annotations

from collections.abc import Iterator

from partitioner.formats.protocol import Content
from partitioner.formats.weights import LARGE_BYTES

_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# Offset and length in the file.
Span = tuple[int, int]


class Malformed(Exception):
    pass


class Truncated(Malformed):
    pass


def without_large_initializers(content: Content) -> tuple[bytes, dict[int, Span]]:
    """The model without their raw data, and where that lies, by initializer's position."""
    spans: dict[int, Span] = {}
    position = 0

    def strip_tensor(start: int, end: int) -> bytes:
        kept = []
        for number, field_start, payload, field_end in _fields(content, start, end):
            if number == _TENSOR_RAW_DATA and field_end - payload >= LARGE_BYTES:
                spans[position] = (payload, field_end - payload)
            else:
                kept.append(content[field_start:field_end])
        return b"".join(kept)

    def strip_graph(start: int, end: int) -> bytes:
        nonlocal position
        kept = []
        for number, field_start, payload, field_end in _fields(content, start, end):
            if number == _GRAPH_INITIALIZER:
                kept.append(_delimited(number, strip_tensor(payload, field_end)))
                position += 1
            else:
                kept.append(content[field_start:field_end])
        return b"".join(kept)

    model = b"".join(
        _delimited(number, strip_graph(payload, end))
        if number == _MODEL_GRAPH
        else content[start:end]
        for number, start, payload, end in _fields(content, 0, len(content))
    )
    return model, spans


def _fields(content: Content, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Number (0 unless length-delimited), start, start of the payload, and end of each field."""
    while start < end:
        key, payload = _varint(content, start, end)
        wire_type = key & 7
        if wire_type == _DELIMITED:
            length, payload = _varint(content, payload, end)
        elif wire_type == _VARINT:
            length = _varint(content, payload, end)[1] - payload
        elif wire_type in (_FIXED64, _FIXED32):
            length = 8 if wire_type == _FIXED64 else 4
        else:
            raise Malformed(f"byte {start} does not start a field")
        if payload + length > end:
            fault = Truncated if end == len(content) else Malformed
            raise fault(f"the field at byte {start} needs {payload + length - end:,} more bytes")
        yield key >> 3 if wire_type == _DELIMITED else 0, start, payload, payload + length
        start = payload + length


def _varint(content: Content, start: int, end: int) -> tuple[int, int]:
    value = 0
    for position in range(start, min(end, start + 10)):
        value |= (content[position] & 0x7F) << 7 * (position - start)
        if content[position] < 0x80:
            return value, position + 1
    fault = Truncated if end == len(content) < start + 10 else Malformed
    raise fault(f"the number at byte {start} does not end")


def _delimited(number: int, payload: bytes) -> bytes:
    header, length = bytearray([number << 3 | _DELIMITED]), len(payload)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
