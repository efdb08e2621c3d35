"""The graph that a stored plan was made for, whatever would be folded today."""

from __future__ import annotations

from collections.abc import Iterator

from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.onnx.passes.specialise import specialise
from partitioner.formats.recorded import Recorded
from partitioner.graph import Graph
from partitioner.plan import Plan


def planned_graph(plan: Plan, model: Graph, limits: ModelLimits = DEFAULT_LIMITS) -> Graph:
    plans = list(_with_nested(plan))
    unsized: dict[str, tuple[int, ...] | None] = {}
    for pool in (each.pool for each in plans):
        unsized |= dict.fromkeys(pool.outside)
        unsized |= {slot.name: tuple(slot.shape) for slot in pool.temporaries if slot.hinted}
    placed = frozenset(name for each in plans for step in each.steps for name in step.operations)
    folded = frozenset(name for each in plans for name in each.folded)
    recorded = Recorded(plan.model.revision or 1, placed, folded - placed, unsized)
    return specialise(model, plan.model.shapes, plan.model.hints, limits, recorded)


def _with_nested(plan: Plan) -> Iterator[Plan]:
    yield plan
    for step in plan.steps:
        for body in (step.bodies or {}).values():
            yield from _with_nested(body)
