"""Runs a model split and unsplit, and finds where the two first part."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from partitioner.driver import Value
from partitioner.errors import InvalidInput
from partitioner.graph import Graph
from partitioner.graph.dtypes import fills_whole_bytes
from partitioner.measuring.difference import Precision, largest_difference
from partitioner.measuring.reference import Host, Reference, TensorComparison
from partitioner.measuring.sensitivity import Values
from partitioner.plan import PlanStep
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel, program_for
from partitioner.runtime.report import Fallback


@dataclass(frozen=True, slots=True)
class Verification:
    # Every crossing tensor and model output, in step order.
    comparisons: list[TensorComparison]
    # Not compared, because two unsplit runs disagree on them.
    random: list[str]
    fallbacks: list[Fallback]

    @property
    def first_divergence(self) -> TensorComparison | None:
        return next((comparison for comparison in self.comparisons if not comparison.ok), None)

    @property
    def sensitive(self) -> list[TensorComparison]:
        """Those that the model's own sensitivity excuses, and that are verified no closer."""
        return [comparison for comparison in self.comparisons if comparison.excused]

    @property
    def ok(self) -> bool:
        return self.first_divergence is None and not self.gave_up

    @property
    def gave_up(self) -> bool:
        """Whether the split failed, and the host ran the whole model instead."""
        return any(fallback.scope == "model" for fallback in self.fallbacks)

    def to_dict(self) -> dict[str, Any]:
        first = self.first_divergence
        return {
            "ok": self.ok,
            "first_divergence": first and asdict(first),
            "sensitive": [comparison.tensor for comparison in self.sensitive],
            **asdict(self),
        }


def verify(
    compiled: CompiledModel, inputs: Mapping[str, Value], *, tolerance: float | None = None
) -> Verification:
    """Compare every crossing tensor with the unsplit model's, run on the host in full precision.

    `tolerance`, a share of each tensor's peak, replaces the ones that go by dtype. The model's
    sensitivity then excuses nothing.
    """
    if tolerance is not None and not tolerance >= 0:
        raise InvalidInput(f"the tolerance must be 0 or more: {tolerance}")
    checked = Request(compiled.model, inputs).inputs
    values = dict(checked)
    ran: list[tuple[PlanStep, str]] = []
    with compiled.controller(checked, fresh_state=True) as controller:
        steps = controller.plan.steps
        graph = program_for(compiled, checked).graph
        while not controller.done:
            report = controller.next()
            ran.append((steps[report.index], report.device))
            live = set(controller.live_temporaries())
            for name in filter(live.__contains__, steps[report.index].temps_as_outputs):
                values[name] = controller.read(name)
        results, fallbacks = controller.outputs, controller.report.fallbacks
    values |= results

    host = Host(compiled, tolerance)
    # Outputs answer to the model as it was loaded, so that folding is checked too.
    computed = [name for name in results if name in compiled.model.producers]
    loaded = Reference(host, compiled.model, computed, checked)
    outputs = loaded.compare(results)
    doubted = [name for name, each in outputs.items() if not each.ok]
    written = [name for step, _ in ran for name in step.outputs if name in values]
    unsplit = Reference(host, graph, [n for step in steps for n in step.outputs], checked)
    found = unsplit.judge({n: values[n] for n in written if n not in results or n in doubted})
    for step, device in ran:
        found |= _in_isolation(host, graph, step, values, found)
        for name in step.outputs:
            for group in (found, outputs):
                if name in group:
                    group[name] = replace(group[name], step=step.index, device=device)

    # An output that no step is to blame for is what the graph that was planned computes.
    blameless = [name for name in doubted if name not in found or found[name].ok]
    folding = loaded.judge({name: unsplit.values.get(name, results[name]) for name in blameless})
    for name, output in outputs.items():
        if name in folding:
            found[name] = _verdict(output, found.get(name), folding[name])
        elif name not in doubted:
            found[name] = output
    if any(each.excused for each in folding.values()):
        found = _wrongly_folded(host, compiled.model, graph, checked) | found
    comparisons = sorted(found.values(), key=lambda c: len(steps) if c.step is None else c.step)
    return Verification(comparisons, list(host.random), fallbacks)


def how_they_differ(actual: Value, expected: Value, tolerance: float | None = None) -> str | None:
    """How two values differ, if by more than the tolerance, which by default goes by dtype."""
    allowed = Precision().tolerance(expected) if tolerance is None else tolerance
    error, note = largest_difference(actual, expected)
    return note or (f"it is off by {error:.1e} of its peak" if error and error > allowed else None)


def _in_isolation(
    host: Host, graph: Graph, step: PlanStep, values: Values, found: Mapping[str, TensorComparison]
) -> dict[str, TensorComparison]:
    """The step's excused outputs that are wrong for the inputs that it had.

    Noise from an unstable operation upstream would otherwise hide any fault below it.
    """
    excused = [name for name in step.outputs if name in found and found[name].excused]
    if not excused:
        return {}
    part = graph.part(step.operations, step.inputs, step.outputs)
    judged = Reference(host, part, step.outputs, values).judge({n: values[n] for n in excused})
    return {name: replace(each, isolated=True) for name, each in judged.items() if not each.ok}


def _verdict(
    output: TensorComparison, step: TensorComparison | None, folding: TensorComparison
) -> TensorComparison:
    """On an output that is out of tolerance through no fault of its step."""
    if not folding.ok or folding.excused:
        return folding
    return step if step and step.excused else replace(output, step=None, device=None)


def _wrongly_folded(
    host: Host, model: Graph, graph: Graph, inputs: Values
) -> dict[str, TensorComparison]:
    """Where the outputs are too unstable to vouch for folding, its constants answer for it."""
    folded = {
        name: operand.data.array()
        for name, operand in graph.operands.items()
        if operand.data is not None and name in model.producers and fills_whole_bytes(operand.dtype)
    }
    judged = Reference(host, model, folded, inputs).judge(folded)
    return {name: each for name, each in judged.items() if not each.ok}
