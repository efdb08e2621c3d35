"""The operator profile that LiteRT's `benchmark_model` writes.

It has tables for initialisation and then for the timed runs. Each of the two has a `Run Order`
table for every subgraph and for a delegate's insides, followed by tables that only repeat it.
"""

from __future__ import annotations

import re
from dataclasses import replace

from partitioner.tuning.importing.profile import CPU, Profile, ProfileRow

from ... import Graph
from ...errors import InvalidInput
from ..spreadsheet import Row, Sheet, read_sheet
from ..time_column import TimeColumn

_COLUMNS = ("node type", "ms", "%", "times called", "name")
_PRIMARY = "0"
_NO_OPERATOR = "is not an operator"
# An operator's row is named by its outputs and its index.
_OPERATOR = re.compile(r"\[(?P<outputs>.*)\]:(?P<index>\d{1,9})", re.DOTALL)
_SUBGRAPH = re.compile(r"Subgraph \(index: (\d+).*profile:")
_IF_NOTHING_MATCHES = (
    "either it is another model's, or a delegate ran the operators, and LiteRT does not time those "
    "by name. For the CPU, profile with --use_xnnpack=false; for another delegate, fit the "
    "device's speed to whole models' times instead"
)


def read_litert_csv(data: bytes, source: str, model: Graph) -> Profile:
    sheet = read_sheet(data, source, _COLUMNS, column_of=_column_of)
    tables = {
        subgraph: _rows(replace(sheet, rows=rows), model, subgraph == _PRIMARY)
        for subgraph, rows in _run_order_tables(sheet).items()
    }
    if not tables:
        raise InvalidInput(
            f"{source} has no `Run Order` table for the regular runs; it may be cut short"
        )
    primary = tables.get(_PRIMARY, [])
    # A body's time is within its caller's, so the other tables matter only if the first never ran.
    if any(row.remark != _NO_OPERATOR for row in primary):
        return Profile("litert", primary, _IF_NOTHING_MATCHES)
    index = max(tables, key=lambda key: sum(1 if row.operation else -1 for row in tables[key]))
    note = f"the times are subgraph {index}'s; check that the model is at the signature that ran"
    return Profile("litert", tables[index], _IF_NOTHING_MATCHES, [note])


def _column_of(title: str) -> str:
    name = title.lower().strip("[]")
    return "ms" if name in ("avg_ms", "avg ms") else name


def _run_order_tables(sheet: Sheet) -> dict[str, list[Row]]:
    """Those of the timed runs, by subgraph."""
    tables: dict[str, list[Row]] = {}
    is_timed, in_run_order = True, True
    subgraph: str | None = _PRIMARY
    for row in [*sheet.titles, *sheet.rows]:
        text = " ".join(row.cells).strip()
        if "Profiling Info for" in text:
            is_timed, subgraph = "Regular" in text, _PRIMARY
            if is_timed and tables:
                with sheet.naming(row):
                    raise ValueError("a second benchmark starts here; keep one")
        elif text.startswith("Delegate internal"):
            subgraph = None
        elif heading := _SUBGRAPH.match(text):
            subgraph = heading[1]
        elif "=====" in text:
            in_run_order = "Run Order" in text
        elif is_timed and in_run_order and subgraph and row.line > sheet.header.line:
            tables.setdefault(subgraph, []).append(_with_type_in_one_cell(row, sheet))
    return tables


def _with_type_in_one_cell(row: Row, sheet: Sheet) -> Row:
    """The tool does not quote a type such as `Convolution (NHWC, F32) IGEMM`."""
    start, percent = sheet.columns.index("node type"), sheet.columns.index("%")
    found = next((at for at, cell in enumerate(row.cells) if cell.endswith("%")), percent)
    end = start + 1 + max(0, found - percent)
    return Row(row.line, [*row.cells[:start], ", ".join(row.cells[start:end]), *row.cells[end:]])


def _rows(table: Sheet, model: Graph, is_primary: bool) -> list[ProfileRow]:
    times, rows = TimeColumn(table, "ms"), []
    for row in table.rows:
        with table.naming(row):
            cells = table.by_column(row)
            if not cells["name"] or not cells["times called"].isdecimal():
                raise ValueError("it lacks a name or `times called`; is the file cut short?")
            # The mean is of calls, and the count is rounded down.
            us = times.read(row, "us") * max(1, int(cells["times called"][:9]))
        named = _named(cells["node type"], cells["name"], model, is_primary)
        rows.append(replace(named, us=us, line=row.line))
    return rows


def _named(kind: str, name: str, model: Graph, is_primary: bool) -> ProfileRow:
    row, operator = ProfileRow(name, 0.0, provider=CPU), _OPERATOR.fullmatch(name)
    if name.startswith("Delegate/"):
        return replace(row, remark="is a delegate's kernel, under the delegate's own number")
    if not operator:
        return replace(row, remark=_NO_OPERATOR)
    kind, index = kind.partition("/")[0], int(operator["index"])
    row = replace(row, name=f"{kind} {name}")
    op = model.by_name.get(f"{kind}_{index}") or model.by_name.get(f"custom:{kind}_{index}")
    if op is None and "delegate" in kind.lower():
        provider = CPU if "xnnpack" in kind.lower() else kind
        return replace(row, provider=provider, remark="is one time for all that a delegate took")
    if op is None:
        return replace(row, remark=f"the model has no {kind} at index {index}")
    # For any other subgraph, the tool prints the names of the first one's tensors.
    if is_primary and not _may_be_named(op.writes[0], operator["outputs"]):
        return replace(row, remark=f"the model's {op.name} writes {op.writes[0]!r} instead")
    return replace(row, operation=op.name)


def _may_be_named(output: str, listed: str) -> bool:
    """Loading numbers a repeated name and makes up a missing one. The tool replaces commas."""
    listed, own = (re.sub(r"[,\s]|#\d+$", "", text) for text in (listed, output))
    return listed.startswith(own) or bool(re.fullmatch(r"tensor_\d+|.*:done", own))
