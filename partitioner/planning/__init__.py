"""Decides where each operation runs."""

from partitioner.planning.context import PlanningContext, as_planned
from partitioner.planning.planner import make_plan, settled_plan
from partitioner.planning.together.planner import plan_models, plan_together, tenant_contexts
from partitioner.planning.together.tenant import Tenant

__all__ = [
    "PlanningContext",
    "Tenant",
    "as_planned",
    "make_plan",
    "plan_models",
    "plan_together",
    "settled_plan",
    "tenant_contexts",
]
