"""What would be done without pins, which no stock runtime knows of."""

from __future__ import annotations

from dataclasses import replace

from partitioner.costs.compiler import compiler_of
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_operations
from partitioner.plan import Baseline, Plan
from partitioner.planning.baselines import baselines_of
from partitioner.planning.compiled_plans import baselines_priced_whole
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import build_scope


def without_pins(context: PlanningContext) -> PlanningContext | None:
    """Without the caller's and the model's own. None if there are none."""
    graph, untied = context.graph, context.untied
    if any(op.pin for op in nested_operations(graph)):
        graph, untied = _unpinned(graph), untied and _unpinned(untied)
    elif not context.options.pins:
        return None
    return replace(context, graph=graph, options=replace(context.options, pins={}), untied=untied)


def unpinned_baselines(context: PlanningContext, plan: Plan) -> dict[str, Baseline]:
    """A plan's own baselines keep its pins, so that one on an accelerator rules out the host."""
    if (free := without_pins(context)) is None:
        return plan.baselines
    scope = build_scope(replace(free, compiled_cycles={}))
    by_sums = baselines_of(scope.problem, free.options, scope.stranded)[1]
    compiler = compiler_of(free.system, free.graph)
    return baselines_priced_whole(scope, by_sums, compiler) if compiler else by_sums


def _unpinned(graph: Graph) -> Graph:
    operations = (
        replace(op, pin=None, bodies={key: _unpinned(body) for key, body in op.bodies.items()})
        for op in graph.operations
    )
    return replace(graph, operations=tuple(operations))
