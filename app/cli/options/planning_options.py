"""The options that several commands share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from devices.systems import DEFAULT_SYSTEM, LOCAL_SYSTEM
from partitioner import tuning
from partitioner.graph import Shape
from partitioner.plan.options import PlanKeywords, PlanOptions

from ... import (
    Graph,
    System,
    built_in_systems,
    load_model,
    load_system,
)
from ...assignments import parse_pins, parse_ranges, parse_shapes, parse_state
from ...errors import InvalidInput

if TYPE_CHECKING:
    from ... import Costs

ModelArgument = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX or TFLite file, a JSON description, a decoder's folder or hf://…",
    ),
]
InputFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=".npz, .npy, JSON or an image. Default: seeded inputs."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


def _planning(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Planning")


@dataclass(frozen=True)
class PlanFlags:
    """None means not given, so that what contradicts a stored plan can be refused."""

    system: Annotated[
        str | None,
        _planning(
            "--system",
            f"A built-in system, local, or a file. Default: {DEFAULT_SYSTEM}.",
            "NAME|FILE",
        ),
    ] = None
    strategy: Annotated[
        str | None, _planning("--strategy", "search (default), nnapi, priority or host.", "NAME")
    ] = None
    objective: Annotated[
        str | None,
        _planning(
            "--objective",
            "latency (default), makespan, throughput or energy; or one of NNAPI's preferences.",
            "NAME",
        ),
    ] = None
    signature: Annotated[
        str | None, _planning("--signature", "One of a TFLite model's entry points.", "NAME")
    ] = None
    shape: Annotated[
        list[str] | None,
        _planning(
            "--shape",
            "An input's shape; repeat for each. A size may be a range, 16..64, or a list, 16/32.",
            "NAME=1,3,…",
        ),
    ] = None
    hint: Annotated[
        list[str] | None,
        _planning("--hint", "The likely shape of a tensor whose size depends on values.", "NAME=…"),
    ] = None
    pin: Annotated[
        list[str] | None, _planning("--pin", "Put an operation on a device.", "OPERATION=DEVICE")
    ] = None
    state: Annotated[
        list[str] | None,
        _planning(
            "--state",
            "An output that is the next run's input. A decoder's cache is found without it.",
            "INPUT=OUTPUT",
        ),
    ] = None
    context: Annotated[
        int | None,
        _planning("--context", "A language model's most tokens, the prompt's included.", "N"),
    ] = None
    relaxed: Annotated[bool, _planning("--relaxed", "Allow float32 to run as float16.")] = False
    effort: Annotated[
        float | None, _planning("--effort", "A multiple of the search's default work.", "N")
    ] = None
    pool_limit: Annotated[
        int | None, _planning("--pool-limit", "The most that the pool may take.", "BYTES")
    ] = None
    deadline_us: Annotated[
        float | None, _planning("--deadline-us", "Least energy within this latency.", "US")
    ] = None
    costs: Annotated[
        Path | None, _planning("--costs", "Use the times that `hetplan tune` saved.", "FILE")
    ] = None

    @functools.cached_property
    def measured(self) -> Costs | None:
        return tuning.load_costs(self.costs) if self.costs else None

    def load_model(self, path: Path) -> Graph:
        model = load_model(path, signature=self.signature)
        return tuning.at_signature(model, self.signature, self.measured) if self.measured else model

    def load_system(self, recorded: str | None = None) -> System:
        """A plan or a cost file made for a built-in system, or `local`, names it well enough."""
        recorded = recorded or (self.measured.system.name if self.measured else None)
        implied = recorded if recorded in (*built_in_systems(), LOCAL_SYSTEM) else None
        system = load_system(self.system or implied or DEFAULT_SYSTEM)
        return tuning.with_costs(system, self.measured) if self.measured else system

    @property
    def shapes(self) -> dict[str, Shape]:
        """Those given, and for the other inputs those at which the costs were measured."""
        measured: Any = self.measured.model.shapes if self.measured else {}
        defaults = {name: tuple(shape) for name, shape in measured.items() if shape is not None}
        return defaults | parse_ranges(self.shape or (), "--shape")

    @property
    def hints(self) -> dict[str, tuple[int, ...]]:
        return parse_shapes(self.hint or (), "--hint")

    def keywords(self) -> PlanKeywords:
        """What was given, checked, as keywords of `plan_model` and `compile_model`."""
        given = {name: getattr(self, name, None) for name in PlanKeywords.__annotations__}
        given |= {
            "relaxed": self.relaxed or None,
            "state": parse_state(self.state, "--state") if self.state else None,
            "pins": parse_pins(self.pin or (), "--pin") or None,
        }
        keywords: Any = {name: value for name, value in given.items() if value is not None}
        PlanOptions(**keywords)
        checked: PlanKeywords = keywords
        return checked

    def refuse_beside(self, flag: str, allowed: Sequence[str] = ("system",)) -> None:
        for field in dataclasses.fields(self):
            if field.name not in allowed and getattr(self, field.name) is not field.default:
                other = "--" + field.name.replace("_", "-")
                raise InvalidInput(f"{other} cannot go with {flag}, which has settled it already")


def _running(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Running")


@dataclass(frozen=True)
class RunFlags:
    plan: Annotated[
        Path | None, _running("--plan", "Run this stored plan instead of planning.", "FILE")
    ] = None
    no_fallback: Annotated[bool, _running("--no-fallback", "Make a device's failure an error.")] = (
        False
    )
    step_timeout: Annotated[
        float | None,
        _running("--step-timeout", "Redo on the host a step that takes longer.", "SECONDS"),
    ] = None
    seed: Annotated[
        int, typer.Option(min=0, help="For inputs that are made up.", rich_help_panel="Running")
    ] = 0
