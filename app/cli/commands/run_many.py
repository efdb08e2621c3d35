"""`hetplan run` on many inputs: one compilation, and a verdict for each file."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from partitioner.documents import replacing
from partitioner.errors import describe
from partitioner.formats import specialise
from partitioner.runtime import BatchRunner, failed

from ... import CompiledModel, RunReport
from ...errors import InvalidInput, UserError
from ...files.input_files import InputReader
from ...files.npz import write_npz
from ...files.top_k import Choice, format_rows
from ...types import Fallback, Inputs, ItemResult, Outputs
from ..options.compile_options import note_fallbacks, note_simulated
from ..options.run_options import BatchFlags, RunCommand
from ..options.sources import Source
from ..terminal import console, counted, format_us, note, plain, print_json, say


def run_many(
    job: RunCommand,
    sources: Iterable[Source],
    total: int | None,
    reader: InputReader,
    batching: BatchFlags,
    as_json: bool,
) -> None:
    """`total` is None for a stream."""
    work, records = _ManyRuns(job, reader, batching), []
    count = failures = status = 0
    with _counter(total) as advance:
        for result in work.results(sources):
            count += 1
            if as_json or job.results.report:  # a stream may be endless
                records.append(_record(result))
            if result.error is not None:
                failures += 1
                note(f"error: {result.item.path}: {describe(result.error)}")
                status = 2 if isinstance(result.error, UserError) and status != 1 else 1
            elif not as_json:
                # At once: whoever streams names may be waiting for this answer to send the next.
                print(plain(_line(result)), flush=True)
            advance(work.last is not None)
    if not count:
        raise InvalidInput("standard input named no file")
    totals = {"inputs": records, "failed": failures, "runs": work.runs, "total_us": work.total_us}
    report = {**(work.last.to_dict() if work.last else {}), **totals}
    report["fallbacks"] = [asdict(fallback) for fallback in work.fallbacks]
    note_fallbacks(list(work.fallbacks))
    job.save(report)
    if as_json:
        print_json(report)
    else:
        _summarise(work, count, failures, streamed=total is None)
    if status:
        raise typer.Exit(status)


class _ManyRuns:
    def __init__(self, job: RunCommand, reader: InputReader, batching: BatchFlags) -> None:
        self._job, self._preload = job, batching.preload
        self._runner = BatchRunner(
            job.graph,
            lambda s: reader.read(s.path),
            self._deliver,
            batching.batch,
            batching.workers,
        )
        self._lock = threading.Lock()
        self.runs, self.total_us = 0, 0.0
        self.last: RunReport | None = None
        self.fallbacks: dict[Fallback, None] = {}
        self.simulated: set[str] = set()

    def results(self, sources: Iterable[Source]) -> Iterator[ItemResult]:
        """Compiles for the first batch that the model can take. Later sizes refit that plan."""
        job, runner = self._job, self._runner
        batches = runner.batches(sources, self._preload)
        for batch in batches:
            inputs = runner.inputs_of(batch)
            if inputs is None:
                yield from failed(batch, None)
                continue
            try:
                compiled = job.compile(None if job.planning.shape else inputs)
            except InvalidInput:
                if job.settled or (fault := self._input_error(inputs)) is None:
                    raise
                yield from failed(batch, fault)
                continue
            with compiled:
                runner.check_outputs(batch)
                began = time.perf_counter()
                rest = itertools.chain([batch], batches)
                yield from runner.results(rest, partial(self._run, compiled))
                self.total_us = (time.perf_counter() - began) * 1e6

    def _input_error(self, inputs: Inputs) -> InvalidInput | None:
        """Whether these inputs are at fault, rather than an option."""
        try:
            specialise(self._job.graph, {n: getattr(v, "shape", None) for n, v in inputs.items()})
        except InvalidInput as error:
            return error
        return None

    def _run(self, compiled: CompiledModel, inputs: Inputs) -> Outputs:
        result = self._job.execute(compiled, inputs)
        with self._lock:
            self.runs, self.last = self.runs + 1, result.report
            self.fallbacks |= dict.fromkeys(result.report.fallbacks)
            self.simulated.update(result.report.simulated_devices)
        return result.outputs

    def _deliver(self, source: Source, outputs: Outputs) -> list[list[Choice]] | None:
        best = self._job.top.of(outputs) if self._job.top else None
        if source.output:
            try:
                source.output.parent.mkdir(parents=True, exist_ok=True)
            except OSError as cause:
                raise InvalidInput(f"cannot write {source.output}: {cause.strerror}") from cause
            with replacing(source.output) as file:
                write_npz(file, outputs)
        return best


def _record(result: ItemResult) -> dict[str, Any]:
    record: dict[str, Any] = {"file": str(result.item.path)}
    if result.error is not None:
        return record | {"error": describe(result.error)}
    if result.item.output:
        record["outputs"] = str(result.item.output)
    if result.value is not None:
        record["top"] = [[choice.to_dict() for choice in row] for row in result.value]
    return record


def _line(result: ItemResult) -> str:
    source: Source = result.item
    best: Sequence[Sequence[Choice]] | None = result.value
    where = f"{source.path} -> {source.output}" if source.output else str(source.path)
    return f"{where}: {'ok' if best is None else ' | '.join(format_rows(best))}"


def _summarise(work: _ManyRuns, count: int, failures: int, *, streamed: bool) -> None:
    if work.last is None:
        say(f"None of {counted(count, 'input')} could be run.", "bold")
        return
    plan, done = work.last.plan, count - failures
    say(
        f"Ran {plan.model.name} on {plan.system.name}: {counted(done, 'input')} in "
        f"{counted(work.runs, 'run')}" + (f", and {failures:,} failed." if failures else "."),
        "bold",
    )
    if not streamed:  # a stream's time is mostly its sender's
        rate = done / work.total_us * 1e6
        say(
            f"Measured on this machine, after compiling: {format_us(work.total_us)}, or "
            f"{rate:,.1f} inputs a second."
        )
        note_simulated(work.simulated)


@contextmanager
def _counter(total: int | None) -> Iterator[Callable[[bool], None]]:
    """A bar on a terminal, above which other lines go on being printed."""
    errors = console(stderr=True)
    bar = Progress(
        *("Running", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()),
        console=errors,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        # It would draw over what the user types.
        disable=not errors.is_terminal or (total is None and sys.stdin.isatty()),
    )
    task = bar.add_task("", total=total)

    def advance(is_compiled: bool) -> None:
        bar.advance(task)
        if is_compiled:  # planning has a bar of its own
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
