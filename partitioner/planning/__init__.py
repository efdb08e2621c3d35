"""Decides where each operation runs."""

from partitioner.planning.context import PlanningContext
from partitioner.planning.planner import make_plan

__all__ = ["PlanningContext", "make_plan"]
