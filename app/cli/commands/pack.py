"""`hetplan pack`: the allocator alone, on a table of buffers."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from partitioner.documents import replacing

from ...errors import InvalidInput, NoPlan, TooLarge
from ..terminal import check_writable, print_json

if TYPE_CHECKING:
    from ...memory import Layout

_MOST_FILE_BYTES = 32 << 20


def pack(
    buffers: Annotated[
        Path,
        typer.Argument(
            help="CSV with the columns id, lower, upper and size; - for standard input.",
            metavar="BUFFERS.csv",
        ),
    ],
    capacity: Annotated[
        int | None,
        typer.Option(min=0, metavar="BYTES", help="Stop at the first layout that fits in this."),
    ] = None,
    alignment: Annotated[
        int,
        typer.Option(min=1, metavar="BYTES", help="Round offsets and sizes up to its multiples."),
    ] = 1,
    effort: Annotated[
        float,
        typer.Option(min=0, help="Work budget: 1 is some 15 seconds at most, 0 one greedy pass."),
    ] = 1,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the CSV here instead of to standard output."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the sizes and offsets as JSON.")
    ] = False,
) -> None:
    """Give offsets to buffers with known lifetimes, in as little memory as possible."""
    from ...files.buffer_table import read_table, write_table
    from ...memory import allocate

    check_writable(output, sources=[buffers])
    table = read_table(_read(buffers), str(buffers), alignment)
    layout = allocate(table.buffers, alignment=alignment, capacity=capacity, effort=effort)
    if capacity is not None and layout.size > capacity:
        raise NoPlan(_why_no_fit(layout, capacity, alignment))
    if output:
        with replacing(output) as file:
            file.write(write_table(table, layout.offsets))
    if as_json:
        report = {
            "format_version": 1,
            "size": layout.size,
            "lower_bound": layout.lower_bound,
            "proven_minimum": layout.proven_minimum,
            "size_without_reuse": layout.size_without_reuse,
            "alignment": alignment,
            "offsets": dict(zip(table.ids, layout.offsets, strict=True)),
        }
        print_json(report)
        return
    if not output:
        typer.echo(write_table(table, layout.offsets), nl=False)
    typer.echo(_summary(layout, capacity), err=not output)


def _read(path: Path) -> bytes:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(_MOST_FILE_BYTES + 1)
        else:
            with path.open("rb") as file:
                data = file.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MOST_FILE_BYTES:
        raise TooLarge(f"{path} is over the limit of {_MOST_FILE_BYTES >> 20} MiB")
    return data


def _why_no_fit(layout: "Layout", capacity: int, alignment: int) -> str:
    room = f"{capacity:,} bytes"
    if alignment > 1:
        room += f" with sizes rounded up to multiples of {alignment}"
    if layout.lower_bound > capacity:
        return f"the buffers cannot fit in {room}: {layout.lower_bound:,} are live at one time"
    if layout.proven_minimum > capacity:
        return (
            f"the buffers cannot fit in {room}: only {layout.lower_bound:,} are live at one time, "
            "but the search ruled out every layout"
        )
    return (
        f"found no fit in {room} within the work budget, though one may exist: the best layout "
        f"takes {layout.size:,} and the lower bound is {layout.lower_bound:,}; "
        "raise --effort or --capacity"
    )


def _summary(layout: "Layout", capacity: int | None) -> str:
    if layout.size == layout.proven_minimum:
        verdict = "the least possible"
    else:
        verdict = f"{100 * (layout.size / layout.lower_bound - 1):.3g}% over the bound"
    if capacity is not None:
        verdict = f"fits in {capacity:,}; {verdict}"
    return (
        f"buffers        {len(layout.offsets):,}\n"
        f"size           {layout.size:,} bytes ({verdict})\n"
        f"lower bound    {layout.lower_bound:,} bytes\n"
        f"without reuse  {layout.size_without_reuse:,} bytes"
    )
