"""Files that a client downloads."""

from __future__ import annotations

from partitioner.exporting import deployable_file
from partitioner.planning import PlanningContext

from ..state import WorkerState


def deployable(worker: WorkerState, plan_id: str) -> bytes:
    stored = worker.stored(plan_id)
    context = PlanningContext.reopen(stored.plan, stored.model, stored.system, worker.limits)
    return deployable_file(context, stored.plan)
