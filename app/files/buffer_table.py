"""MiniMalloc's CSV of buffers, read as spreadsheets save it and written back with offsets."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from partitioner.memory.allocator import fault_in

from ..memory import Buffer
from .spreadsheet import read_sheet

_COLUMNS = ("id", "lower", "upper", "size")

# Digits, perhaps in groups of three, perhaps with zeros for decimals. A lone point or comma before
# three digits is left out, since it means thousands in one country and decimals in the next.
_WHOLE_NUMBER = re.compile(
    r"""(?P<whole>[+-]?(?: \d{1,30}
                         | [1-9]\d{0,2} (?: [\s'’] \d{3} ){1,9}
                         | [1-9]\d{0,2} (?: (?:,\d{3}){2,9} | (?:\.\d{3}){2,9} )
                         | [1-9]\d{0,2} (?: ,\d{3}(?=\.) | \.\d{3}(?=,) ) ))
        (?: [.,] (?: 00? | 0{4,} ) )?""",
    re.VERBOSE,
)
_ONE_COMMA_GROUP = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SCIENTIFIC = re.compile(r"[+-]?\d(?:[.,](?P<decimals>\d{1,30}))?[eE]\+?(?P<power>\d\d?)")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_FORMULA = re.compile(r"[=@]|[+-](?![\d.,]*$)")


@dataclass(frozen=True, slots=True)
class BufferTable:
    ids: list[str]
    buffers: list[Buffer]
    other_columns: list[str]
    other_cells: list[list[str]]


def read_table(data: bytes, source: str, alignment: int = 1) -> BufferTable:
    """Parse a file's bytes. Errors name `source` and the line."""
    sheet = read_sheet(data, source, _COLUMNS)
    header = sheet.header.cells
    others = [at for at, name in enumerate(sheet.columns) if name not in (*_COLUMNS, "offset")]
    line_of: dict[str, int] = {}
    buffers, other_cells = [], []
    for row in sheet.rows:
        with sheet.naming(row):
            cells = sheet.by_column(row)
            buffers.append(_buffer(cells, sheet.delimiter, alignment))
            if _TOTAL.fullmatch(cells["id"]) and _last_sums_the_rest(buffers):
                raise ValueError("it totals the rows above; delete it, or rename it if it is real")
            if (first := line_of.setdefault(cells["id"], row.line)) != row.line:
                raise ValueError(f"the id {cells['id'][:40]!r} is already used on line {first}")
        other_cells.append([row.cell(at) for at in others])
    used = [n for n, at in enumerate(others) if header[at] or any(row[n] for row in other_cells)]
    return BufferTable(
        list(line_of),
        buffers,
        [header[others[n]] for n in used],
        [[row[n] for n in used] for row in other_cells],
    )


def write_table(table: BufferTable, offsets: Sequence[int]) -> bytes:
    """The table as plain comma-separated text: MiniMalloc's five columns, then any others."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*_COLUMNS, "offset", *map(_as_text, table.other_columns)])
    rows = zip(table.ids, table.buffers, offsets, table.other_cells, strict=True)
    for name, buffer, offset, others in rows:
        numbers = buffer.lower, buffer.upper, buffer.size, offset
        writer.writerow([_as_text(name), *numbers, *map(_as_text, others)])
    return out.getvalue().encode("utf-8", "surrogateescape")


def _last_sums_the_rest(buffers: list[Buffer]) -> bool:
    return len(buffers) > 2 and buffers[-1].size == sum(buffer.size for buffer in buffers[:-1])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _buffer(row: dict[str, str], delimiter: str, alignment: int) -> Buffer:
    buffer = Buffer(*(_whole_number(row[name], name, delimiter) for name in _COLUMNS[1:]))
    if not row["id"]:
        raise ValueError("id is empty")
    if fault := fault_in(buffer):
        raise ValueError(fault)
    # MiniMalloc's optional column. To pass over it would give offsets that break its rule.
    if row.get("alignment"):
        wanted = _whole_number(row["alignment"], "alignment", delimiter)
        if wanted < 1 or alignment % wanted:
            raise ValueError(
                f"it asks for an alignment of {wanted}, but all buffers share one, now "
                f"{alignment}; pass an --alignment that is a multiple of every row's"
            )
    return buffer


def _whole_number(cell: str, column: str, delimiter: str) -> int:
    if not cell:
        raise ValueError(f"{column} is empty")
    # Where commas part the cells, they are not the decimal mark.
    if delimiter == "," and _ONE_COMMA_GROUP.fullmatch(cell):
        return int(cell.replace(",", ""))
    if match := _WHOLE_NUMBER.fullmatch(cell):
        return int(re.sub(r"[^\d-]", "", match["whole"]))
    if match := _SCIENTIFIC.fullmatch(cell):
        value = Fraction(cell.replace(",", "."))
        if value and len(match["decimals"] or "") < int(match["power"]):
            raise ValueError(f"{column} is {cell!r}, which may be rounded; save it with all digits")
        if value.denominator == 1:
            return int(value)
    raise ValueError(f"{column} is {cell[:40]!r}; write a whole number in plain digits, like 4096")
