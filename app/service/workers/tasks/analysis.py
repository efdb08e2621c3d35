"""Explaining stored plans. Each task gives its result as JSON.

A queued job stores this module's name, its function's and the arguments, so they must not change.
"""

from __future__ import annotations

from typing import Any

from partitioner.analysis import FRONTIER_POINTS
from partitioner.exporting import no_vendor

from .... import advise as advise_on
from .... import compare as compare_plans
from .... import explain as explain_plan
from .... import vendor_baseline
from ....errors import InvalidInput
from ..state import WorkerState


def explain(worker: WorkerState, plan_id: str, operations: list[str] | None) -> bytes:
    stored = worker.stored(plan_id)
    explanation = explain_plan(
        stored.model, stored.system, stored.plan, operations, limits=worker.limits
    )
    return explanation.model_dump_json().encode()


def advise(worker: WorkerState, plan_ids: list[str], effort: float) -> bytes:
    stored = [worker.stored(plan_id) for plan_id in plan_ids]
    if len({each.system.sha256 for each in stored}) > 1:
        raise InvalidInput("advice across several plans needs them all to be for one system")
    if len({each.plan.costs and each.plan.costs.sha256 for each in stored}) > 1:
        raise InvalidInput("advice across several plans needs them all to rest on the same costs")
    advice = advise_on(
        [each.model for each in stored],
        stored[0].system,
        [each.plan for each in stored],
        effort=effort,
        progress=worker.progress,
        limits=worker.limits,
    )
    return advice.model_dump_json().encode()


def compare(
    worker: WorkerState,
    plan_id: str,
    systems: list[dict[str, Any]],
    strategies: list[str],
    frontier: int | None,
) -> bytes:
    stored = worker.stored(plan_id)
    comparison = compare_plans(
        stored.model,
        [worker.system(document) for document in systems] or stored.system,
        stored.plan,
        strategies=strategies,
        frontier=FRONTIER_POINTS if frontier is None else frontier,
        progress=worker.progress,
        limits=worker.limits,
    )
    return comparison.model_dump_json().encode()


def vendor(worker: WorkerState, plan_id: str) -> bytes:
    stored = worker.stored(plan_id)
    found = vendor_baseline(stored.model, stored.system, stored.plan, limits=worker.limits)
    if found is None:
        raise InvalidInput(no_vendor(stored.plan))
    return found.model_dump_json(exclude_none=True).encode()
