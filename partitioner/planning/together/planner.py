"""From several models to a plan for each. `plan_together` reads in the order of what happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Unpack

from partitioner.driver import System
from partitioner.errors import BrokenPlan, InvalidInput, NoPlan, UserError
from partitioner.formats import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions, during
from partitioner.planning.context import PlanningContext
from partitioner.planning.generation import with_generation
from partitioner.planning.planner import settled_plan, verified_plan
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
        joint, bound = _best_form(joint, during(options, _ALONE_SHARE, 1), unfit)
        stricter = list(map(with_step_refusals, joint.contexts, joint.plans))
        if not any(stricter):
            break
        contexts = [new or old for new, old in zip(stricter, joint.contexts, strict=True)]
    if options.progress:
        options.progress(1.0)
    return joint.recorded(bound)


def _alone(index: int, context: PlanningContext, count: int) -> tuple[PlanningContext, Plan]:
    start, end = (_ALONE_SHARE * done / count for done in (index, index + 1))
    with _about(index, context.model):
        return settled_plan(replace(context, options=during(context.options, start, end)))


def _best_form(
    alone: JointPlan, options: PlanOptions, unfit: str | None
) -> tuple[JointPlan, float]:
    """With less room, it may pay to let state cross where a model alone would keep it."""
    forms, found, failures = [alone, *_with_state_untied(alone, options)], [], []
    for index, form in enumerate(forms):
        try:
            found.append(
                _searched(form, during(options, index / len(forms), (index + 1) / len(forms)))
            )
        except NoPlan as cause:
            failures.append(cause)
    if not found:
        raise NoPlan(f"each model has a plan, but with those {unfit}. Together, {failures[0]}")
    best, bound = min(found, key=lambda each: each[0].cost)
    # A search's bound holds only for its own choice of the state that stays.
    crosses = any(not link.resident for each in alone.contexts for link in each.graph.state)
    return best, alone.least_cost if len(forms) > 1 or crosses else bound


def _with_state_untied(alone: JointPlan, options: PlanOptions) -> list[JointPlan]:
    contexts, plans = list(alone.contexts), list(alone.plans)
    for index, (context, plan) in enumerate(zip(alone.contexts, alone.plans, strict=True)):
        if untied := context.with_state_untied():
            asked = replace(untied.options, progress=during(options, 0, 0).progress)
            with suppress(NoPlan):
                contexts[index], new = settled_plan(replace(untied, options=asked))
                plans[index] = _with_bound_of(plan, new)
    return [] if plans == list(alone.plans) else [alone._replace(contexts=contexts, plans=plans)]


def _with_bound_of(alone: Plan, new: Plan) -> Plan:
    """The bound stays that of the model alone."""
    bound = min(alone.lower_bound, new.cost)
    update = {
        "lower_bound": bound,
        "gap": (new.cost - bound) / new.cost if new.cost else 0.0,
    }
    return new.model_copy(update=update)


def _searched(alone: JointPlan, options: PlanOptions) -> tuple[JointPlan, float]:
    members = [
        Member(stored_solution(plan, context), factor, keys)
        for context, plan, factor, keys in zip(*alone, strict=True)
    ]
    chosen, bound = best_together(members, options, alone.least_cost)
    plans = [
        plan
        if each.solution is each.member.alone
        else _with_bound_of(plan, with_generation(context, verified_plan(each.solution)))
        for context, plan, each in zip(alone.contexts, alone.plans, chosen, strict=True)
    ]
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
