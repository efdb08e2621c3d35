"""Tables as spreadsheets save them: any delimiter, under title rows, with empty rows between."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..errors import InvalidInput

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100
_SUMMARY = re.compile(
    r"(?:grand |sub-?)?(?:totals?|sum|averages?|avg\.?|(?:geo ?)?mean|median)(?: time)?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Row:
    # The line on which it starts.
    line: int
    # As saved, so there may be more or fewer than the header has.
    cells: list[str]

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""


@dataclass(frozen=True, slots=True)
class Sheet:
    source: str
    delimiter: str
    # The lines above the header, each as one cell.
    titles: list[Row]
    header: Row
    # What each of the header's cells stands for.
    columns: list[str]
    # Those that hold anything.
    rows: list[Row]

    def by_column(self, row: Row) -> dict[str, str]:
        if any(row.cells[len(self.columns) :]):
            advice = "; put quotes around a cell that has commas" if self.delimiter == "," else ""
            raise ValueError(
                f"it has {len(row.cells)} cells, but the header has {len(self.columns)}{advice}"
            )
        return {name: row.cell(at) for at, name in enumerate(self.columns)}

    @contextmanager
    def naming(self, row: Row) -> Iterator[None]:
        """Turns a ValueError into an error that names the file and the row's line."""
        try:
            yield
        except ValueError as error:
            raise InvalidInput(f"{self.source}, line {row.line}: {error}") from None


def text_of(data: bytes, source: str) -> str:
    """Bytes that are not UTF-8 can only be in names, and are kept as they came."""
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeError as error:
        raise InvalidInput(f"{source} is not a text file: {error}") from None


def read_sheet(
    data: bytes,
    source: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    column_of: Callable[[str], str] = str.lower,
) -> Sheet:
    """The header is the first line that has the required columns, as `column_of` names them."""
    lines = io.StringIO(text_of(data, source), newline="").readlines()
    delimiter, header = _find_header(lines, source, required, column_of)
    columns = [column_of(cell) for cell in header.cells]
    if twice := [name for name in (*required, *optional) if columns.count(name) > 1]:
        both = " and ".join(repr(cell) for cell in header.cells if column_of(cell) == twice[0])
        raise InvalidInput(
            f"{source}, line {header.line}: two columns are named {twice[0]} or mean it: {both}"
        )
    titles = [Row(number, [line]) for number, line in enumerate(lines[: header.line - 1], 1)]
    # Tables that were joined end to end repeat their header.
    rows = [r for r in _rows(lines, header.line, delimiter, source) if r.cells != header.cells]
    return Sheet(source, delimiter, titles, header, columns, rows)


def is_summary(label: str) -> bool:
    """Whether a row with this label would be a total or an average of the others."""
    return bool(_SUMMARY.fullmatch(label))


def _find_header(
    lines: list[str], source: str, required: Sequence[str], column_of: Callable[[str], str]
) -> tuple[str, Row]:
    nearest: tuple[int, Sequence[str]] = 0, required
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip() for cell in next(reader, [])]
            columns = {column_of(cell) for cell in header}
            missing = [name for name in required if name not in columns]
            if not missing:
                return delimiter, Row(number, header)
            if len(missing) < len(nearest[1]):
                nearest = number, missing
    number, lacking = nearest
    if number:
        raise InvalidInput(
            f"{source}, line {number}: the header lacks {' and '.join(lacking)}; "
            f"it needs {','.join(required)}"
        )
    raise InvalidInput(f"{source} has no header; it must be CSV that starts {','.join(required)}")


def _rows(lines: list[str], skipped: int, delimiter: str, source: str) -> Iterator[Row]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"{source}, line {line}: {error}; is a quote left open?") from None
