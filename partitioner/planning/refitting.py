"""Carries a plan over to other input shapes: the same steps, with new sizes and a new pool."""

from __future__ import annotations

from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import for_bodies
from partitioner.planning.assemble import assemble
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import Scope
from partitioner.planning.planner import settled_plan
from partitioner.planning.pricing import price
from partitioner.planning.problem import build_problem
from partitioner.planning.solution import Solution, nested_cost, schedule_in


def refit(plan: Plan, planned: Graph, context: PlanningContext) -> tuple[PlanningContext, Plan]:
    """Planned afresh if the new shapes leave other operations to run, as when they decide an If.

    No driver is asked whether it takes the same steps at these shapes.
    """
    solution = _same_steps(plan, planned, context.graph, context)
    return (context, assemble(solution, reorder=False)) if solution else settled_plan(context)


def _same_steps(
    plan: Plan, planned: Graph, graph: Graph, context: PlanningContext
) -> Solution | None:
    if _topology(planned) != _topology(graph):
        return None
    problem = build_problem(graph, context.costs, [{} for _ in context.system.drivers])
    scope = Scope(context, graph, problem, bodies={}, nested_bounds={}, obstacles={}, stranded=None)
    bodies = {}
    for step in plan.steps:
        before, after = (g.by_name[step.operations[0]].bodies for g in (planned, graph))
        fitted = {
            key: solution
            for key, body in (step.bodies or {}).items()
            if (solution := _same_steps(body, before[key], after[key], context))
        }
        if fitted and len(fitted) == len(after):
            bodies[problem.unit_of[step.operations[0]]] = fitted
    costs = {unit: nested_cost(scope, unit, each) for unit, each in bodies.items()}
    options = context.options if graph is context.graph else for_bodies(context.options)
    # Nothing is proven about these steps at these shapes.
    priced = price(problem, schedule_in(plan, problem), costs)
    return Solution(scope, options, priced, 0.0, {}, bodies)


def _topology(graph: Graph) -> dict[str, object]:
    return {
        op.name: ({name for name in op.reads if not graph.operands[name].constant}, op.group)
        for op in graph.operations
    }
