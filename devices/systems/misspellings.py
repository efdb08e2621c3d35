"""Tells a misspelt operation type from a vendor's own. Suggestions go by ONNX's names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache

from partitioner.formats.lookup import all_formats
from partitioner.formats.onnx.operators import NEWEST_OPSET, find_schema, known_types, split_type
from partitioner.formats.tflite.operator_types import NEAREST_ONNX

# Which domain is meant where several have a name. Others come after these.
_LIKELY_DOMAINS = ("", "com.microsoft", "ai.onnx.ml")
_ONNX_DOMAIN_SPELLINGS = ("aionnx", "onnx")
# From this length on a name may be two edits away, or cut short, and still be meant.
_LONG_NAME = 7


def is_known(op_type: str) -> bool:
    """Whether a system file may name this type without it being a vendor's."""
    # ONNX's first: asking TFLite loads LiteRT.
    return op_type in known_types() or any(each.knows(op_type) for each in all_formats())


def onnx_type_for(op_type: str) -> str | None:
    """The nearest, for a type that only TFLite has."""
    return None if op_type in known_types() else NEAREST_ONNX.get(op_type)


def types_meant(written: str) -> list[str]:
    """For an unknown type: the nearest known one, or several that lack commas between them.

    Empty if it resembles none, and so is taken for a vendor's.
    """
    if same := _by_spelling().get(_spelling(written)):
        return [same]
    pieces = re.findall(r"\w[\w.:]*", written)
    if len(pieces) > 1 and re.search(r"[\s,;]", written):
        return [piece if is_known(piece) else _nearest(piece) or piece for piece in pieces]
    # Another mark in the comma's place.
    if len(pieces := re.findall(r"[^\W_]+", written)) > 1 and all(map(is_known, pieces)):
        return pieces
    return _run_together(written) or list(filter(None, [_nearest(written)]))


@lru_cache(maxsize=1024)
def attributes_of(op_type: str) -> frozenset[str] | None:
    """Those that it has in any opset. None if ONNX does not define it."""
    if not is_known(op_type) or split_type(op_type)[0]:
        return None
    names: set[str] | None = None
    version = NEWEST_OPSET
    while schema := find_schema(op_type, {"": version}):
        names, version = {*(names or ()), *schema.attributes}, schema.since_version - 1
    return None if names is None else frozenset(names)


def _spelling(name: str) -> str:
    """Without what frameworks disagree on: `avg_pool2d` is `averagepool`."""
    bare = re.sub(r"[\W_]", "", name.lower()).replace("avg", "average")
    return re.sub(r"[123]d$", "", bare)


@cache
def _by_spelling() -> Mapping[str, str]:
    """Each type under its full name, and under its name without a domain."""

    def likelihood(op_type: str) -> int:
        domain = split_type(op_type)[0]
        return _LIKELY_DOMAINS.index(domain) if domain in _LIKELY_DOMAINS else len(_LIKELY_DOMAINS)

    found: dict[str, str] = {}
    for op_type in sorted(known_types(), key=likelihood):
        domain, name = split_type(op_type)
        for prefix in ("", *([domain] if domain else _ONNX_DOMAIN_SPELLINGS)):
            found.setdefault(_spelling(prefix + name), op_type)
    return found


@cache
def _names() -> Mapping[str, str]:
    return {s: t for s, t in _by_spelling().items() if s == _spelling(split_type(t)[1])}


@cache
def _domains() -> frozenset[str]:
    domains = {_spelling(split_type(op_type)[0]) for op_type in known_types()}
    return frozenset({*domains, *_ONNX_DOMAIN_SPELLINGS} - {""})


def _run_together(written: str) -> list[str]:
    """The fewest known types that spell it when joined."""
    splits: dict[int, list[str]] = {0: []}
    for start in range(len(written)):
        for end in range(start + 1, len(written) + 1) if start in splits else ():
            if written[start:end] in known_types():
                split = [*splits[start], written[start:end]]
                splits[end] = min(splits.get(end, split), split, key=len)
    return splits.get(len(written), [])


def _nearest(written: str) -> str | None:
    domain, name = split_type(written.strip(":"))
    if domain and not any(_is_slip(_spelling(domain), known) for known in _domains()):
        return None
    spelling = _spelling(name)
    near = [
        known
        for known in _names()
        if _is_slip(spelling, known)
        # `LayerNorm`, and `Convolution`; but not `ConvBlock`.
        or (len(spelling) >= _LONG_NAME and known.startswith(spelling))
        or (len(known) > 2 and spelling.startswith(known) and _goes_on(name, len(known)))
    ]
    if not near:
        return None
    nearest = min(near, key=lambda known: _edits(spelling, known))
    return _by_spelling().get(_spelling(domain) + nearest, _names()[nearest])


def _goes_on(name: str, position: int) -> bool:
    """Whether its last word spans this position."""
    name = re.sub(r"[123][dD]$", "", name)
    return name.isalpha() and name[position:].islower()


def _is_slip(written: str, known: str) -> bool:
    most = 2 if len(known) >= _LONG_NAME else 1
    # The first two tests are the cheap ones. A longer name has a vendor's prefix or suffix.
    return (
        -most <= len(written) - len(known) <= 1
        and len(set(written) ^ set(known)) <= 2 * most
        and _edits(written, known) <= most
    )


def _edits(first: str, second: str) -> int:
    """Damerau-Levenshtein distance, restricted: a swap of neighbours counts as one edit."""
    rows = [list(range(len(second) + 1))]
    for i, a in enumerate(first, 1):
        row = [i]
        for j, b in enumerate(second, 1):
            cost = min(row[j - 1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (a != b))
            if i > 1 and j > 1 and a == second[j - 2] and b == first[i - 2]:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
