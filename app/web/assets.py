"""The files in static/, which the service serves and a report holds."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
# The start of both security policies: nothing is fetched, and no string becomes markup or code.
LOCKED_DOWN = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)


@cache
def assets() -> Mapping[str, str]:
    """Each file's text, by name."""
    return {
        each.name: each.read_text(encoding="utf-8")
        for each in (files(__package__) / "static").iterdir()
        if each.name.rpartition(".")[2] in MEDIA_TYPES
    }
