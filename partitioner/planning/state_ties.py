"""Chooses which state stays on its device.

That ties its readers to its writer, which may cost more than moving it, or break a pin.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

from partitioner.errors import NoPlan
from partitioner.plan import Plan
from partitioner.plan.options import during
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.nested import with_virtual_device
from partitioner.planning.control_flow.scope import build_scope
from partitioner.planning.search.bounds import lower_bound

Planned = tuple[PlanningContext, Plan]
# Up to this many ties, every choice among them is planned.
_MOST_ENUMERATED = 3


def with_best_ties(
    context: PlanningContext, planned: Callable[[PlanningContext], Planned]
) -> Planned:
    untied = context.with_state_untied()
    if untied is None:
        return planned(context)
    ties = [
        n
        for n in context.graph.inputs
        if n in context.graph.resident.keys() - untied.graph.resident.keys()
    ]
    found: dict[frozenset[str], Planned | NoPlan] = {}
    most = 2 ** len(ties) if len(ties) <= _MOST_ENUMERATED else 4

    def attempt(tied: Collection[str]) -> Plan | None:
        if (key := frozenset(tied)) not in found:
            each = context if len(key) == len(ties) else context.with_state_untied(key) or context
            options = during(each.options, len(found) / most, (len(found) + 1) / most)
            try:
                found[key] = planned(replace(each, options=options))
            except NoPlan as error:
                found[key] = error
        result = found[key]
        return None if isinstance(result, NoPlan) else result[1]

    with_all, with_none = attempt(ties), attempt(())
    if len(ties) <= _MOST_ENUMERATED:
        for count in range(1, len(ties)):
            for tied in itertools.combinations(ties, count):
                attempt(tied)
    else:
        if with_none:
            attempt([name for name in ties if _is_on_one_device(name, context, with_none)])
        if with_all:
            attempt(
                [
                    s.input
                    for s in with_all.state or ()
                    if s.input in ties and s.device != context.system.host
                ]
            )
    plans = [each for each in found.values() if not isinstance(each, NoPlan)]
    if not plans:
        raise found[frozenset()]  # type: ignore[misc]
    context, plan = min(plans, key=lambda pair: pair[1].cost)
    if len(found) == 2 ** len(ties):
        bound = min(each.lower_bound for _, each in plans)
    else:
        bound = min(plan.cost, _bound_with_free_state(untied))
    gap = (plan.cost - bound) / plan.cost if plan.cost else 0.0
    return context, plan.model_copy(update={"lower_bound": bound, "gap": gap})


def _is_on_one_device(name: str, context: PlanningContext, plan: Plan) -> bool:
    graph, placement = context.graph, plan.placement
    users = [*graph.consumers[name], graph.producers[graph.resident[name].output]]
    return len({placement[op.name] for op in users}) == 1


def _bound_with_free_state(untied: PlanningContext) -> float:
    """A relaxation of every choice: nothing is tied, and yet no state costs a transfer."""
    scope = build_scope(untied)
    problem = scope.problem
    state = {name for link in untied.graph.state for name in (link.input, link.output)}
    sizes = zip(problem.tensor_names, problem.tensor_bytes, strict=True)
    free = replace(problem, tensor_bytes=[0 if name in state else size for name, size in sizes])
    return lower_bound(with_virtual_device(free, scope.nested_bounds), untied.options)
