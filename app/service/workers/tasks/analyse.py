"""Explaining stored plans. Each task gives its result as JSON."""

from __future__ import annotations

from typing import Any

import partitioner
from partitioner.analysis.comparing import FRONTIER_POINTS
from partitioner.errors import InvalidInput

from ..state import Workbench


def explain(bench: Workbench, plan_id: str, operations: list[str] | None) -> bytes:
    stored = bench.stored(plan_id)
    explanation = partitioner.explain(
        stored.model, stored.system, stored.plan, operations, limits=bench.limits
    )
    return explanation.model_dump_json().encode()


def advise(bench: Workbench, plan_ids: list[str], effort: float) -> bytes:
    stored = [bench.stored(plan_id) for plan_id in plan_ids]
    if len({each.system.sha256 for each in stored}) > 1:
        raise InvalidInput("advice across several plans needs them all to be for one system")
    advice = partitioner.advise(
        [each.model for each in stored],
        stored[0].system,
        [each.plan for each in stored],
        effort=effort,
        progress=bench.progress,
        limits=bench.limits,
    )
    return advice.model_dump_json().encode()


def compare(
    bench: Workbench,
    plan_id: str,
    systems: list[dict[str, Any]],
    strategies: list[str],
    frontier: int | None,
) -> bytes:
    stored = bench.stored(plan_id)
    comparison = partitioner.compare(
        stored.model,
        [bench.system(document) for document in systems] or stored.system,
        stored.plan,
        strategies=strategies,
        frontier=FRONTIER_POINTS if frontier is None else frontier,
        progress=bench.progress,
        limits=bench.limits,
    )
    return comparison.model_dump_json().encode()
