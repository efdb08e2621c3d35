"""A table of `operation,us`."""

from __future__ import annotations

from partitioner.errors import suggest
from partitioner.graph.rewriting import nested_operations
from partitioner.tuning.importing.profile import Profile, ProfileRow

from ... import Graph
from ..spreadsheet import is_summary, read_sheet
from ..time_column import TimeColumn, unit_in_header

# Each suggestion searches all the model's names.
_MOST_SUGGESTIONS = 20


def read_plain_table(data: bytes, source: str, model: Graph, graph: Graph) -> Profile:
    sheet = read_sheet(data, source, ("operation", "us"), column_of=_column_of)
    known = {*graph.by_name, *graph.folded, *(op.name for op in nested_operations(model))}
    times, line_of = TimeColumn(sheet, "us"), dict[str, int]()
    rows, notes, misses = [], [], 0
    for row in sheet.rows:
        with sheet.naming(row):
            name = sheet.by_column(row)["operation"]
            if name not in known and is_summary(name):
                notes.append(f"line {row.line}, {name!r}, sums up other rows and is passed over")
                continue
            if not name:
                raise ValueError("operation is empty; name it, or delete the row if it is a total")
            if (first := line_of.setdefault(name, row.line)) != row.line:
                raise ValueError(f"{name[:80]!r} has a time on line {first} already; keep one")
            us = times.read(row, "us")
        if name in known:
            rows.append(ProfileRow(name, us, row.line, operation=name))
            continue
        misses += 1
        hint = suggest(name, graph.by_name) if misses <= _MOST_SUGGESTIONS else ""
        rows.append(ProfileRow(name, us, row.line, remark=f"names no operation{hint}"))
    cause = "use the names that `hetplan plan --json` lists, or check that it is the right model"
    return Profile("table", rows, cause, notes)


def _column_of(title: str) -> str:
    return "us" if unit_in_header(title) else title.lower()
