"""Writing to the terminal and to the user's files. Names from a model stay plain text."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..errors import InvalidInput

_PIPED_WIDTH = 200
# A bar that flashes by helps nobody.
_BAR_AFTER_SECONDS = 0.5


def plain(text: object) -> str:
    """With control characters spelt out, so that no name can drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", style: str = "") -> None:
    console().print(Text(plain(text), style), soft_wrap=True)


def note(text: str) -> None:
    """To standard error, which leaves standard output to the result."""
    console(stderr=True).print(Text(plain(text)), soft_wrap=True)


def print_json(document: Any) -> None:
    sys.stdout.write(json.dumps(document, indent=2) + "\n")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with `>` is aligned to the right."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for header in headers:
        justify = "right" if header.startswith(">") else "left"
        table.add_column(Text(plain(header.removeprefix(">"))), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    # Rich pads the last column, which shows in a file or a diff.
    sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def format_us(microseconds: float) -> str:
    if microseconds < 1000:
        return f"{microseconds:.{0 if microseconds >= 100 or not microseconds else 1}f} µs"
    return f"{microseconds / 1e3:.2f} ms" if microseconds < 1e6 else f"{microseconds / 1e6:.2f} s"


def format_cost(cost: float, objective: str) -> str:
    return f"{cost:,.0f} units" if objective == "energy" else format_us(cost)


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. Shown only on a terminal."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield lambda _share: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn(label), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=errors, transient=True)
    task, shown_from = bar.add_task(label, total=1), time.monotonic() + _BAR_AFTER_SECONDS

    def advance(share: float) -> None:
        bar.update(task, completed=share)
        if time.monotonic() > shown_from:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def check_writable(*paths: Path | None, sources: Iterable[Path | str | None] = ()) -> None:
    """Refuse, before any work starts, outputs that would fail or overwrite what is being read."""
    taken = {os.path.realpath(source) for source in sources if source}
    for folder in filter(os.path.isdir, list(taken)):  # a model's own files
        for pattern in ("*.onnx*", "onnx/*.onnx*", "*config.json", "tokenizer.json"):
            taken.update(map(os.path.realpath, Path(folder).glob(pattern)))
    for path in filter(None, paths):
        if path.is_dir() or not path.absolute().parent.is_dir():
            fault = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise InvalidInput(f"cannot write {path}: {fault}")
        if os.path.realpath(path) in taken and not path.is_char_device():
            raise InvalidInput(f"cannot write {path}: this command also uses it for something else")
        taken.add(os.path.realpath(path))


def write_text(path: Path, text: str) -> None:
    from partitioner.documents import replacing  # not at the top: it needs numpy and pydantic

    with replacing(path) as file:
        file.write(text.encode())
