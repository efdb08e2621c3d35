"""The options of `hetplan run` alone, and the job that they add up to."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from partitioner.exporting import Bundle
from partitioner.formats.state import state_pairs
from partitioner.measuring import RangeRecorder
from partitioner.runtime import MAX_WORKERS

from ... import CompiledModel, Graph, Tracer
from ...errors import InvalidInput
from ...files.top_k import TopK
from ...types import Inputs, RunResult, Session
from ..terminal import counted, note, write_text
from .compile_options import compile_for, graph_of, plan_in
from .planning_options import PlanFlags, RunFlags


def _option(panel: str, text: str, metavar: str, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, **limits)


@dataclass(frozen=True)
class BatchFlags:
    batch: Annotated[
        int | None, _option("Many inputs", "Join this many inputs into one run.", "N", min=1)
    ] = None
    workers: Annotated[
        int,
        _option("Many inputs", "Read and run on this many threads.", "N", min=1, max=MAX_WORKERS),
    ] = 1
    preload: Annotated[
        bool,
        typer.Option(
            "--preload",
            help="Read every input before the first run.",
            rich_help_panel="Many inputs",
        ),
    ] = False

    def check(self, *, has_inputs: bool, streamed: bool) -> None:
        given = {"--batch": self.batch, "--workers": self.workers > 1, "--preload": self.preload}
        for flag in [] if has_inputs else filter(given.__getitem__, given):
            raise InvalidInput(f"{flag} is for running --inputs, and none were given")
        if self.preload and streamed:
            raise InvalidInput(
                "--preload cannot go with names on standard input, which are run as they arrive"
            )


@dataclass(frozen=True)
class ResultFlags:
    outputs: Annotated[
        Path | None,
        _option("Results", "Save the outputs as .npz; for many inputs, in this folder.", "PATH"),
    ] = None
    report: Annotated[
        Path | None, _option("Results", "Save the plan and step times as JSON.", "FILE")
    ] = None
    trace: Annotated[
        Path | None, _option("Results", "Save a Chrome trace, for Perfetto.", "FILE")
    ] = None
    ranges: Annotated[
        Path | None, _option("Results", "Save each tensor's minimum and maximum as JSON.", "FILE")
    ] = None
    top_k: Annotated[int | None, _option("Results", "Show the best classes.", "K", min=1)] = None
    top_output: Annotated[
        str | None, _option("Results", "The output to rank. Default: the first.", "NAME")
    ] = None
    labels: Annotated[
        Path | None, _option("Results", "The classes' names, one to a line or as JSON.", "FILE")
    ] = None

    def check(self, *, has_inputs: bool) -> None:
        if self.top_k is None and (self.labels or self.top_output):
            raise InvalidInput(f"{'--labels' if self.labels else '--top-output'} needs --top-k")
        if self.ranges and not has_inputs:
            raise InvalidInput("--ranges needs --inputs: made-up ones would give useless ranges")


class RunCommand:
    """What running one input and running many have in common."""

    def __init__(
        self,
        model: Graph | Bundle,
        planning: PlanFlags,
        running: RunFlags,
        results: ResultFlags,
        session: bool = False,
    ) -> None:
        self.graph, self.planning, self.running = graph_of(model), planning, running
        self.results, self._model = results, model
        # Whether the plan's shapes are settled before any input is seen.
        self.settled = isinstance(model, Bundle) or running.plan is not None
        self._carried: Collection[str] = ()
        self._session: Session | None = None
        stored = (
            model.plan
            if isinstance(model, Bundle)
            else running.plan and plan_in(running.plan, model)
        )
        self.in_session = session or bool(
            stored.options.state if stored else planning.keywords().get("state")
        )
        if self.in_session:
            self.graph = self._with_optional_state(self.graph)
        self.top: TopK | None = None
        if results.top_k:
            self.top = TopK(self.graph, results.top_k, results.top_output, results.labels)
        self._tracer = Tracer() if results.trace else None
        self._ranges: RangeRecorder | None = None

    def compile(self, inputs: Inputs | None) -> CompiledModel:
        # A size that one file has must not fix a state that grows.
        inputs = inputs and self.without_state(inputs)
        compiled = compile_for(self._model, inputs, self.planning, self.running, self._tracer)
        self._session = compiled.session() if self.in_session else None
        if self.results.ranges:
            self._ranges = RangeRecorder(compiled)
        return compiled

    def execute(self, compiled: CompiledModel, inputs: Inputs) -> RunResult:
        if self._session:
            given = {n: v for n, v in inputs.items() if v is not None or n not in self._carried}
            return self._session.execute(given)
        result = compiled.execute(inputs, fresh_state=True)
        if self._ranges:
            self._ranges.observe(inputs)
        return result

    def without_state(self, inputs: Inputs) -> Inputs:
        return {name: value for name, value in inputs.items() if name not in self._carried}

    def _with_optional_state(self, graph: Graph) -> Graph:
        if isinstance(self._model, Bundle):
            self._carried = [link.input for link in graph.state]
        elif self.running.plan:
            links = plan_in(self.running.plan, graph).state_links
            self._carried = [link.input for link in links if link.input in graph.inputs]
        else:
            self._carried = state_pairs(graph, self.planning.keywords().get("state"))
        optional = {name: replace(graph.operands[name], kind="optional") for name in self._carried}
        return replace(graph, operands={**graph.operands, **optional})

    def save(self, report: dict[str, Any]) -> None:
        results = self.results
        if results.report:
            write_text(results.report, json.dumps(report, indent=2) + "\n")
        if results.trace and self._tracer:
            save_trace(results.trace, self._tracer)
        if results.ranges and self._ranges and self._ranges.ranges:
            write_text(results.ranges, json.dumps(self._ranges.to_dict(), indent=2) + "\n")


def save_trace(path: Path, tracer: Tracer) -> None:
    write_text(path, json.dumps(tracer.to_dict()) + "\n")
    if tracer.runs_left_out:
        note(f"The trace is full, and leaves out the last {counted(tracer.runs_left_out, 'run')}.")
