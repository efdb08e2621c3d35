"""Finds a format by its name, or by a file's first bytes. Each is imported on first use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

from partitioner.errors import InvalidModel
from partitioner.formats.protocol import Content, Format
from partitioner.graph import Graph

# In the order in which they sniff a file. ONNX has no signature, and takes what is left.
_BUILT_IN = {
    "tflite": "partitioner.formats.tflite.tflite_format:TfliteFormat",
    "description": "partitioner.formats.description.description_format:DescriptionFormat",
    "onnx": "partitioner.formats.onnx.onnx_format:OnnxFormat",
}
_SNIFFED_BYTES = 4096
_loaded: dict[str, Format] = {}


def format_of(graph: Graph) -> Format:
    return _loaded.get(graph.format) or _load(graph.format)


def sniff(content: Content) -> Format:
    return next(each for each in all_formats() if each.sniff(content[:_SNIFFED_BYTES]))


def all_formats() -> Iterator[Format]:
    for name in [*(name for name in list(_loaded) if name not in _BUILT_IN), *_BUILT_IN]:
        yield _loaded.get(name) or _load(name)


@contextmanager
def registered_format(name: str, added: Format) -> Iterator[None]:
    """Within the block, this process knows one more format, which sniffs before the others."""
    if name in _BUILT_IN or name in _loaded:
        raise ValueError(f"there is a format named {name!r} already")
    _loaded[name] = added
    try:
        yield
    finally:
        del _loaded[name]


def _load(name: str) -> Format:
    if name not in _BUILT_IN:
        raise InvalidModel(f"the model's format, {name!r}, is not known to this process")
    return _loaded.setdefault(name, resolve_name(_BUILT_IN[name])())
