"""From a stored plan back to the planner's own terms."""

from __future__ import annotations

from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.formats import ModelLimits
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import survey
from partitioner.planning.solution import Solution, solution_of


def stored_solution(plan: Plan, model: Graph, system: System, limits: ModelLimits) -> Solution:
    """Raises InvalidInput unless the plan is valid for the model and the system."""
    context = PlanningContext.reopen(plan, model, system, limits)
    if plan.costs and system.measurements is None:
        raise InvalidInput("the plan rests on measured costs; give them too, with --costs")
    return solution_of(plan, survey(context), context.options)
