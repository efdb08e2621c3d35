"""Decides where each operation runs."""

from typing import TYPE_CHECKING

from partitioner.lazy import on_first_use

if TYPE_CHECKING:
    from partitioner.planning.assemble import memory_of
    from partitioner.planning.basis import Bases, Basis
    from partitioner.planning.context import PlanningContext, as_planned
    from partitioner.planning.planner import make_plan, settled_plan
    from partitioner.planning.together.planner import plan_models, plan_together, tenant_contexts
    from partitioner.planning.together.tenant import Tenant
    from partitioner.planning.unpinned import unpinned_baselines
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".assemble": "memory_of",
            ".basis": "Bases Basis",
            ".context": "PlanningContext as_planned",
            ".planner": "make_plan settled_plan",
            ".together.planner": "plan_models plan_together tenant_contexts",
            ".together.tenant": "Tenant",
            ".unpinned": "unpinned_baselines",
        },
    )

__all__ = [
    "Bases",
    "Basis",
    "PlanningContext",
    "Tenant",
    "as_planned",
    "make_plan",
    "memory_of",
    "plan_models",
    "plan_together",
    "settled_plan",
    "tenant_contexts",
    "unpinned_baselines",
]
