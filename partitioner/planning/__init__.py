"""Decides where each operation runs."""

from partitioner.planning.context import PlanningContext, as_planned
from partitioner.planning.planner import make_plan, settled_plan

__all__ = ["PlanningContext", "as_planned", "make_plan", "settled_plan"]
