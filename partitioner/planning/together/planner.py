"""From several models to a plan for each. `plan_together` reads in the order of what happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Unpack

from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidInput, NoPlan, UserError
from partitioner.formats import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions, during
from partitioner.planning.context import PlanningContext
from partitioner.planning.planner import STATE_BOUND_COVERS, settled_plan, verified_plan
from partitioner.planning.solution import stored_solution
from partitioner.planning.step_support import with_step_refusals
from partitioner.planning.together.joint_search import best_together
from partitioner.planning.together.members import Member, constant_keys
from partitioner.planning.together.records import JointPlan
from partitioner.planning.together.tenant import Tenant

# Of the progress bar, for planning each model alone.
_ALONE_SHARE = 0.3


def plan_models(
    models: Sequence[Graph | Tenant],
    system: System,
    *,
    limits: ModelLimits = DEFAULT_LIMITS,
    **options: Unpack[PlanKeywords],
) -> list[Plan]:
    """A plan for each model, in order, such that all fit each device's memory at once.

    It minimises the weighted sum of their costs or, under `throughput`, the busiest device's time.
    """
    return plan_together(*tenant_contexts(models, system, limits, options))


def tenant_contexts(
    models: Sequence[Graph | Tenant], system: System, limits: ModelLimits, options: PlanKeywords
) -> tuple[list[PlanningContext], list[float]]:
    """With each model's weight or rate."""
    if isinstance(models, str) or not isinstance(models, Sequence) or not models:
        raise InvalidInput(f"expected a list of one model or more, not {models!r:.60}")
    PlanOptions(**options)
    contexts: list[PlanningContext] = []
    factors = []
    for index, each in enumerate(models):
        tenant = each if isinstance(each, Tenant) else Tenant(each)
        with _about(index, tenant.model):
            keywords, own = tenant.keywords(options), tenant.system or system
            new = PlanningContext.new(
                tenant.model, own, tenant.shapes, tenant.hints, limits, **keywords
            )
            if tenant.system and new.system.sha256 != system.sha256:
                raise InvalidInput("its system may differ from the others' only by measured costs")
            if contexts and new.options.objective != contexts[0].options.objective:
                raise InvalidInput(
                    "a deadline asks for the least energy, so give that objective for all"
                )
            factors.append(tenant.factor(new.options.objective))
        contexts.append(new)
    return contexts, factors


def plan_together(contexts: Sequence[PlanningContext], factors: Sequence[float]) -> list[Plan]:
    options = contexts[0].options
    while True:
        settled = [_alone(index, context, len(contexts)) for index, context in enumerate(contexts)]
        contexts, alone = [each for each, _ in settled], [plan for _, plan in settled]
        joint = JointPlan(contexts, alone, factors, constant_keys(contexts))
        bound, unfit = joint.least_cost, joint.why_unfit()
        if options.strategy != "search" or any(plan.compiler for plan in alone):
            if unfit:
                raise NoPlan(f"{_fixed_by(alone)}, and they do not fit together: {unfit}")
            break
        if not unfit and (options.objective != "throughput" or len(alone) == 1):
            break
        joint, bound = _searched(joint, during(options, _ALONE_SHARE, 1), unfit)
        stricter = list(map(with_step_refusals, contexts, joint.plans))
        if not any(stricter):
            break
        contexts = [new or old for new, old in zip(stricter, contexts, strict=True)]
    if options.progress:
        options.progress(1.0)
    return joint.recorded(bound)


def _alone(index: int, context: PlanningContext, count: int) -> tuple[PlanningContext, Plan]:
    start, end = (_ALONE_SHARE * done / count for done in (index, index + 1))
    with _about(index, context.model):
        return settled_plan(replace(context, options=during(context.options, start, end)))


def _searched(alone: JointPlan, options: PlanOptions, unfit: str | None) -> tuple[JointPlan, float]:
    members = [
        Member(stored_solution(plan, context), factor, keys)
        for context, plan, factor, keys in zip(*alone, strict=True)
    ]
    try:
        chosen, bound = best_together(members, options, alone.least_cost)
    except NoPlan as cause:
        raise NoPlan(f"each model has a plan, but with those {unfit}. Together, {cause}") from None
    plans = []
    for plan, candidate in zip(alone.plans, chosen, strict=True):
        if candidate.solution is not candidate.member.alone:
            new = verified_plan(candidate.solution)
            # The bound is still that of the model alone, with whatever it assumes.
            kept = [each for each in plan.assumptions if each == STATE_BOUND_COVERS]
            plan = new.model_copy(update={"assumptions": [*new.assumptions, *kept]})
        plans.append(plan)
    joint = alone._replace(plans=plans)
    if broken := joint.why_unfit():
        raise BrokenPlan(broken)
    return joint, bound


def _fixed_by(plans: Sequence[Plan]) -> str:
    if compiler := next((plan.compiler for plan in plans if plan.compiler), None):
        return f"{compiler.name} compiles each model alone"
    return f"the {plans[0].strategy} strategy plans each model alone"


@contextmanager
def _about(index: int, model: Graph) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        name = f" ({model.name})" if isinstance(model, Graph) else ""
        raise type(error)(f"model {index + 1}{name}: {error}") from error
