"""Puts each step to a device that judges an operation by its neighbours.

QNN has no Erf, for one, but takes it within a GELU that a cut has left whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from partitioner.driver import Refusal
from partitioner.driver_lock import entered
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.listed_sizes import step_at


def with_step_refusals(context: PlanningContext, plan: Plan) -> PlanningContext | None:
    """None if every step is taken. Refusals only grow, so planning again comes to an end."""
    found = {device: dict(refused) for device, refused in context.refused_in_steps.items()}
    home = {name: graph for graph in nested_graphs(context.graph) for name in graph.by_name}
    for step in (step for each in plan.with_nested() for step in each.steps):
        driver, graph = context.system.driver(step.device), home[step.operations[0]]
        is_whole = len(step.operations) == len(graph.operations)
        if is_whole or not getattr(driver, "judges_by_neighbours", False):
            continue
        members = set(step.operations)
        alone = graph.segment([name for name in graph.by_name if name in members])
        forms = [alone]
        if step.sizes:
            forms = [step_at(alone, size.known, context.limits) for size in context.sizes.values()]
        refused: dict[str, Sequence[Refusal]] = {}
        with entered(driver):
            for form in forms:
                refused |= driver.refusals(form, context.prepare_options)
        for name, rules in refused.items():
            reason = f"refused it in a step, apart from some of its neighbours: {rules[0].reason}"
            found.setdefault(step.device, {})[name] = [Refusal("driver", reason)]
    return None if found == context.refused_in_steps else replace(context, refused_in_steps=found)
