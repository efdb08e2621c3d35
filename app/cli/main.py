"""The `hetplan` command: its subcommands, and the one place where errors become exit codes."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from .. import __version__
from ..errors import HetplanError, UserError
from .commands.advise import advise
from .commands.backup_restore import backup, restore
from .commands.bench import bench
from .commands.calibrate import calibrate
from .commands.compare import compare
from .commands.explain import explain
from .commands.export import export
from .commands.generate import generate
from .commands.list_devices import devices
from .commands.list_systems import systems
from .commands.pack import pack
from .commands.plan import plan
from .commands.run import run
from .commands.serve import forget_service_links, serve
from .commands.tune import tune
from .commands.verify import verify
from .options.planning_options import with_option_groups
from .terminal import note

COMMANDS: list[Callable[..., None]] = [
    plan,
    explain,
    advise,
    compare,
    run,
    generate,
    verify,
    bench,
    export,
    systems,
    serve,
    backup,
    restore,
    devices,
    tune,
    calibrate,
    pack,
]

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in COMMANDS:
    cli.command()(with_option_groups(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hetplan {__version__}")
        raise typer.Exit


@cli.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Split a neural network across devices, prove how good the split is, and run it."""
    forget_service_links()


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 2 when the input is wrong or no plan exists, and 1 otherwise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the user the whole report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(arguments, prog_name="hetplan")
    except HetplanError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except MemoryError:
        note("error: out of memory")
        sys.exit(1)
