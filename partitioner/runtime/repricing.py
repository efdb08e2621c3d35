"""Estimates for the shapes that a run was given, where they are not those of its plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from partitioner.errors import HetplanError
from partitioner.graph import format_shape
from partitioner.plan import Plan
from partitioner.planning.refitting import refit
from partitioner.runtime.report import RunReport

if TYPE_CHECKING:
    from partitioner.runtime.compiled import CompiledModel
    from partitioner.runtime.program import Program

_MAX_INPUTS_NAMED = 3


def priced_at(program: Program, shapes: Mapping[str, tuple[int, ...]]) -> Plan | None:
    """Its very steps. The shapes go in as hints, since fixing them would fold operations away."""
    context = program.context
    graph = context.graph
    hints = {n: shape for n, shape in shapes.items() if graph.operands[n].static_shape is None}
    try:
        hinted = context.at_shapes(graph.input_shapes, hints).unconstrained()
        priced = refit(program.plan, graph, hinted)[1]
    except HetplanError:  # the run stands without it
        return None
    holds = all(hinted.graph.operands[n].estimated_shape == shape for n, shape in shapes.items())
    return priced if holds and have_same_steps(priced, program.plan) else None


def with_estimates_of(report: RunReport, priced: Plan) -> RunReport:
    steps = [replace(s, estimated_us=priced.steps[s.index].estimate.time_us) for s in report.steps]
    return replace(report, steps=steps, priced=priced, estimated_shapes=report.input_shapes)


def have_same_steps(one: Plan, other: Plan) -> bool:
    first, second = ([(s.device, set(s.operations)) for s in plan.steps] for plan in (one, other))
    return first == second


def shapes_note(compiled: CompiledModel, report: RunReport) -> str | None:
    """How the inputs differ from what the plan was priced for, and what the estimates mean."""
    graph, differences = compiled.graph, []
    for name, shape in report.input_shapes.items():
        operand = graph.operands[name]
        if shape != operand.estimated_shape:
            is_fixed = operand.static_shape is not None and name not in graph.ranges
            differences.append(
                f"{name!r} is {format_shape(shape)}, not the "
                f"{'planned' if is_fixed else 'assumed'} {format_shape(operand.estimated_shape)}"
            )
    if not differences:
        return None
    if left_out := differences[_MAX_INPUTS_NAMED:]:
        differences[_MAX_INPUTS_NAMED:] = [f"and {len(left_out)} more"]
    if not have_same_steps(report.plan, compiled.plan):
        outcome = "That leaves other operations to run, so the model was planned afresh."
    else:
        outcome = "The plan's steps were kept, though another split may suit this better."
    given = report.estimated_shapes == report.input_shapes
    basis = "the shapes given" if given else "the assumed shapes, not for those given"
    return f"Input {'; '.join(differences)}. {outcome} This run's estimates are for {basis}."
