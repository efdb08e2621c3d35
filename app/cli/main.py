"""The `hetplan` command: its subcommands, and the one place where errors become exit codes."""

from __future__ import annotations

import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .. import __version__
from ..errors import HetplanError, UserError
from .options.groups import with_option_groups
from .terminal import note

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
# Each one's module, and its docstring's first line: listing them imports none of them.
COMMANDS = {
    "plan": ("plan", "Split a model, or several together, into steps on a system's devices."),
    "explain": ("explain", "Say why operations are where they are, and what stayed on the host."),
    "advise": (
        "advise",
        "Rank changes to a system or its models by the gain that planning again finds.",
    ),
    "compare": (
        "compare",
        "Show strategies and systems side by side, and the latency/energy frontier.",
    ),
    "run": ("run", "Plan a model, or load a bundle, and run it on one input or many."),
    "generate": ("generate", "Plan a language model, and stream its greedy answer."),
    "verify": ("verify", "Run a model split and unsplit, and name the first tensor that diverges."),
    "bench": ("bench", "Time a model on this machine: whole, by step, by operation and by device."),
    "export": (
        "export",
        "Write a plan as a file for the device, as a bundle, or for a graph viewer.",
    ),
    "systems": ("list_systems", "List the built-in systems, or print one."),
    "serve": ("serve", "Serve the HTTP API and the web page."),
    "backup": (
        "backup_restore",
        "Back up a service's data directory, also while the service runs.",
    ),
    "restore": ("backup_restore", "Restore a backup into a new or empty data directory."),
    "devices": ("list_devices", "Show this machine's devices, which `--system local` uses."),
    "tune": (
        "tune",
        "Measure a model on the real devices, keep the fastest plan, and save the costs.",
    ),
    "calibrate": (
        "calibrate",
        "Fit a device's speed to whole models' times, or import one model's times by operation.",
    ),
    "pack": (
        "pack",
        "Give offsets to buffers with known lifetimes, in as little memory as possible.",
    ),
}


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer would show a flag as `--json <bool>`, although it takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hetplan {__version__}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Split a neural network across devices, prove how good the split is, and run it."""
    # Kubernetes and Docker's links set NAME_PORT=tcp://… for each service that can be reached. One
    # named hetplan thereby sets a variable of ours, to a port that need not be this process's.
    if re.match("(tcp|udp|sctp)://", os.environ.get("HETPLAN_PORT", "")):
        del os.environ["HETPLAN_PORT"]


def command_line(loaded: Collection[str] = COMMANDS) -> typer.Typer:
    """The commands that are not `loaded` are only listed."""
    cli = typer.Typer(
        cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    cli.callback()(_root)
    for name, (module, summary) in COMMANDS.items():
        if name in loaded:
            command = getattr(import_module(f".commands.{module}", __package__), name)
            cli.command(cls=_Command)(with_option_groups(command))
        else:
            cli.command(name, help=summary)(lambda: None)
    return cli


def _collect_garbage_rarely() -> None:
    """Importing and planning make many objects and few cycles, and at the exit none matter."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 2 when the input is wrong or no plan exists, and 1 otherwise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the user the whole report.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _collect_garbage_rarely()
        # Looking for them reads every installed package's metadata, and none has business here.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        words = sys.argv[1:] if arguments is None else arguments
        named = [word for word in words if not word.startswith("-")][:1]
        command_line(named)(arguments, prog_name="hetplan")
    except HetplanError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except MemoryError:
        note("error: out of memory")
        sys.exit(1)
