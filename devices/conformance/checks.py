"""Runs each case that a driver says it takes, in every way that the runtime may."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from devices.conformance.case import Case
from devices.conformance.cases import standard_cases
from devices.onnxruntime.session import open_session
from partitioner.costs.ratios import RatioCosts
from partitioner.driver import Driver, Prepared, PrepareOptions, Refusal, Run, Value, bind
from partitioner.driver_lock import entered
from partitioner.errors import DeviceFailed, HetplanError, InvalidInput, describe
from partitioner.formats import specialise
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array, dtype_of
from partitioner.measuring.difference import Precision
from partitioner.measuring.divergence import how_they_differ

_THREADS, _RUNS_PER_THREAD = 4, 4


@dataclass(frozen=True)
class CaseResult:
    case: str
    # A driver may refuse whatever it likes. What it takes, it must get right.
    status: Literal["passed", "refused", "failed"]
    detail: str = ""
    # It was refused in float32, and tried with float16 allowed, at `verify`'s tolerance for that.
    relaxed: bool = False


# Its released name.
Outcome = CaseResult


@dataclass(frozen=True)
class Conformance:
    device: str
    outcomes: Sequence[CaseResult]

    @property
    def failures(self) -> list[str]:
        failures = [
            f"{o.case}{' (relaxed)' if o.relaxed else ''}: {o.detail}"
            for o in self.outcomes
            if o.status == "failed"
        ]
        if all(outcome.status == "refused" for outcome in self.outcomes):
            return ["it refused every case, so nothing was checked; add a case that it takes"]
        return failures

    @property
    def ok(self) -> bool:
        return not self.failures


def check_driver(driver: Driver, cases: Iterable[Case] = ()) -> Conformance:
    """Try the standard cases, and then these."""
    # Nothing is closed before the end, so that steps that disturb each other are caught.
    with entered(driver), ExitStack() as stack:
        outcomes = [_outcome(driver, case, stack) for case in (*standard_cases(), *cases)]
    return Conformance(driver.name, outcomes)


@dataclass(frozen=True)
class _Sample:
    inputs: Sequence[Value]
    # Empty for inputs that the model cannot take.
    expected: Sequence[Value]
    # A driver may give up on a tensor that turns out empty, and the host then runs the step.
    may_fail: bool = False


@dataclass(frozen=True)
class _Trial:
    graph: Graph
    prepared: Prepared
    precision: Precision
    # Of the same shapes. The second has other values, if their results can be known.
    first: _Sample
    second: _Sample
    later: Sequence[_Sample]

    def buffers(self) -> list[Array | None]:
        pairs = zip(self.graph.outputs, self.first.expected, strict=True)
        return [self.graph.operands[n].array_type and np.full_like(value, 7) for n, value in pairs]

    def run(
        self,
        run: Run,
        sample: _Sample,
        inputs: Sequence[Value] | None = None,
        buffers: Sequence[Array | None] | None = None,
    ) -> Sequence[Value]:
        inputs = copy.deepcopy(sample.inputs) if inputs is None else inputs
        buffers = buffers or [None] * len(sample.expected)
        results = run(inputs, buffers)
        self.check(results, sample)
        for buffer, result in zip(buffers, results, strict=True):
            if buffer is not None and result is not buffer:
                raise DeviceFailed("it did not return the array that it was given to write into")
        for given, original in zip(inputs, sample.inputs, strict=True):
            if how_they_differ(given, original, 0.0):
                raise DeviceFailed("it wrote to an input")
            if any(_overlap(given, result) for result in results):
                raise DeviceFailed("an output shares memory with an input")
        if any(_overlap(*pair) for pair in combinations(results, 2)):
            raise DeviceFailed("two outputs share memory")
        return results

    def check(self, results: Sequence[Value], sample: _Sample) -> None:
        if len(results) != len(sample.expected):
            raise DeviceFailed(f"it gave {len(results)} outputs, not {len(sample.expected)}")
        for name, got, wanted in zip(self.graph.outputs, results, sample.expected, strict=True):
            if isinstance(wanted, np.ndarray):
                got = np.asarray(got)
                if dtype_of(got) != dtype_of(wanted):
                    raise DeviceFailed(f"{name!r} is {dtype_of(got)}, not {dtype_of(wanted)}")
            if fault := how_they_differ(got, wanted, self.precision.tolerance(wanted)):
                raise DeviceFailed(f"{name!r} is wrong: {fault}")


def _outcome(driver: Driver, case: Case, stack: ExitStack) -> CaseResult:
    shapes = {name: value.shape for name, value in case.inputs.items() if hasattr(value, "shape")}
    graph = specialise(case.model, None if case.dynamic else shapes)
    # As in a step, every output is written by an operation, and listed once.
    written = [name for name in dict.fromkeys(graph.outputs) if name in graph.producers]
    graph = graph.part(graph.by_name, graph.inputs, written)
    samples = _samples(graph, case)
    has_float32 = any(operand.dtype == "float32" for operand in graph.operands.values())
    doing, options = "asked what it takes", PrepareOptions()
    try:
        if (refusal := _refusal(driver, graph, options)) and has_float32:
            options = PrepareOptions(relaxed=True)
            refusal = _refusal(driver, graph, options)
        if refusal:
            return CaseResult(case.name, "refused", refusal)
        doing = "preparing"
        precision = Precision.of(graph, relaxed=True) if options.relaxed else Precision()
        trial = _Trial(graph, driver.prepare(graph, options), precision, *samples)
        stack.callback(trial.prepared.close)
        for doing, check in _CHECKS.items():  # noqa: B007 (the handler names it)
            check(trial)
        if driver.thread_safe:
            doing = "run from several threads"
            _from_threads(trial)
        doing = "closing another copy of the step"
        driver.prepare(graph, options).close()
        trial.run(trial.prepared.run, trial.first)
    except Exception as error:
        return CaseResult(case.name, "failed", f"when {doing}: {describe(error)}", options.relaxed)
    return CaseResult(case.name, "passed", relaxed=options.relaxed)


def _samples(graph: Graph, case: Case) -> tuple[_Sample, _Sample, list[_Sample]]:
    missing = [name for name in graph.inputs if name not in case.inputs]
    missing += [name for name in graph.outputs if case.expected and name not in case.expected]
    if missing:
        raise InvalidInput(f"case {case.name!r} has no value for {missing[0]!r}")
    inputs = [case.inputs[name] for name in graph.inputs]
    if case.expected:
        only = _Sample(inputs, [case.expected[name] for name in graph.outputs])
        return only, only, []
    if vendor := next((op for op in graph.operations if op.vendor), None):
        raise InvalidInput(f"case {case.name!r} needs expected outputs, because of {vendor.type}")
    others = [np.flip(v).copy() if isinstance(v, np.ndarray) and v.ndim else v for v in inputs]
    reference = open_session(graph, 1)
    first, second = (
        _Sample(values, reference.run(values, [None] * len(graph.outputs)))
        for values in (inputs, others)
    )
    later = [_later_sample(graph, [given[name] for name in graph.inputs]) for given in case.later]
    return first, second, later


def _later_sample(graph: Graph, inputs: Sequence[Value]) -> _Sample:
    written = tuple(dict.fromkeys((*graph.outputs, *graph.producers)))
    try:
        values = open_session(replace(graph, outputs=written), 1).run(inputs, [None] * len(written))
    except HetplanError:
        return _Sample(inputs, (), may_fail=True)
    has_empty = not all(map(np.size, [*inputs, *values]))
    return _Sample(inputs, values[: len(graph.outputs)], may_fail=has_empty)


def _refusal(driver: Driver, graph: Graph, options: PrepareOptions) -> str | None:
    refused, again = (dict(driver.refusals(graph, options)) for _ in range(2))
    if refused != again:
        raise DeviceFailed("it gave two answers to one question")
    for name, rules in refused.items():
        if name not in graph.by_name:
            raise DeviceFailed(f"it refused {name!r}, which is not the name of an operation")
        if not rules or not all(isinstance(rule, Refusal) and rule.reason for rule in rules):
            raise DeviceFailed(f"it refused {name!r} without a reason")
    costs = RatioCosts(driver.name, driver.performance, False, options.relaxed)
    for rule in costs.refusals(graph).values():
        return rule.reason
    return next((rules[0].reason for rules in refused.values()), None)


def _into_new_values(trial: _Trial) -> None:
    for run in (trial.prepared.run, bind(trial.prepared)):
        kept = trial.run(run, trial.first)
        trial.run(run, trial.second)
        try:
            trial.check(kept, trial.first)
        except DeviceFailed:
            raise DeviceFailed("a later run overwrote an output that it had handed over") from None


def _into_given_arrays(trial: _Trial) -> None:
    for run in (trial.prepared.run, bind(trial.prepared)):
        for sample in (trial.first, trial.second):
            trial.run(run, sample, buffers=trial.buffers())


def _on_a_pool(trial: _Trial) -> None:
    """The same arrays come back with other contents."""
    run, buffers = bind(trial.prepared), trial.buffers()
    pool = copy.deepcopy(trial.first.inputs)
    for sample in (trial.first, trial.second, trial.first):
        for slot, value in zip(pool, sample.inputs, strict=True):
            if isinstance(slot, np.ndarray):
                np.copyto(slot, value)
        trial.run(run, sample, pool, buffers)


def _on_read_only_inputs(trial: _Trial) -> None:
    inputs = copy.deepcopy(trial.first.inputs)
    for value in inputs:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    trial.run(trial.prepared.run, trial.first, inputs)


def _on_other_inputs(trial: _Trial) -> None:
    """No run may leave a trace in the next, nor touch the arrays of one before."""
    run = bind(trial.prepared)
    held: list[tuple[Value, Value]] = []
    for sample in (each for later in trial.later for each in (trial.first, later, trial.second)):
        inputs = copy.deepcopy(sample.inputs)
        try:
            results = run(inputs, [None] * len(trial.graph.outputs))
        except Exception:
            if not sample.may_fail:
                raise
            continue
        if not sample.expected:
            raise DeviceFailed("it gave outputs for inputs that the model cannot take")
        trial.check(results, sample)
        held += zip([*inputs, *results], [*sample.inputs, *copy.deepcopy(results)], strict=True)
    if any(how_they_differ(array, original, 0.0) for array, original in held):
        raise DeviceFailed("it wrote to an input or an output of an earlier run")


def _from_threads(trial: _Trial) -> None:
    def work(thread: int) -> None:
        run = bind(trial.prepared) if thread % 2 else trial.prepared.run
        for turn in range(_RUNS_PER_THREAD):
            trial.run(run, (trial.first, trial.second)[(thread + turn) % 2])

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(work, range(_THREADS)))


def _overlap(a: Value, b: Value) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


_CHECKS: dict[str, Callable[[_Trial], None]] = {
    "returning new values": _into_new_values,
    "writing into given arrays": _into_given_arrays,
    "run again on the same arrays": _on_a_pool,
    "given read-only inputs": _on_read_only_inputs,
    "run on other inputs": _on_other_inputs,
}
