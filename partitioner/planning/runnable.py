"""Why a plan that is valid may still not run on this machine."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.driver import System
from partitioner.graph import Graph
from partitioner.plan import Plan, PlanStep


def why_not_runnable(graph: Graph, system: System, steps: Sequence[PlanStep]) -> str | None:
    for operand in graph.operands.values():
        if operand.constant and operand.data is None:
            return f"the constant {operand.name!r} has a size but no data"
    simulated = system.simulated
    for step in steps:
        driver = system.driver(step.device)
        if absent := getattr(driver, "absent", None):
            return f"step {step.index} is on {step.device}, and {absent}"
        for op in map(graph.by_name.__getitem__, step.operations):
            if getattr(driver, "uses_engines", False) and op.engine_refusal:
                return f"operation {op.name!r} is on {step.device}, and {op.engine_refusal}"
            if op.vendor and step.device in simulated:
                return (
                    f"the vendor operation {op.name!r} ({op.type}) is on "
                    f"{step.device}, which is simulated and has no kernel for it"
                )
    reasons = (
        why_not_runnable(graph.by_name[step.operations[0]].bodies[attribute], system, body.steps)
        for step in steps
        for attribute, body in (step.bodies or {}).items()
    )
    return next(filter(None, reasons), None)


def as_runnable_here(plan: Plan, graph: Graph, system: System) -> Plan:
    """A stored plan was made on a machine that may have had other providers and drivers."""
    reason = why_not_runnable(graph, system, plan.steps)
    if plan.runnable == (reason is None):
        return plan
    return plan.model_copy(update={"runnable": reason is None, "not_runnable_reason": reason})
