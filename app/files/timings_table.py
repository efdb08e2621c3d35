"""The table of whole models' times that a device's speed is fitted to."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass

from ..assignments import parse_shapes
from ..errors import InvalidInput
from .spreadsheet import Row, Sheet, is_summary, read_sheet
from .time_column import TimeColumn, unit_in_header

_PRECISIONS = {
    spelling: precision
    for precision, spellings in {
        "float32": "float32 fp32 f32 single",
        "float16": "float16 fp16 f16 half",
        "int8": "int8 uint8 i8 u8 w8a8 a8w8 quant8 8bit",
    }.items()
    for spelling in spellings.split()
}
# A space parts two shapes only if a name follows it, so `x=1, 3` is one.
_BETWEEN_SHAPES = re.compile(r"\s*;\s*|(?<=[\d\])=]),?\s+(?=[^\s=]+=)")


@dataclass(frozen=True, slots=True)
class TimingRow:
    line: int
    # The path as written, with forward slashes.
    model: str
    ms: float
    # float32, float16 or int8.
    precision: str | None
    # By input. A shape that was written without a name is under "".
    shapes: dict[str, tuple[int, ...]]


def read_timings(data: bytes, source: str) -> list[TimingRow]:
    """Parse a file's bytes. Errors name `source` and the line."""
    sheet = read_sheet(data, source, ("model", "ms"), ("precision", "shape"), _column_of)
    with sheet.naming(sheet.header):
        _refuse_misnamed(sheet, "precision", _precision, unmistakable=r".+")
        _refuse_misnamed(sheet, "shape", _shapes, unmistakable=r".+=\d+[,x].+|\d+(?:[,x]\d+){3,}")
        if not sheet.rows:
            raise ValueError("there are no timings under the header")
    times, timings = TimeColumn(sheet, "ms"), []
    for row in sheet.rows:
        with sheet.naming(row):
            timings.append(_timing(row, sheet.by_column(row), times))
    return timings


def _column_of(title: str) -> str:
    return "ms" if unit_in_header(title) else title.lower()


def _timing(row: Row, cells: dict[str, str], times: TimeColumn) -> TimingRow:
    model = cells["model"]
    if not model:
        raise ValueError("model is empty; give the file's path, or delete the row if it is a total")
    if is_summary(model):
        raise ValueError(f"{model!r} sums up other rows; delete it, or write ./{model} for a file")
    if not (ms := times.read(row, "ms")):
        raise ValueError("the time is 0; save it with more decimals, or delete the row")
    precision, shapes = _precision(cells.get("precision", "")), _shapes(cells.get("shape", ""))
    return TimingRow(row.line, model.replace("\\", "/"), ms, precision, shapes)


def _precision(cell: str) -> str | None:
    if cell and (spelling := re.sub(r"[\s_-]", "", cell.lower())) not in _PRECISIONS:
        raise ValueError(f"precision is {cell[:40]!r}; write float32, float16 or int8")
    return _PRECISIONS[spelling] if cell else None


def _shapes(cell: str) -> dict[str, tuple[int, ...]]:
    if not cell:
        return {}
    try:
        if "=" in cell:
            return parse_shapes(filter(None, _BETWEEN_SHAPES.split(cell)), "shape")
        [shape] = parse_shapes([f"of the input={cell.lower()}"], "shape").values()
    except InvalidInput as error:
        raise ValueError(str(error)) from None
    # A lone number is more likely a side of an image, or the rest of an unquoted `1,5`.
    if len(shape) < 2:
        raise ValueError(
            f"shape is {cell[:40]!r}; give every size, or name the input: x={cell[:40]}"
        )
    return {"": shape}


def _refuse_misnamed(
    sheet: Sheet, wanted: str, parse: Callable[[str], object], unmistakable: str
) -> None:
    """To pass over an optional column under another name would fit the wrong thing."""
    if wanted in sheet.columns:
        return
    for at, column in enumerate(sheet.columns):
        cells = [cell for row in sheet.rows if (cell := row.cell(at))]
        readable = [cell for cell in cells if _parses(parse, cell)]
        if not readable or column in ("model", "ms"):
            continue
        spelt_alike = difflib.get_close_matches(wanted, re.split(r"[\W_]", column), cutoff=0.75)
        if spelt_alike or (readable == cells and all(re.fullmatch(unmistakable, c) for c in cells)):
            raise ValueError(
                f"the column {sheet.header.cells[at]!r} holds values such as {readable[0][:40]!r}; "
                f"name it {wanted}, or delete it"
            )


def _parses(parse: Callable[[str], object], cell: str) -> bool:
    try:
        parse(cell)
    except ValueError:
        return False
    return True
