"""A sheet's column of times, with either decimal mark, and a unit in the header or the cell."""

from __future__ import annotations

import re
from decimal import Decimal

from .spreadsheet import Row, Sheet

# Each unit as a power of ten of a second.
_POWERS = {"s": 0, "ms": -3, "us": -6, "ns": -9}
_UNIT_WORDS = {"m": "ms", "milli": "ms", "n": "ns", "nano": "ns", "": "s"}
_UNIT = r"(?:(?P<prefix>milli|micro|nano|[mnuµμ]|)s(?:ec(?:ond)?s?)?)"
_HEADER = re.compile(rf"(?:(?:time|latency|duration)[\s_/(\[]+)?{_UNIT}[)\]]?", re.IGNORECASE)
_CELL = re.compile(
    rf"(?P<sign>[+−-]?)(?P<digits>[\d.,][\d.,\s'’]{{0,60}}?)(?:e(?P<power>[+-]?\d{{1,3}}))?"
    rf"\s*{_UNIT}?",
    re.IGNORECASE,
)
# How digits are written under each decimal mark. The other mark may part groups of three.
_NOTATIONS = {
    mark: re.compile(
        rf"(?=.*\d)(?:\d*|[1-9]\d{{0,2}}(?P<parting>[{other}\s'’])\d{{3}}(?:(?P=parting)\d{{3}})*)"
        rf"(?:[{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}
# Beyond this a cost file's schema refuses a time, and no device is that slow.
_MOST_SECONDS = 10**9


def unit_in_header(cell: str) -> str | None:
    """`ms` for `ms`, `Time (ms)` or `latency_ms`; None if the cell heads no column of times."""
    match = _HEADER.fullmatch(cell)
    # A lone `s` or `ns` is as likely to mean something else.
    return _unit(match) if match and cell.lower() not in ("s", "ns") else None


class TimeColumn:
    """Reads `1.234` and `1,234`, which differ by country, as the column's other cells show."""

    def __init__(self, sheet: Sheet, column: str) -> None:
        self._sheet, self._at = sheet, sheet.columns.index(column)
        self._title = sheet.header.cells[self._at]
        self._unit = unit_in_header(self._title) or column
        self._decimal_marks: set[str] = set()
        self._group_marks: set[str] = set()
        for row in sheet.rows:
            match = _CELL.fullmatch(row.cell(self._at))
            if match and len(readings := _readings(match)) == 1:
                self._decimal_marks |= readings.keys() & set(match["digits"])
                self._group_marks |= (_NOTATIONS.keys() - readings.keys()) & set(match["digits"])

    def read(self, row: Row, unit: str) -> float:
        """The row's time in `unit`: finite, and not negative. Raises ValueError."""
        cell = row.cell(self._at)
        if not cell:
            raise ValueError(f"{self._title} is empty")
        match = _CELL.fullmatch(cell)
        if not match or not (readings := _readings(match)):
            raise ValueError(f"{self._title} is {cell[:40]!r}; write one number, like 12.5")
        self._refuse_if_split(row)
        values = set(readings.values())
        value = values.pop() if len(values) == 1 else readings[self._mark_for(match["digits"])]
        written_in = self._unit if match["prefix"] is None else _unit(match)
        seconds = value.scaleb(int(match["power"] or 0) + _POWERS[written_in])
        if seconds and match["sign"] not in ("", "+"):
            raise ValueError(f"{self._title} is {cell!r}, but a time cannot be negative")
        if seconds > _MOST_SECONDS:
            raise ValueError(f"{self._title} is {cell!r}, which is too long to be a time")
        return float(seconds.scaleb(-_POWERS[unit]))

    def _mark_for(self, digits: str) -> str:
        """The decimal mark under which to read digits whose one mark could also part thousands."""
        mark, other = ".," if "." in digits else ",."
        if mark in self._group_marks:
            if mark not in self._decimal_marks:
                return other
        elif other not in self._decimal_marks and (
            mark in self._decimal_marks
            or other in self._group_marks
            or (mark, self._sheet.delimiter) == (".", ",")
        ):
            return mark
        whole, rest = digits.split(mark)
        raise ValueError(
            f"{self._title} is {digits!r}, and the other rows do not show whether {mark!r} marks "
            f"decimals or thousands; write {whole}.{rest}0 or {whole}{rest}"
        )

    def _refuse_if_split(self, row: Row) -> None:
        """An unquoted `1,5` is two cells, which an empty last column would hide."""
        sheet, pair = self._sheet, row.cells[self._at : self._at + 2]
        if (
            sheet.delimiter != ","
            or len(pair) < 2
            or not re.fullmatch(r"\d+,[\d.]+", ",".join(pair))
        ):
            return
        if len(row.cells) > len(sheet.columns) or not sheet.columns[self._at + 1]:
            raise ValueError(
                f"{','.join(pair)} is read as two cells; quote it, or write it without a comma"
            )


def _readings(match: re.Match[str]) -> dict[str, Decimal]:
    """The digits' value under each decimal mark that makes sense of them."""
    digits = match["digits"].strip()
    return {
        mark: Decimal(re.sub(rf"[^\d{mark}]", "", digits).replace(mark, "."))
        for mark, notation in _NOTATIONS.items()
        if (written := notation.fullmatch(digits)) and not (match["power"] and written["parting"])
    }


def _unit(match: re.Match[str]) -> str:
    return _UNIT_WORDS.get(match["prefix"].lower(), "us")
